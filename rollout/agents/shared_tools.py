"""What an episode's agents share besides the table: the search budget, the workboard and the skills."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rowcall.configs.agents import Budget
from rowcall.rollout.agents.budgets import Budgets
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

    def __init__(self, agents: Sequence[Agent], retrieval: RetrievalTools, budgets: Budgets | None = None) -> None:
        self._agents, self._retrieval, self._budgets = agents, retrieval, budgets or Budgets(retrieval.limits)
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
        granted = self._record(agent, tool)
        match tool:
            case Search() | Visit():
                return await self._read(agent, tool, granted)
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
        return self._budgets.of("searches") - self._spent["search"]

    def notes(self) -> str:
        """For a new sub-agent's prompt: the lead's note and the newest of the others."""
        newest = [author for author in self._notes if author][-_NOTES_IN_A_PROMPT:]
        shown = [self._notes.get(0, ""), *(clip(self._notes[author], _NOTE_CHARS) for author in newest)]
        return "".join(f"Board: {note}\n" for note in dict.fromkeys(shown) if note)

    def _record(self, agent: Agent, tool: Tool) -> int:
        """Returns how many of the call's uses its budget grants."""
        wanted = len(tool.queries) if isinstance(tool, Search) else 1
        if isinstance(tool, Search | Visit):  # what is refused is not spent, since a budget may grow
            wanted = max(0, min(wanted, self._budgets.of(_budget_for(tool)) - self._spent[tool.name()]))
        self._spent[tool.name()] += wanted
        if isinstance(tool, Post):  # the call names no slot, so no agent can write in another's
            self._notes.pop(agent.id, None)
            self._notes[agent.id] = " ".join(tool.note.split())
        elif isinstance(tool, WriteSkill):
            self.written[agent.role.leads, slug(tool.skill)] = Skill(slug(tool.skill), tool.description, tool.steps)
        return wanted

    async def _read(self, agent: Agent, tool: Search | Visit, granted: int) -> Result:
        what = _budget_for(tool)
        left = self._budgets.of(what) - self._spent[tool.name()]
        if not granted:
            self._budgets.hit.add(what)
            raise ToolError(f"no {what} are left. Finish with what you have")
        if isinstance(tool, Search) and granted < len(tool.queries):
            self._budgets.hit.add(what)
            tool = tool.model_copy(update={"query": tool.queries[:granted]})
        result = await self._retrieval.use(tool)
        # A count that depends on the other agents makes siblings' conversations differ, so that none can be reused.
        shown = left <= LOW_BUDGET or (Trait.STRICT in agent.traits and Trait.BATCH not in agent.traits)
        return replace(result, text=f"{result.text}\n({left} {what} left)") if shown else result

    async def _read_skill(self, agent: Agent, need: str) -> Result:
        assert self._retrieval.skills is not None
        new = [skill for (leads, _), skill in self.written.items() if leads == agent.role.leads]
        skill = await self._retrieval.skills.for_role(agent.role).resolve(need, new)
        return Result(f"{skill.name}:\n{skill.body}" if skill else "No skill fits. Write one with write_skill.")

    def _slot(self, agent: Agent) -> str:
        task = " | ".join(agent.assignment.row) or clip(
            agent.assignment.rows_named or agent.assignment.task, _NOTE_CHARS
        )
        return f"[{agent.stop or 'working'}] {agent.role} {task}: {self._notes.get(agent.id, '')}"


def _budget_for(tool: Search | Visit) -> Budget:
    return "searches" if isinstance(tool, Search) else "visits"
