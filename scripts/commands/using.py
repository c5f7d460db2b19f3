"""`rowcall run` and `rowcall skills`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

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
    from rowcall.configs.errors import InputError
    from rowcall.configs.load import build_config
    from rowcall.rollout.answering.ask import ask
    from rowcall.rollout.answering.files import writer_for
    from rowcall.rollout.evaluation.candidates import resolve_candidates
    from rowcall.scripts.live import LiveTable, print_answer

    write, folder = writer_for(out), out.with_name(f".{out.name}.rowcall")
    if out.exists():
        raise InputError(f"{out} exists. Choose another file, or delete it.")
    settings = [*(overrides or ()), f"data={docs or folder}", f"out={folder}"]
    if model:
        chosen = resolve_candidates([model], config, settings)[model]
    else:
        chosen = (
            read_config(config, settings) if config else build_config({"model": {}}, settings, "run (or pass --model)")
        )
    with LiveTable() as table:
        answer = ask(question, chosen, docs, table.watch, write)
    show(answer, as_json, print_answer)


@skills.command()
def learn(source: Source, overrides: Overrides = None, resume: Resume = False, as_json: Json = False) -> None:
    """Play training tasks, reflect on the errors, and keep each new skill that does not hurt validation."""
    config = read_config(source, overrides)
    from rowcall.scripts.report import print_learned
    from rowcall.train.skills.learn import learn_skills

    show(learn_skills(config, resume), as_json, print_learned)
