"""One question, answered in a folder that lets it go on after an interruption."""

import hashlib
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import fingerprint
from rowcall.models.engine.process import Engines
from rowcall.rollout.agents.custom.toolbox import with_tool_schemas
from rowcall.rollout.agents.dispatcher import Dispatcher, Policies, new_agent
from rowcall.rollout.agents.findings import Answer, answer_of
from rowcall.rollout.agents.loop import ContextFullError
from rowcall.rollout.agents.retrieval import open_retrieval
from rowcall.rollout.agents.roles import roles_of
from rowcall.rollout.answering.traces import leave_trace
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.data.dataset import open_corpus
from rowcall.rollout.episode import Agent, Episode, Turn
from rowcall.rollout.play import conduct
from rowcall.rollout.policies.connect import connect_policies, serve_models
from rowcall.rollout.policies.trained import as_trained
from rowcall.rollout.search.corpus import Corpus
from rowcall.rollout.search.web.record import RECORD
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.files import CORPUS
from rowcall.rollout.store.journal import Journal
from rowcall.rollout.trials import FREE_ON_RESUME

TURNS = "turns.jsonl"
_PUBLIC_WEB = ("serper", "tavily", "brave", "searxng")
_FREE_ON_RESUME = FREE_ON_RESUME - {"tasks", "trials"} | {"eval", "seconds", "searches", "visits", "planner_turns"}


@dataclass(frozen=True, slots=True)
class KeptTurn:
    place: str
    turn: Turn | None
    """None where the context was full."""
    version: int = 1


class Remembering:
    """Gives back the turns that were taken before an interruption, and keeps each new one.

    Sub-agents may finish in another order the second time, so a turn is known by its agent's task and not by its id.
    """

    def __init__(self, policies: Policies, journal: Journal[KeptTurn]) -> None:
        self._policies, self._journal = policies, journal
        self._kept = {kept.place: kept.turn for kept in journal.records}
        self._names: dict[int, str] = {}
        self._sent, self._asked = Counter[str](), Counter[int]()

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        place = self._next_place(agent)
        if place not in self._kept:
            try:
                self._kept[place] = await self._policies.for_role(agent.role).act(agent, seed, tool)
            except ContextFullError:
                self._kept[place] = None
            self._journal.add(KeptTurn(place, self._kept[place]))
        if (turn := self._kept[place]) is None:
            raise ContextFullError
        return turn

    def _next_place(self, agent: Agent) -> str:
        if agent.id not in self._names:
            task = repr((agent.role.value, agent.assignment, *agent.assignment.batch))
            self._sent[task] += 1
            self._names[agent.id] = f"{hashlib.sha256(task.encode()).hexdigest()[:16]} {self._sent[task]}"
        self._asked[agent.id] += 1
        return f"{self._names[agent.id]} {self._asked[agent.id]}"


def ask(
    question: str,
    config: Config,
    documents: Path | None,
    watch: Callable[[Dispatcher], object],
    deliver: Callable[[Answer], object],
) -> Answer:
    """`config.out` keeps the turns until the answer is delivered. `watch` is given the dispatcher before it starts."""
    folder = config.out
    if not question.strip():
        raise InputError("the question is empty")
    if (documents is None) == (config.search.engine == "corpus"):
        raise InputError("say where to search: either --docs FOLDER, or a service, as in search.engine=serper")
    config = with_tool_schemas(as_trained(run_folder.as_begun(config, folder) if (folder / TURNS).exists() else config))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # unfinished turns hold what the agents have read
    # The documents' copy and index stay away from the output, which is often in a shared folder.
    with run_folder.locked(folder), Engines() as engines, TemporaryDirectory() as scratch:
        corpus = open_corpus(documents, Path(scratch)) if documents else None
        _resume_or_start(question, config, Path(scratch) / CORPUS)

        async def run() -> Episode:
            opening = open_retrieval(config.agents, config.search, config.skills, lambda: cast(Corpus, corpus), folder)
            async with AsyncExitStack() as stack, opening as retrieval:
                player = Remembering(await connect_policies(served, stack), Journal(folder / TURNS, KeptTurn))
                episode = Episode("run", 0, [new_agent(0, roles_of(config.agents)[0], question, retrieval)])
                watch(dispatcher := Dispatcher(episode, Policies(player, player), retrieval, config.seed))
                await conduct(episode, dispatcher)
                return episode

        served = serve_models(config, engines)
        episode = run_blocking(run())
        deliver(answer := answer_of(episode))
        (folder / TURNS).unlink(missing_ok=True)
        leave_trace(episode, folder, public=config.search.engine in _PUBLIC_WEB and not config.agents.tools)
    return answer


def _resume_or_start(question: str, config: Config, corpus: Path) -> None:
    folder = config.out
    asked = {"question": question, "set of documents": fingerprint([corpus]) if corpus.exists() else ""}
    if (folder / TURNS).exists():
        run_folder.require_same(folder, load_config(folder / run_folder.CONFIG), config, _FREE_ON_RESUME)
        before = run_folder.contents_of(folder)
        if changed := [name for name in asked if asked[name] != before[name]]:
            raise InputError(f"{folder} was begun with another {changed[0]}. Delete it, or choose another --out.")
    elif not config.search.replay:  # a new question gets today's pages
        (folder / RECORD).unlink(missing_ok=True)
    run_folder.describe_stage(folder, config, asked)
