"""What an episode's agents share besides the table: the search budget, the workboard and the skills."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.agents.roles import spec_of
from rowcall.rollout.agents.skills.bank import Skill, slug
from rowcall.rollout.agents.tools import (
    CustomCall,
    Post,
    ReadBoard,
    ReadSkill,
    Search,
    Tool,
    ToolError,
    Visit,
    WriteSkill,
)
from rowcall.rollout.episode import Agent, Result, Trait
from rowcall.rollout.search.snippets import clip, page_of

LOW_BUDGET = 20
_NOTES_IN_A_PROMPT, _NOTE_CHARS = 4, 200


class SharedTools:
    """It is rebuilt from the agents' calls, so a fork has what had been shared by then."""

    def __init__(self, agents: Sequence[Agent], retrieval: RetrievalTools) -> None:
        self._agents, self._retrieval = agents, retrieval
        self._spent: Counter[str] = Counter()
        self._notes: dict[int, str] = {}
        self.written: dict[tuple[bool, str], Skill] = {}
        """Skills from this episode, by whether a lead wrote them and by name. They never reach a bank from here."""
        turns = sorted(((turn, agent) for agent in agents for turn in agent.turns), key=lambda pair: pair[0].replied)
        for turn, agent in turns:
            for call in turn.reply.calls[: retrieval.limits.calls_per_turn]:
                with suppress(ToolError):
                    self._record(agent, spec_of(agent).parse(call))

    async def use(self, agent: Agent, tool: Tool) -> Result:
        self._record(agent, tool)
        match tool:
            case Search() | Visit():
                return await self._read(agent, tool)
            case CustomCall():
                return await self._retrieval.call(tool)
            case ReadBoard():
                lines = [self._slot(other) for other in self._agents]
                return Result(page_of(lines, tool.start, self._retrieval.limits.page_chars, "slot"))
            case ReadSkill():
                return await self._read_skill(agent, tool.skill)
            case Post() | WriteSkill():
                return Result("Saved.")
        raise AssertionError(f"{tool.name()} is no shared tool")

    def searches_left(self) -> int:
        return self._retrieval.limits.searches - self._spent["search"]

    def notes(self) -> str:
        """For a new sub-agent's prompt: the lead's note and the newest of the others."""
        newest = [author for author in self._notes if author][-_NOTES_IN_A_PROMPT:]
        shown = [self._notes.get(0, ""), *(clip(self._notes[author], _NOTE_CHARS) for author in newest)]
        return "".join(f"Board: {note}\n" for note in dict.fromkeys(shown) if note)

    def _record(self, agent: Agent, tool: Tool) -> None:
        self._spent[tool.name()] += 1
        if isinstance(tool, Post):  # the call names no slot, so no agent can write in another's
            self._notes.pop(agent.id, None)
            self._notes[agent.id] = " ".join(tool.note.split())
        elif isinstance(tool, WriteSkill):
            self.written[agent.role.leads, slug(tool.skill)] = Skill(slug(tool.skill), tool.description, tool.steps)

    async def _read(self, agent: Agent, tool: Search | Visit) -> Result:
        limits = self._retrieval.limits
        budget, what = (limits.searches, "searches") if isinstance(tool, Search) else (limits.visits, "visits")
        if (left := budget - self._spent[tool.name()]) < 0:
            raise ToolError(f"no {what} are left. Finish with what you have")
        result = await self._retrieval.use(tool)
        shown = left <= LOW_BUDGET or Trait.STRICT in agent.traits
        return replace(result, text=f"{result.text}\n({left} {what} left)") if shown else result

    async def _read_skill(self, agent: Agent, need: str) -> Result:
        assert self._retrieval.skills is not None
        new = [skill for (leads, _), skill in self.written.items() if leads == agent.role.leads]
        skill = await self._retrieval.skills.for_role(agent.role).resolve(need, new)
        return Result(f"{skill.name}:\n{skill.body}" if skill else "No skill fits. Write one with write_skill.")

    def _slot(self, agent: Agent) -> str:
        task = " | ".join(agent.assignment.row) or clip(agent.assignment.task, _NOTE_CHARS)
        return f"[{agent.stop or 'working'}] {agent.role} {task}: {self._notes.get(agent.id, '')}"
