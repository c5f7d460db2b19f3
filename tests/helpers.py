import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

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


def rowcall(*arguments, **options):
    command = [sys.executable, "-m", "rowcall", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def step_episodes(folder, step):
    return list(read_jsonl(folder / "episodes" / f"step-{step:06}.jsonl", Episode))
