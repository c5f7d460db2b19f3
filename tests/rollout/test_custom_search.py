"""`search.engine` as a user's class."""

import asyncio
import runpy
import traceback
from pathlib import Path

import pytest
from helpers import Script, call

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.errors import InputError
from rowcall.configs.search import SearchConfig
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.play import Environment, play
from rowcall.rollout.search.web.web import open_web

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_search.py"
ENGINES = """
from rowcall.configs.errors import TransientError

class Remote:
    async def __aenter__(self):
        self.replies = [[{"url": "mill/1", "text": "Rye."}], TransientError("busy")]
    async def __aexit__(self, *_): ...
    async def search(self, query, limit):
        if isinstance(reply := self.replies.pop(), Exception):
            raise reply
        return reply
    async def visit(self, address):
        return "All about rye."

class Broken:
    def search(self, query, limit):
        yield open("no-such-index")
    def visit(self, address): ...

class Untidy(Broken):
    def search(self, query, limit):
        return ["just text"]

class Half:
    def search(self, query, limit): ...
"""


@pytest.fixture
def results(tmp_path):
    (tmp_path / "engines.py").write_text(ENGINES)
    lines = [call("search", query="rye"), call("visit", page="Quillon Mill") + call("visit", page="Nowhere")]

    async def run(engine):
        async with open_web(SearchConfig(engine=engine), tmp_path / "search.sqlite") as web:
            script, environment = Script(solver=lines), Environment(RetrievalTools(web, AgentsConfig(system="react")))
            episode = await play(Task("t", "test", "?", answers=("x",)), 0, Policies(script, script), environment, 0)
        return [result.text for turn in episode.turns() for result in turn.results]

    return lambda name, file=tmp_path / "engines.py": asyncio.run(run(f"{file}:{name}"))


def test_the_example_runs_and_agents_search_through_it(results, capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "It grinds spelt." in capsys.readouterr().out
    found, visited, missing = results("Almanac", EXAMPLE)
    assert found.startswith("[Quillon Mill]") and "river Ebb" in visited and "there is no page" in missing


def test_an_async_engine_is_entered_and_retried(results):
    found, visited, _ = results("Remote")
    assert "[mill/1]" in found and "All about rye." in visited


def test_a_mistake_in_the_engine_stops_the_run_with_its_traceback(results):
    with pytest.raises(RuntimeError, match=r"Broken\.search failed") as raised:
        results("Broken")
    assert 'open("no-such-index")' in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(("name", "message"), [("Untidy", "must give pages"), ("Half", "has no method visit")])
def test_an_engine_of_the_wrong_shape_is_refused(results, name, message):
    with pytest.raises(InputError, match=message):
        results(name)
