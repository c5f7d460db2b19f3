"""Running an export in another project. Against a server, this imports neither torch nor TRL."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import getrandbits
from tempfile import TemporaryDirectory
from typing import Any, Literal

from rowcall.configs.errors import InputError
from rowcall.configs.load import build_config
from rowcall.models.engine.process import Engines
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rewards.write_log import Key, Write, identity
from rowcall.rollout.agents.batches import filler_jobs
from rowcall.rollout.agents.dispatcher import Dispatcher, Policies, new_agent
from rowcall.rollout.agents.findings import Answer, answer_of
from rowcall.rollout.agents.grounding import Grounding
from rowcall.rollout.agents.retrieval import RetrievalTools, open_retrieval
from rowcall.rollout.agents.roles import traits_of
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.dataset import open_corpus
from rowcall.rollout.episode import Agent, Assignment, Episode, Gap, Role, Trait, tool_name
from rowcall.rollout.evaluation.recorded import export_settings
from rowcall.rollout.play import conduct
from rowcall.rollout.policies.exports import connect_export, read_export

_ASKS_FOR_A_TABLE = re.compile(r"\b(?:table|columns?)\b|\||表格", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Cell:
    value: str
    source: str
    """The page that states the value for this row. Empty if none that the sub-agent read does."""
    derived_from: str = ""
    """Without a source, the page about the row from which the value may have been worked out."""


@dataclass(frozen=True, slots=True)
class Subagents:
    _policies: Policies
    _retrieval: RetrievalTools

    def calls(self) -> list[Callable[..., Awaitable[object]]]:
        """Those that this export can answer."""
        return [self.find_rows, self.fill_row, self.ask] if Role.FILLER in self._retrieval.briefs else [self.ask]

    async def ask(self, question: str) -> Answer:
        """Research any question. Returns a short answer, or a table if the question asks for one and names its
        columns. Each cell has the page that it came from, and one that was not found has no value."""
        if not question.strip():
            raise InputError("the question is empty")
        retrieval, leads = self._retrieval, [role for role in Role if role.leads and role in self._retrieval.briefs]
        if not leads:
            retrieval, leads = _alone(retrieval), [Role.SOLVER]
        # The lean system has a planner for tables and a solver for the rest.
        lead = leads[0] if _ASKS_FOR_A_TABLE.search(question) else leads[-1]
        episode = Episode("", 0, [new_agent(0, lead, question, retrieval)])
        await conduct(episode, Dispatcher(episode, self._policies, retrieval, seed=getrandbits(60)))
        return answer_of(episode)

    async def find_rows(self, question: str, key: Sequence[str], task: str) -> list[dict[str, Cell]]:
        """Find rows for the table that a question asks for. `key` is the columns that name a row, and `task` says
        which rows to look for."""
        rows: dict[object, dict[str, Cell]] = {}
        for write, cell in await self._send(Role.FINDER, question, key, (), task):
            rows.setdefault(identity(write.row), {})[write.column] = cell
        return [row for row in rows.values() if all(column in row for column in key)]

    async def fill_row(self, question: str, row: Mapping[str, str], columns: Sequence[str]) -> dict[str, Cell]:
        """Fill some columns of one row of the table that a question asks for. `row` gives its key, as column: value.
        A cell that was not found is left out."""
        return (await self.fill_rows(question, [row], columns))[0]

    async def fill_rows(
        self, question: str, rows: Sequence[Mapping[str, str]], columns: Sequence[str]
    ) -> list[dict[str, Cell]]:
        """The same for several rows with the same key columns, in order. It takes fewer tokens for each."""
        if not (rows and columns):
            raise InputError("name at least one row and one column to fill")
        if any(row.keys() != rows[0].keys() for row in rows):
            raise InputError("all the rows must give the same key columns")
        keys = [tuple(row[column] for column in rows[0]) for row in rows]
        filled: dict[Key, dict[str, Cell]] = {identity(key): {} for key in keys}
        for write, cell in await self._send(Role.FILLER, question, list(rows[0]), columns, rows=keys):
            filled[identity(write.row)][write.column] = cell
        return [filled[identity(key)] for key in keys]

    async def _send(
        self,
        role: Role,
        question: str,
        key: Sequence[str],
        columns: Sequence[str],
        task: str = "",
        rows: Sequence[Key] = (),
    ) -> list[tuple[Write, Cell]]:
        """A finder for a task, or fillers for some rows. Guesses are left out."""
        if role not in self._retrieval.briefs:
            raise InputError(f"the export plays {' and '.join(self._retrieval.briefs)}, and no {role}. Use ask.")
        names = (*key, *columns)
        if isinstance(key, str) or isinstance(columns, str) or not key or len(set(map(normalise, names))) < len(names):
            raise InputError("the key and the columns are lists of names that all differ, and the key is not empty")
        known = [Write(0, 0, row, *cell, source="", offer=True) for row in rows for cell in zip(key, row, strict=True)]
        caller = Episode("", 0, [Agent(0, Role.PLANNER, question)], tuple(key), names, known)
        dispatcher = Dispatcher(caller, self._policies, self._retrieval, seed=getrandbits(60))
        table, limits = dispatcher.table, dispatcher.limits
        jobs = [Assignment(task=task, strategy="list" if Trait.SCHEMA in traits_of(limits) else "")]
        if rows:
            jobs = filler_jobs([Gap(row, tuple(columns)) for row in table.rows()], table, (), limits, 0, "")
        await together(dispatcher.send(dispatcher.new_subagent(role, job)) for job in jobs)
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
    *,
    tools: Sequence[str | Mapping[str, Any]] = (),
    api: Literal["tokens", "chat"] | None = None,
    partner: str | Path | None = None,
) -> AsyncIterator[Subagents]:
    """`corpus` is a data set or a folder of documents. For the web, pass `search` settings in its place.

    `url` is a vLLM server or any chat endpoint, and `model` its name for the export. Without `url`, the embedded engine
    is started. `tools` are as in `agents.tools`, and `partner` is an export of the roles that this one lacks.
    """
    folder = Path(export).resolve()
    agents = read_export(folder)
    sides = {Role(role).leads for role in agents.roles}
    settings = export_settings(folder)
    if partner:
        theirs = read_export(Path(partner))
        overlap = any(Role(role).leads in sides for role in theirs.roles)
        if overlap or traits_of(agents.limits) != traits_of(theirs.limits):
            raise InputError(f"{partner} must have been trained in the same system as {export}, for its other roles")
        settings["agents"]["tool_schemas"] = (agents.limits.tool_schemas or {}) | (theirs.limits.tool_schemas or {})
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        given = {"data": scratch, "out": scratch, "search": search or {}, "agents.tools": tools}
        served = {"model": {"name": folder.name, "url": url, "api_key_env": api_key_env}}
        config = build_config(settings, [given, served], "open_export")
        if (corpus is None) == (config.search.engine == "corpus"):
            raise InputError("give either a corpus, or a search engine for the web")
        pages = partial(open_corpus, Path(corpus or ""), scratch)
        retrieval = await stack.enter_async_context(
            open_retrieval(config.agents, config.search, config.skills, pages, scratch)
        )
        engines = stack.enter_context(Engines())
        own, briefs = await connect_export(folder, config.model, model, api, engines, stack)
        other = own
        if partner:
            other, more = await connect_export(Path(partner).resolve(), config.model, None, api, engines, stack)
            briefs = briefs | more
        policies = Policies(own, other) if any(sides) else Policies(other, own)
        yield Subagents(policies, replace(retrieval, briefs=briefs))


def _alone(retrieval: RetrievalTools) -> RetrievalTools:
    """A sub-agent with no planner answers as a ReAct solver does, with all the tools that it was trained with."""
    recorded = retrieval.limits.tool_schemas or {}
    schemas = {tool_name(own): own for role in recorded if not Role(role).leads for own in recorded[role]}
    alone = {"system": "react", "board": False, "skills": False, "tool_schemas": {"solver": tuple(schemas.values())}}
    return replace(retrieval, limits=retrieval.limits.model_copy(update=alone), skills=None)
