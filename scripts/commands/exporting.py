"""`rowcall export` and `rowcall serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from rowcall.scripts.commands.options import Json, show_path

app = Typer()


@app.command()
def export(
    checkpoint: Annotated[Path, Argument(help="A checkpoint, or a run folder for its last adapter.")],
    out: Annotated[Path, Option(help="A new folder.")],
    merged: Annotated[bool, Option("--merged", help="Fold the adapter into its base model.")] = False,
    float32: Annotated[bool, Option("--float32", help="Merge into float32, where rounding loses nothing.")] = False,
    report: Annotated[Path | None, Option(help="The evaluation to quote in the card. By default, the run's.")] = None,
    push: Annotated[str | None, Option(metavar="OWNER/NAME", help="Upload it to a new private Hub repository.")] = None,
    as_json: Json = False,
) -> None:
    """Package a model with its tokenizer, prompts, tool schemas and scores, and verify it."""
    from rowcall.rollout.export import export

    folder = export(checkpoint, out, "merged-float32" if float32 else "merged" if merged else "adapter", report, push)
    show_path("export", folder, as_json)


@app.command()
def serve(
    export: Annotated[Path, Argument(metavar="DIR", help="An export.")],
    corpus: Annotated[Path | None, Option(help="A data set or a folder of documents to search.")] = None,
    search: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Search the web, as in engine=serper. One setting at a time."),
    ] = None,
    url: Annotated[str | None, Option(help="A vLLM server. By default, the embedded engine is started.")] = None,
    model: Annotated[str | None, Option(help="The server's name for the export.")] = None,
    api_key_env: Annotated[str | None, Option(help="The environment variable that holds the server's key.")] = None,
) -> None:
    """Offer an exported sub-agent as MCP tools, on standard input and output."""
    import asyncio

    from rowcall.configs.load import overridden
    from rowcall.rollout.exported import open_export
    from rowcall.scripts.serve import serve

    asyncio.run(serve(open_export(export, corpus, url, model, api_key_env, overridden({}, search or ()))))
