"""What the commands do, as functions. They block until done, and work where an event loop is already running.

Each imports what it needs when it is called, so that only training pays for torch.
"""

from __future__ import annotations

import os
import resource
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rowcall.configs.load import Overrides, Source
    from rowcall.configs.schema import Config
    from rowcall.rollout.agents.dispatcher import Dispatcher
    from rowcall.rollout.agents.findings import Answer
    from rowcall.rollout.evaluation.report import Report


def sft(config: Source, resume: bool = False) -> Path:
    """Train an adapter on the best episodes of a teacher or of the demonstrator. Returns its folder."""
    config = _for_training(config)
    from rowcall.train.sft.trainer import run_sft

    return run_sft(config, resume)


def grpo(config: Source, resume: bool = False) -> Path:
    """Train by reinforcement, from the run's SFT adapter or from `model.adapter`. Returns the new adapter's folder."""
    config = _for_training(config)
    from rowcall.models.engine.process import Engines

    with Engines() as engines:
        if config.grpo.ranks == 1:
            engines.start(config.model)  # it loads while the trainer is imported
        from rowcall.train.rl.trainer import run_grpo

        return run_grpo(config, resume, engines)


def evaluate(
    config: Source | None = None,
    models: str | Path | Sequence[str | Path] = (),
    *,
    names: str | Sequence[str] = (),
    overrides: Overrides = (),
    out: str | Path | None = None,
    resume: bool = False,
) -> Report:
    """Score models on held-out tasks, and compare each pair. With no `models`, the stages of `config`'s run.

    `names` are what the models are called in the report, and in the tables and plots that are written beside it.
    """
    from rowcall.configs.errors import InputError
    from rowcall.configs.load import listed
    from rowcall.rollout.evaluation.candidates import resolve_candidates, stages_of
    from rowcall.rollout.evaluation.earlier import named
    from rowcall.rollout.evaluation.evaluate import evaluate
    from rowcall.rollout.evaluation.results import write_results
    from rowcall.rollout.store import run_folder

    prepare_process()
    if config and not models:
        candidates = stages_of(config, overrides)
        folder = Path(out or candidates["base"].out / "eval")
    elif resume and out is None:
        raise InputError("--resume needs --out, the folder of the evaluation to continue")
    else:
        folder = Path(out or run_folder.new_folder("eval"))
        candidates = resolve_candidates(_each(models), config, [*listed(overrides), {"out": folder}])
    if names:
        candidates = named(candidates, _each(names))
    if not resume:
        run_folder.require_unused(folder, run_folder.RESUME_OR_MOVE)
    report = evaluate(next(iter(candidates.values())), candidates, folder, rename=bool(names))
    write_results(report, folder)
    return report


def compare(
    runs: str | Path | Sequence[str | Path], *, names: str | Sequence[str] = (), out: str | Path | None = None
) -> Report:
    """Lay finished evaluations side by side, in tables and plots. Runs with the same name are seeds of one method."""
    from rowcall.rollout.evaluation.compare import side_by_side
    from rowcall.rollout.evaluation.results import write_results
    from rowcall.rollout.store import run_folder

    report = side_by_side(list(map(Path, _each(runs))), _each(names))
    run_folder.require_unused(folder := Path(out or run_folder.new_folder("compare")))
    write_results(report, folder)
    return report


def ask(
    question: str,
    model: str | Path | None = None,
    *,
    config: Source | None = None,
    docs: str | Path | None = None,
    overrides: Overrides = (),
    out: str | Path | None = None,
    watch: Callable[[Dispatcher], object] = id,
) -> Answer:
    """Research a question in a folder of documents, or with `search.engine`. Each cell of the answer has its source.

    With `out`, the table is also written to that file, and the same call goes on after an interruption.
    """
    from rowcall.configs.errors import InputError
    from rowcall.configs.load import build_config, listed, load_config
    from rowcall.rollout.answering.ask import ask
    from rowcall.rollout.answering.files import writer_for
    from rowcall.rollout.evaluation.candidates import resolve_candidates

    prepare_process()
    file = Path(out) if out else None
    write: Callable[[Answer], object] = writer_for(file) if file else id
    if file and file.exists():
        raise InputError(f"{file} exists. Choose another file, or delete it.")
    with ExitStack() as stack:
        folder = file.with_name(f".{file.name}.rowcall") if file else stack.enter_context(TemporaryDirectory())
        in_docs = {"search.engine": "corpus"} if docs else {}
        settings = [in_docs, *listed(overrides), {"data": docs or folder, "out": folder}]
        if model:
            chosen = resolve_candidates([str(model)], config, settings)[str(model)]
        elif config:
            chosen = load_config(config, settings)
        else:
            chosen = build_config({"model": {}}, settings, "run (or pass --model)")
        return ask(question, chosen, Path(docs) if docs else None, watch, write)


def score(
    gold: str | Path | None = None,
    answer: str | Path | None = None,
    key: str | Sequence[str] = (),
    *,
    day_first: bool = False,
    decimal_comma: bool = False,
    data: str | Path | None = None,
    responses: str | Path | None = None,
    judge: Overrides = (),
) -> dict[str, Any]:
    """Score the table in the file `answer` against the one in `gold`, or a file of `responses` against a data set."""
    from rowcall.configs.errors import InputError
    from rowcall.configs.load import build_judge
    from rowcall.rewards.scorer.values.conventions import Conventions
    from rowcall.rollout.concurrency import run_blocking
    from rowcall.rollout.scoring.submissions import score_files, score_responses

    judged_by = build_judge(judge) if judge else None
    if gold and answer and key and not (data or responses):
        columns, conventions = [key] if isinstance(key, str) else key, Conventions(day_first, decimal_comma)
        return run_blocking(score_files(Path(gold), Path(answer), columns, conventions, judged_by))
    if data and responses and not (gold or key or day_first or decimal_comma):
        return run_blocking(score_responses(Path(data), Path(responses), judged_by))
    raise InputError("give either GOLD ANSWER --key COLUMN, or --data DIR --responses FILE")


def prepare_process() -> None:
    # On a CPU the engine and the trainer share cores, and OpenMP threads that spin while idle starve each other.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Each agent in flight holds a connection, and the usual limit is 1,024 open files.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))


def _each(given: str | Path | Sequence[str | Path]) -> list[str]:
    return [str(given)] if isinstance(given, str | Path) else list(map(str, given))


def _for_training(source: Source) -> Config:
    from rowcall.configs.load import load_config
    from rowcall.rollout.agents.custom.toolbox import with_tool_schemas

    prepare_process()
    return with_tool_schemas(load_config(source))
