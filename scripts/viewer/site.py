"""The page and its data, from a server on loopback or in one file."""

import asyncio
import base64
import hashlib
import json
import math
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from rowcall.configs.errors import InputError
from rowcall.models.durable import write_text
from rowcall.rollout.store import run_folder
from rowcall.scripts.viewer.details import Json, details, tokens
from rowcall.scripts.viewer.index import Index

SAVED_EPISODES = 200
_HERE = Path(__file__).parent


class Site:
    def __init__(self, run: Path) -> None:
        if not run.is_dir():
            raise InputError(f"{run} is not a folder")
        self._index, self._listing = Index(run), Lock()
        if not any(
            (folder / run_folder.CONFIG).is_file() or (folder / "logs").is_dir() for folder in self._index.folders()
        ):
            raise InputError(f"{run} holds no run")

    def overview(self) -> Json:
        with self._listing:
            entries = self._index.entries()
        files = (folder / run_folder.METRICS for folder in self._index.folders())
        curves = {path.parent.relative_to(self._index.run).as_posix(): _steps(path) for path in files if path.is_file()}
        return {"name": self._index.run.name, "curves": curves, "episodes": entries}

    def episode(self, id: str) -> Json:
        return details(*self._index.episode(id))

    def tokens(self, id: str) -> object:
        return tokens(*self._index.episode(id))

    def app(self) -> web.Application:
        def route(answer: Callable[..., object]) -> Handler:
            async def handle(request: web.Request) -> web.Response:
                try:
                    return web.json_response(await asyncio.to_thread(answer, *request.query.getall("id", [])[:1]))
                except (InputError, OSError) as error:
                    return web.json_response({"error": str(error)})

            return handle

        async def front(_: web.Request) -> web.Response:
            return web.Response(text=_page(None), content_type="text/html")

        app = web.Application(middlewares=[_only_by_local_names])
        app.add_routes(
            [
                web.get("/", front),
                *(web.get(f"/{own.__name__}", route(own)) for own in (self.overview, self.episode, self.tokens)),
            ]
        )
        return app

    def serve(self, port: int) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {error.strerror}. Pass another --port.") from None
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        web.run_app(self.app(), sock=listener, print=None)

    def save(self, path: Path) -> None:
        """Whole tasks are kept, so that checkpoints can be compared. Encrypted episodes never are."""
        if path.exists():
            raise InputError(f"{path} exists. Choose another file.")
        overview = self.overview()
        order = sorted(
            (e for e in overview["episodes"] if not e.sealed), key=lambda e: hashlib.sha256(e.task.encode()).digest()
        )
        kept = {entry.id for entry in order[:SAVED_EPISODES]}
        data: Json = {
            "overview": overview | {"episodes": [e for e in overview["episodes"] if e.id in kept], "of": len(order)}
        }
        for id in kept:
            data[f"episode?id={id}"] = self.episode(id)
            with suppress(InputError):  # the model is not at hand
                data[f"tokens?id={id}"] = self.tokens(id)
        write_text(path, _page(data))


def _page(data: Json | None) -> str:
    """The policy lets only the page's own script run, and lets it reach nothing but this server."""
    script, style, page = ((_HERE / f"page.{kind}").read_text(encoding="utf-8") for kind in ("js", "css", "html"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; connect-src 'self'"
    return page.format(policy=policy, style=style, script=script, data=json.dumps(data).replace("<", "\\u003c"))


def _steps(path: Path) -> list[Json]:
    lines = (line for line in path.read_bytes().splitlines(keepends=True) if line.endswith(b"\n"))
    return [{name: value for name, value in json.loads(line).items() if _is_number(value)} for line in lines]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


@web.middleware
async def _only_by_local_names(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another site could point a name of its own at 127.0.0.1, and then read the run."""
    if request.url.host not in ("127.0.0.1", "localhost"):
        raise web.HTTPForbidden
    return await handler(request)
