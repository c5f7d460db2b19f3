"""`rowcall eval` and `rowcall score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from rowcall.scripts.commands.options import Json, NewOut, Resume, new_folder, read_config, show

app = Typer()


@app.command("eval")
def evaluate(
    models: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]... [KEY=VALUE]...", help="Checkpoints, models by name, or YAML files."),
    ] = None,
    data: Annotated[Path | None, Option(help="The data set folder. By default, the config's.")] = None,
    config: Annotated[str | None, Option(help="Settings for all models. By default, the first checkpoint's.")] = None,
    out: NewOut = None,
    resume: Resume = False,
    as_json: Json = False,
) -> None:
    """Score models on held-out tasks, and compare them with paired bootstrap intervals.

    With no MODEL, compare the stages of the run that --config names.
    """
    from rowcall.configs.errors import InputError
    from rowcall.rollout.evaluation.candidates import resolve_candidates, stages_of
    from rowcall.rollout.evaluation.evaluate import evaluate
    from rowcall.rollout.store import run_folder
    from rowcall.scripts.report import print_report

    names = [word for word in models or () if "=" not in word or Path(word).exists()]
    overrides = [*(word for word in models or () if word not in names), *([f"data={data}"] if data else ())]
    if config and not names:
        run = read_config(config, overrides)
        candidates, out = stages_of(run), out or run.out / "eval"
    elif resume and out is None:
        raise InputError("--resume needs --out, the folder of the evaluation to continue")
    else:
        out = out or new_folder("eval")
        candidates = resolve_candidates(names, config, [*overrides, f"out={out}"])
    if not resume:
        run_folder.require_unused(out, run_folder.RESUME_OR_MOVE)
    show(evaluate(next(iter(candidates.values())), candidates, out), as_json, print_report)


@app.command()
def score(
    gold: Annotated[Path | None, Argument(help="The right table: CSV, TSV, xlsx or Markdown.")] = None,
    answer: Annotated[Path | None, Argument(help="The table to score.")] = None,
    key: Annotated[list[str] | None, Option(help="A column that names the rows. Repeat it for several.")] = None,
    day_first: Annotated[bool, Option("--day-first", help="Read 03/04/2020 as 3 April.")] = False,
    decimal_comma: Annotated[bool, Option("--decimal-comma", help="Read 1.234 as 1234, and 1,234 as 1.234.")] = False,
    data: Annotated[Path | None, Option(help="A data set folder, in place of GOLD.")] = None,
    responses: Annotated[Path | None, Option(help="A WideSearch-format answer file, in place of ANSWER.")] = None,
    judge: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A judge's name, url and api_key_env, one at a time.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score one table against its gold, or a file of responses against a data set."""
    import asyncio

    from rowcall.configs.errors import InputError
    from rowcall.configs.load import build_judge
    from rowcall.rewards.scorer.values.conventions import Conventions
    from rowcall.rollout.scoring.submissions import score_files, score_responses
    from rowcall.scripts.scores import print_scores

    judged_by = build_judge(judge) if judge else None
    if gold and answer and key and not (data or responses):
        result = asyncio.run(score_files(gold, answer, key, Conventions(day_first, decimal_comma), judged_by))
    elif data and responses and not (gold or key or day_first or decimal_comma):
        result = asyncio.run(score_responses(data, responses, judged_by))
    else:
        raise InputError("give either GOLD ANSWER --key COLUMN, or --data DIR --responses FILE")
    show(result, as_json, print_scores)
