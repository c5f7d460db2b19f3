"""The `rowcall` command. Each command imports what it needs, so that `--help` and a wrong key answer at once."""

import os
import sys
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rowcall.scripts.streams import libraries_on_stderr

if TYPE_CHECKING:
    from rowcall.configs.schema import Config

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
data_app = typer.Typer(no_args_is_help=True, help="Make data sets.")
bench_app = typer.Typer(no_args_is_help=True, help="Run the experiments behind the figures in the docs.")
app.add_typer(data_app, name="data")
app.add_typer(bench_app, name="bench")

Source = Annotated[str, Argument(metavar="CONFIG", help="A YAML file, or the name of a shipped recipe.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings to change.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Resume = Annotated[bool, Option("--resume", help="Continue from the last whole checkpoint.")]


class Format(StrEnum):
    wikitables = "wikitables"
    factbook = "factbook"


@app.callback()
def rowcall() -> None:
    """Train open models to search by filling in a table."""


@app.command()
def demo(
    overrides: Overrides = None,
    out: Annotated[Path | None, Option(help="The run folder. By default, a new one under runs/.")] = None,
    as_json: Json = False,
) -> None:
    """Run the whole pipeline on a CPU: SFT, GRPO, evaluation and export of a 135M model."""
    from rowcall.scripts.demo import run_demo

    run_demo(out or _new_folder("demo"), overrides or (), as_json)


@data_app.command("import")
def import_data(
    format: Format,
    source: Annotated[Path, Argument(metavar="SRC", help="The folder of the upstream data.")],
    out: Annotated[Path, Option(help="The data set folder to write.")],
    max_rows: Annotated[int | None, Option(min=3, help="The most rows in one task.")] = None,
    as_json: Json = False,
) -> None:
    """Turn public data into train, validation and test tasks, and a corpus to search."""
    from collections import Counter

    from rowcall.rollout.dataset import Dataset
    from rowcall.rollout.importers.factbook import import_factbook
    from rowcall.rollout.importers.wikitables import import_wikitables
    from rowcall.scripts.report import print_json

    tasks, pages = (import_factbook if format is Format.factbook else import_wikitables)(source, max_rows)
    Dataset.write(out, tasks, pages)
    splits = Counter(task.split for task in tasks)
    if as_json:
        print_json({"tasks": splits, "pages": len(pages), "out": out.resolve()})
    else:
        counts = ", ".join(f"{count:,} {name}" for name, count in splits.most_common())
        print(f"{out}: {len(pages):,} pages; {counts} tasks")


@app.command()
def rollout(source: Source, overrides: Overrides = None, as_json: Json = False) -> None:
    """Play episodes and store them."""
    config = _config(source, overrides)
    from rowcall.rollout.collect import run_rollout
    from rowcall.scripts.report import print_json, print_summaries

    summary = run_rollout(config)
    if as_json:
        print_json(asdict(summary))
    else:
        print_summaries({config.rollout.player: summary}, f"{summary.episodes} episodes in {config.out / 'rollout'}")


@app.command()
def sft(source: Source, overrides: Overrides = None, resume: Resume = False, as_json: Json = False) -> None:
    """Train an adapter on the best episodes of a teacher, or of the scripted demonstrator."""
    config = _config(source, overrides)
    with libraries_on_stderr():
        from rowcall.train.sft import run_sft

        adapter = run_sft(config, resume)
    _print_path("adapter", adapter, as_json)


@app.command()
def grpo(source: Source, overrides: Overrides = None, resume: Resume = False, as_json: Json = False) -> None:
    """Train on Item-F1, starting from the run's SFT adapter or from model.adapter."""
    config = _config(source, overrides)
    with libraries_on_stderr():
        from rowcall.train.grpo import run_grpo

        adapter = run_grpo(config, resume)
    _print_path("adapter", adapter, as_json)


@app.command()
def launch(source: Source, overrides: Overrides = None, resume: Resume = False, as_json: Json = False) -> None:
    """Run a whole recipe: SFT, GRPO, evaluation and export."""
    config = _config(source, overrides)
    from rowcall.scripts.report import print_json, print_report

    with libraries_on_stderr():
        from rowcall.train.pipeline import run_pipeline

        outcome = run_pipeline(config, resume)
    if as_json:
        print_json(asdict(outcome))
    else:
        print_report(outcome.report)
        print(f"Exported to {outcome.export}")


@app.command("eval")
def evaluate(
    models: Annotated[list[str], Argument(metavar="MODEL... [KEY=VALUE]...", help="Checkpoints, or models by name.")],
    data: Annotated[Path, Option(help="The data set folder.")],
    config: Annotated[str | None, Option(help="Settings for all models. By default, the first checkpoint's.")] = None,
    out: Annotated[Path | None, Option(help="Where episodes go. By default, a new folder under runs/.")] = None,
    as_json: Json = False,
) -> None:
    """Score models on held-out tasks, and compare them with paired bootstrap intervals."""
    from rowcall.rollout import store
    from rowcall.rollout.evaluate import evaluate
    from rowcall.rollout.players import resolve_players
    from rowcall.scripts.report import print_json, print_report

    out = out or _new_folder("eval")
    names = [word for word in models if "=" not in word or Path(word).exists()]
    players = resolve_players(
        names, config, [*(word for word in models if word not in names), f"data={data}", f"out={out}"]
    )
    store.require_unused(out)
    report = evaluate(players[names[0]], players, out)
    if as_json:
        print_json(asdict(report))
    else:
        print_report(report)


@app.command()
def export(
    checkpoint: Annotated[Path, Argument(help="A checkpoint, or a run folder for its last adapter.")],
    out: Annotated[Path, Option(help="A new folder.")],
    as_json: Json = False,
) -> None:
    """Package an adapter with its tokenizer, prompts and tool schemas."""
    from rowcall.rollout.export import export

    _print_path("export", export(checkpoint, out), as_json)


@bench_app.command("grpo")
def bench_grpo(
    overrides: Overrides = None,
    out: Annotated[Path | None, Option(help="By default, a new folder under runs/.")] = None,
    seeds: Annotated[int, Option(min=1, help="Runs for each role.")] = 3,
    jobs: Annotated[int, Option(min=1, help="Runs at once.")] = 1,
    as_json: Json = False,
) -> None:
    """Measure what GRPO gains on a tiny Qwen3, for the planner and for sub-agents."""
    from rowcall.scripts.bench.grpo import bench_grpo, print_runs
    from rowcall.scripts.report import print_json

    runs = bench_grpo(out or _new_folder("bench-grpo"), seeds, jobs, overrides or ())
    if as_json:
        print_json({"runs": [asdict(run) for run in runs]})
    else:
        print_runs(runs)


def _config(source: str, overrides: list[str] | None) -> "Config":
    from rowcall.configs.load import load_config

    return load_config(source, overrides or ())


def _new_folder(name: str) -> Path:
    candidates = (Path("runs") / (name if number == 1 else f"{name}-{number}") for number in range(1, sys.maxsize))
    return next(folder for folder in candidates if not folder.exists())


def _print_path(name: str, path: Path, as_json: bool) -> None:
    from rowcall.scripts.report import print_json

    if as_json:
        print_json({name: path})
    else:
        print(path)


def main() -> None:
    # On a CPU the engine and the trainer share cores, and OpenMP threads that spin while idle starve each other.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app()
    except Exception as error:
        from rowcall.configs.errors import InputError, OutageError

        bad_path = isinstance(
            error, FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError | PermissionError
        )
        if not (bad_path or isinstance(error, InputError | OutageError)):
            raise
        print(f"rowcall: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, OutageError) else 2)
