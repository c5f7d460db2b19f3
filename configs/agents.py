"""Which agents play, and their limits and skills."""

from typing import Literal

from pydantic import (
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from rowcall.configs.section import AbsolutePath, Section

System = Literal["table-as-search", "web2bigtable", "lean", "react", "multi-react"]


class AgentsConfig(Section):
    system: System = "table-as-search"
    """Which agents play. `lean` is the table with the fewest tools and the shortest prompts, for very small models."""
    board: bool | None = None
    """A workboard that all read, with a slot for each agent. By default, on in `web2bigtable`."""
    skills: bool | None = None
    """The task router and the skill banks. By default, on in `web2bigtable`."""
    second_round: bool | None = None
    """A gap check, and a second round if over 10% is missing. By default, on in `web2bigtable`."""
    attempts: PositiveInt | None = None
    """How many times a failed sub-agent's task is sent out. By default, 3 in `web2bigtable` and otherwise 1."""
    phrasings: NonNegativeInt = 3
    """Searches that a `table-as-search` filler must try before it gives up on a cell."""
    searches: PositiveInt = 256
    """Searches that an episode's agents share."""
    visits: PositiveInt = 256
    """Page visits that they share."""
    seconds: PositiveFloat = 3600
    """After this long an episode submits its table as it is."""
    planner_turns: PositiveInt = 12
    """Turns the planner may take."""
    subagent_turns: PositiveInt = 8
    """Turns each sub-agent may take."""
    calls_per_turn: PositiveInt = 16
    """Tool calls run from one reply. Later ones get an error."""
    subagents: PositiveInt = 64
    """Sub-agents in one episode."""
    parallel: PositiveInt = 16
    """Sub-agents of one episode that run at once."""
    hits: PositiveInt = 5
    """Pages that `search` returns."""
    snippet_chars: PositiveInt = 600
    """Characters shown of each hit."""
    page_chars: PositiveInt = 6000
    """Characters that `visit` and `read_table` return at once."""

    def has(self, part: Literal["board", "skills", "second_round"]) -> bool:
        chosen: bool | None = getattr(self, part)
        return self.system == "web2bigtable" if chosen is None else chosen


class SkillsConfig(Section):
    bank: AbsolutePath | None = None
    """A folder with `planner/NAME/SKILL.md` and `worker/NAME/SKILL.md`. By default, the skills that Rowcall ships."""
    embedder: str | None = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """Finds skills by meaning, beside BM25. It is loaded only when an agent asks for a skill by no known name."""
    reranker: str | None = None
    """A cross-encoder that picks among the skills found."""
    rounds: PositiveInt = 5
    """Rounds of `skills learn`."""
    tasks: PositiveInt = 4
    """Training tasks in each round."""
