"""`rowcall eval` and `rowcall score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import rowcall
from rowcall.scripts.commands.options import Json, NewOut, Resume, show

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
    from rowcall.scripts.report import print_report

    names = [word for word in models or () if "=" not in word or Path(word).exists()]
    overrides = [*(word for word in models or () if word not in names), *([f"data={data}"] if data else ())]
    show(rowcall.evaluate(config, names, overrides=overrides, out=out, resume=resume), as_json, print_report)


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
