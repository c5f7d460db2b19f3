"""`rowcall export` and `rowcall serve`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

import rowcall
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
    folder = rowcall.export(
        checkpoint, out, "merged-float32" if float32 else "merged" if merged else "adapter", report, push
    )
    show_path("export", folder, as_json)


@app.command()
def serve(
    export: Annotated[Path, Argument(metavar="DIR", help="An export.")],
    corpus: Annotated[Path | None, Option(help="A data set or a folder of documents to search.")] = None,
    search: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Search the web, as in engine=serper. One setting at a time."),
    ] = None,
    url: Annotated[str | None, Option(help="vLLM or a chat endpoint. By default, the embedded engine.")] = None,
    model: Annotated[str | None, Option(help="The server's name for the export.")] = None,
    api_key_env: Annotated[str | None, Option(help="The environment variable that holds the server's key.")] = None,
    api: Annotated[
        Literal["tokens", "chat"] | None, Option(help="The server's route. By default, tokens if it takes them.")
    ] = None,
    tool: Annotated[
        list[str] | None, Option(metavar="CODE|URL", help="A function or an MCP server that it was trained with.")
    ] = None,
    config: Annotated[str | None, Option(help="A YAML file whose agents.tools are added to those.")] = None,
    partner: Annotated[Path | None, Option(help="An export of the roles that this one lacks.")] = None,
    port: Annotated[int | None, Option(min=0, max=65535, help="Serve over HTTP, at /mcp on this port.")] = None,
    host: Annotated[str | None, Option(help="The address to listen on. By default, 127.0.0.1.")] = None,
    key_env: Annotated[str | None, Option(help="The environment variable with the key that clients must send.")] = None,
) -> None:
    """Offer an export as MCP tools, on standard input and output or over HTTP."""
    import asyncio

    from rowcall.configs.errors import InputError
    from rowcall.configs.keys import read_key
    from rowcall.configs.load import overridden, read_settings
    from rowcall.scripts.serve import Http, serve

    if port is None and (host or key_env):
        raise InputError("--host and --key-env are for HTTP, which needs --port")
    http = None if port is None else Http(host or "127.0.0.1", port, read_key(key_env, "--key-env"))
    named = (read_settings(config).get("agents") or {}).get("tools") if config else None
    tools = [*(tool or ()), *([named] if isinstance(named, str) else named or ())]
    settings = overridden({}, search or ())
    opening = rowcall.open_export(
        export, corpus, url, model, api_key_env, settings, tools=tools, api=api, partner=partner
    )
    asyncio.run(serve(opening, http))
