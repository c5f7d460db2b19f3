"""Running an exported sub-agent in another project. Against a server, this imports neither torch nor TRL."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from random import getrandbits
from tempfile import TemporaryDirectory
from typing import Any

from rowcall.configs.errors import InputError
from rowcall.configs.load import build_config
from rowcall.models.chat import load_chat_format
from rowcall.models.client import EngineClient
from rowcall.models.engine.process import Engines
from rowcall.models.export.package import AGENTS, SKILLS, Agents
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rewards.write_log import Write, identity
from rowcall.rollout.agents.dispatcher import Dispatcher, Policies
from rowcall.rollout.agents.grounding import Grounding
from rowcall.rollout.agents.retrieval import RetrievalTools, open_retrieval
from rowcall.rollout.agents.roles import traits_of
from rowcall.rollout.data.dataset import open_corpus
from rowcall.rollout.episode import Agent, Assignment, Episode, Role, Trait
from rowcall.rollout.policies.tokens import TokenPolicy
from rowcall.rollout.store.jsonl import read_json


@dataclass(frozen=True, slots=True)
class Cell:
    value: str
    source: str
    """The page that states the value for this row. Empty if none that the sub-agent read does."""
    derived_from: str = ""
    """Without a source, the page about the row from which the value may have been worked out."""


@dataclass(frozen=True, slots=True)
class Subagents:
    _policy: TokenPolicy
    _retrieval: RetrievalTools

    async def find_rows(self, question: str, key: Sequence[str], task: str) -> list[dict[str, Cell]]:
        """Find rows for the table that a question asks for. `key` is the columns that name a row, and `task` says
        which rows to look for."""
        rows: dict[object, dict[str, Cell]] = {}
        strategy = "list" if Trait.SCHEMA in traits_of(self._retrieval.limits) else ""
        for write, cell in await self._send(Role.FINDER, question, key, (), Assignment(task=task, strategy=strategy)):
            rows.setdefault(identity(write.row), {})[write.column] = cell
        return [row for row in rows.values() if all(column in row for column in key)]

    async def fill_row(self, question: str, row: Mapping[str, str], columns: Sequence[str]) -> dict[str, Cell]:
        """Fill some columns of one row of the table that a question asks for. `row` gives its key, as column: value.
        A cell that was not found is left out."""
        if not columns:
            raise InputError("name at least one column to fill")
        assignment = Assignment(row=tuple(row.values()), columns=tuple(columns))
        writes = await self._send(Role.FILLER, question, list(row), columns, assignment)
        return {write.column: cell for write, cell in writes}

    async def _send(
        self, role: Role, question: str, key: Sequence[str], columns: Sequence[str], assignment: Assignment
    ) -> list[tuple[Write, Cell]]:
        """Guesses are left out."""
        names = (*key, *columns)
        if isinstance(key, str) or isinstance(columns, str) or not key or len(set(map(normalise, names))) < len(names):
            raise InputError("the key and the columns are lists of names that all differ, and the key is not empty")
        known = [Write(0, 0, assignment.row, *cell, source="") for cell in zip(key, assignment.row, strict=False)]
        caller = Episode("", 0, [Agent(0, Role.PLANNER, question)], tuple(key), names, known)
        dispatcher = Dispatcher(caller, Policies(self._policy, self._policy), self._retrieval, seed=getrandbits(60))
        await dispatcher.send(dispatcher.new_subagent(role, assignment))
        caller.writes = dispatcher.table.writes
        grounding = Grounding(caller)
        return [
            (write, Cell(write.value, basis.page) if basis.quoted else Cell(write.value, "", basis.page))
            for write in dispatcher.table.standing()
            if write.agent and (basis := grounding.of_write(write))
        ]


@asynccontextmanager
async def open_export(
    export: str | Path,
    corpus: str | Path | None = None,
    url: str | None = None,
    model: str | None = None,
    api_key_env: str | None = None,
    search: Mapping[str, Any] | None = None,
) -> AsyncIterator[Subagents]:
    """`corpus` is a data set or a folder of documents. For the web, pass `search` settings in its place.

    `url` is a vLLM server, and `model` its name for the export. Without `model`, the server must have a merged export
    under its path, or an adapter's base, which is then sent the adapter. Without `url`, the embedded engine is started.
    """
    folder = Path(export).resolve()
    if not (folder / AGENTS).is_file():
        raise InputError(f"{export} is not an export: it has no {AGENTS}. Make one with `rowcall export`.")
    agents = read_json(folder / AGENTS, Agents)
    if Role.FILLER not in agents.roles:
        raise InputError(f"{export} was trained as {' and '.join(agents.roles)}, and not as a sub-agent")
    adapter = folder / "adapter_config.json"
    base = read_json(adapter, dict[str, Any])["base_model_name_or_path"] if adapter.exists() else str(folder)
    async with AsyncExitStack() as stack:
        settings = {
            "model": {"name": base, "url": url, "api_key_env": api_key_env},
            "agents": agents.limits,
            "search": search or {},
            "skills": {"bank": folder / SKILLS if agents.limits.has("skills") else None},
        }
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        config = build_config({"data": scratch, "out": scratch, **settings}, (), "open_export")
        if (corpus is None) == (config.search.engine == "corpus"):
            raise InputError("give either a corpus, or a search engine for the web")
        retrieval = await stack.enter_async_context(
            open_retrieval(config, lambda: open_corpus(Path(corpus or ""), scratch))
        )
        server = config.model
        client = await stack.enter_async_context(EngineClient.for_model(stack.enter_context(Engines()).serve(server)))
        name = model or server.name
        context = await client.context(name, agents.context)
        if adapter.exists() and name == server.name:
            name = await client.serve_adapter(folder)
        chat = load_chat_format(str(folder), agents.enable_thinking)
        policy = TokenPolicy(client, name, chat, agents.sampling, context, agents.max_new_tokens, agents.roles)
        yield Subagents(policy, retrieval)
