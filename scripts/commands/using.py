"""`rowcall run` and `rowcall skills`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import rowcall
from rowcall.scripts.commands.options import Json, Overrides, Resume, Source, read_config, show

app = Typer()
skills = Typer(no_args_is_help=True, help="Learn instructions for the agents, with no training.")


@app.command()
def run(
    question: Annotated[str, Argument(help="Name the columns if you want a table.")],
    out: Annotated[Path, Option(help="The file to write: .csv, .xlsx, .md or .json.")],
    overrides: Overrides = None,
    model: Annotated[str | None, Option(help="A checkpoint, an export or a model's name.")] = None,
    config: Annotated[str | None, Option(help="A YAML file or a recipe, with the model or other settings.")] = None,
    docs: Annotated[Path | None, Option(help="A folder of documents, or a data set, to search.")] = None,
    as_json: Json = False,
) -> None:
    """Answer a question with a table that has a source for each cell. The same command resumes it."""
    from rowcall.scripts.live import LiveTable, print_answer

    with LiveTable() as table:
        answer = rowcall.ask(
            question, model, config=config, docs=docs, overrides=overrides or (), out=out, watch=table.watch
        )
    show(answer, as_json, print_answer)


@skills.command()
def learn(source: Source, overrides: Overrides = None, resume: Resume = False, as_json: Json = False) -> None:
    """Play training tasks, reflect on the errors, and keep each new skill that does not hurt validation."""
    config = read_config(source, overrides)
    from rowcall.scripts.report import print_learned
    from rowcall.train.skills.learn import learn_skills

    show(learn_skills(config, resume), as_json, print_learned)
