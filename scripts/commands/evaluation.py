"""`rowcall eval`, `rowcall compare` and `rowcall score`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import rowcall
from rowcall import api
from rowcall.scripts.commands.options import Json, NewOut, Resume, new_folder, show

app = Typer()


@app.command("eval")
def evaluate(
    models: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]... [KEY=VALUE]...", help="Checkpoints, models by name, or YAML files."),
    ] = None,
    data: Annotated[Path | None, Option(help="The data set folder. By default, the config's.")] = None,
    config: Annotated[str | None, Option(help="Settings for all models. By default, the first checkpoint's.")] = None,
    name: Annotated[list[str] | None, Option(help="What to call a model. Give one for each, in their order.")] = None,
    out: NewOut = None,
    resume: Resume = False,
    as_json: Json = False,
) -> None:
    """Score models on held-out tasks, and compare them with paired bootstrap intervals.

    With no MODEL, compare the stages of the run that --config names.
    """
    from rowcall.scripts.report import print_report

    given = [word for word in models or () if "=" not in word or Path(word).exists()]
    overrides = [*(word for word in models or () if word not in given), *([f"data={data}"] if data else ())]
    overrides += ["eval.data="] if data else []
    report = rowcall.evaluate(config, given, names=name or (), overrides=overrides, out=out, resume=resume)
    show(report, as_json, print_report)


@app.command()
def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Evaluations' folders, or runs that have one.")],
    name: Annotated[
        list[str] | None, Option(help="What to call a run. Give one for each, and the same to seeds of one method.")
    ] = None,
    out: NewOut = None,
    as_json: Json = False,
) -> None:
    """Lay finished evaluations side by side, in tables and plots. Nothing is played."""
    from rowcall.scripts.report import print_report

    folder = out or new_folder("compare")
    show(api.compare(runs, names=name or (), out=folder), as_json, print_report)
    print(f"Tables and plots are in {folder}", file=sys.stderr)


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
    from rowcall.scripts.scores import print_scores

    result = rowcall.score(
        gold,
        answer,
        key or (),
        day_first=day_first,
        decimal_comma=decimal_comma,
        data=data,
        responses=responses,
        judge=judge or (),
    )
    show(result, as_json, print_scores)
