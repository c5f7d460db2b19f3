"""The page and its data, from a server on loopback or in one file."""

import asyncio
import base64
import hashlib
import json
import socket
from collections.abc import Callable, Mapping
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from rowcall.configs.errors import InputError
from rowcall.models.durable import write_text
from rowcall.rollout.store import run_folder
from rowcall.scripts.viewer.details import details
from rowcall.scripts.viewer.index import Index
from rowcall.scripts.viewer.overview import overview, version
from rowcall.scripts.viewer.records import Json
from rowcall.scripts.viewer.saved import saved_answers
from rowcall.scripts.viewer.tokens import Run, tokens

Query = Mapping[str, str]
_PAGE = Path(__file__).with_name("page")


class Site:
    def __init__(self, *runs: Path) -> None:
        for run in runs:
            if not run.is_dir():
                raise InputError(f"{run} is not a folder")
            if not any(
                (own / run_folder.CONFIG).is_file() or (own / "logs").is_dir() for own in Index([run]).folders()
            ):
                raise InputError(f"{run} holds no run")
        self._index = Index(runs)

    def app(self) -> web.Application:
        async def front(_: web.Request) -> web.Response:
            return web.Response(text=_page(None), content_type="text/html")

        answers: dict[str, Callable[[Query], object]] = {
            "/version": lambda _: version(self._index),
            "/overview": lambda _: overview(self._index),
            "/episode": lambda query: details(self._index.open(query.get("id", ""))),
            "/tokens": self._tokens,
        }
        app = web.Application(middlewares=[_only_by_local_names])
        app.add_routes([web.get("/", front), *(web.get(path, _in_json(answer)) for path, answer in answers.items())])
        return app

    def serve(self, port: int) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {error.strerror}. Pass another --port.") from None
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        web.run_app(self.app(), sock=listener, print=None)

    def save(self, path: Path) -> None:
        if path.exists():
            raise InputError(f"{path} exists. Choose another file.")
        write_text(path, _page(saved_answers(self._index)))

    def _tokens(self, query: Query) -> list[Run]:
        stored = self._index.open(query.get("id", ""))
        agents = (agent for agent in stored.episode.agents if str(agent.id) == query.get("agent"))
        return [run for agent in agents for run in tokens(stored, agent)]


def _page(data: Json | None) -> str:
    """The policy lets only the page's own script run, and lets it reach nothing but this server."""
    files = sorted(_PAGE.glob("*.js"), key=lambda file: (file.name == "main.js", file.name))
    script = "\n".join(file.read_text(encoding="utf-8") for file in files)
    style, page = ((_PAGE / name).read_text(encoding="utf-8") for name in ("style.css", "index.html"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; connect-src 'self'"
    return page.format(policy=policy, style=style, script=script, data=json.dumps(data).replace("<", "\\u003c"))


def _in_json(answer: Callable[[Query], object]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            return web.json_response(await asyncio.to_thread(answer, request.query))
        except (InputError, OSError) as error:
            return web.json_response({"error": str(error)})

    return handle


@web.middleware
async def _only_by_local_names(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another site could point a name of its own at 127.0.0.1, and then read the run."""
    if request.url.host not in ("127.0.0.1", "localhost"):
        raise web.HTTPForbidden
    return await handler(request)
