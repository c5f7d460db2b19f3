import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from aiohttp import web
from aiohttp.test_utils import TestServer

from rowcall.configs.agents import AgentsConfig, SkillsConfig
from rowcall.configs.model import Sampling
from rowcall.models.calls import Call, parse_reply, render_reply
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.agents.skills.bank import load_banks
from rowcall.rollout.episode import Episode, Turn
from rowcall.rollout.play import Environment, play
from rowcall.rollout.store.jsonl import read_jsonl
from rowcall.train.manifest import manifest_of

UNTRUNCATED = Sampling(temperature=1, top_p=1, top_k=0)


def call(name, **arguments):
    return render_reply("", [Call.of(name, **arguments)])


class Script:
    """Says each role's lines in turn, and then "Done."."""

    def __init__(self, **lines):
        self.lines = lines

    async def act(self, agent, seed, tool=""):
        await asyncio.sleep(0)
        lines = self.lines.get(agent.role, [])
        line = lines[len(agent.turns)] if len(agent.turns) < len(lines) else "Done."
        return Turn(parse_reply(line), "script")


def environment_of(dataset, **limits):
    agents = AgentsConfig(**{"system": "lean"} | limits)
    return Environment(
        RetrievalTools(
            dataset.corpus, agents, load_banks(SkillsConfig(embedder=None)) if agents.has("skills") else None
        )
    )


def play_script(dataset, script, task=None, **limits):
    task = task or dataset.split("train")[0]
    return asyncio.run(play(task, 0, Policies(script, script), environment_of(dataset, **limits), seed=0))


@asynccontextmanager
async def local_server(path, handler):
    app = web.Application()
    app.router.add_post(path, handler)
    async with TestServer(app, host="127.0.0.1") as server:
        yield str(server.make_url("")).rstrip("/")


@contextmanager
def threaded_server(answer):
    """For code that blocks. `answer(path, body)` gives a status and some JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, reply = answer(self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            self.send_header("Content-Length", str(len(content := json.dumps(reply).encode())))
            self.end_headers()
            self.wfile.write(content)

        def do_GET(self):
            self.do_POST()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def chat_endpoint(*lines):
    """A server with only the chat route. Its nth reply in a conversation is the nth line, or what that function makes
    of the last message. Yields its model's settings, and the requests."""
    requests = []

    def answer(path, body):
        if path != "/v1/chat/completions":
            return 404, {"error": "no such route"}
        requests.append(request := json.loads(body))
        line = [*lines, "Done."][min(len(lines), sum(m["role"] == "assistant" for m in request["messages"]))]
        content = line(request["messages"][-1]["content"]) if callable(line) else line
        return 200, {"choices": [{"message": {"content": content}, "finish_reason": "stop"}]}

    with threaded_server(answer) as url:
        yield {"name": "served", "api": "chat", "url": url}, requests


def write_checkpoint(folder, config, played=("planner", "finder", "filler"), stage="sft", **adapter):
    """As training leaves one, with random weights."""
    from references import with_random_adapter

    with_random_adapter(config.model.name, **adapter).save_pretrained(folder)
    manifest_of(config, stage, 1, played).write(folder)
    return folder


def rowcall(*arguments, **options):
    command = [sys.executable, "-m", "rowcall", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def step_episodes(folder, step):
    return list(read_jsonl(folder / "episodes" / f"step-{step:06}.jsonl", Episode))
