"""Which agents play, and their limits and skills."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rowcall.configs.code import Code
from rowcall.configs.errors import suggest
from rowcall.configs.section import AbsolutePath, Listed, Section, Url, Variable

System = Literal["table-as-search", "web2bigtable", "lean", "react", "multi-react"]
RoleName = Literal["planner", "finder", "filler", "solver", "delegator", "helper"]
PromptName = Literal[
    RoleName, "planner-schema", "finder-schema", "filler-schema", "author", "board", "skills", "tables",
    "filler-batch", "planner-schema-batch", "finder-schema-batch", "filler-schema-batch",
]  # fmt: skip
Budget = Literal["searches", "visits", "subagents", "seconds", "planner_turns", "subagent_turns"]
BASE_BUDGETS: dict[Budget, int] = {
    "searches": 256, "visits": 256, "subagents": 64, "seconds": 3600, "planner_turns": 12, "subagent_turns": 8,
}  # fmt: skip
"""Those of an episode whose table is empty."""
ROWS_PER_FILLER = 10
_BATCHED_BY_DEFAULT = ("table-as-search", "web2bigtable")
_ALWAYS_STORED = {"system", "board", "skills", "second_round", "attempts", "phrasings", "parallel", *BASE_BUDGETS}


def read_prompts(folder: Path) -> dict[str, str]:
    files = [file for file in sorted(folder.glob("[!.]*.md")) if file.stem != "README"]
    if not files:
        raise ValueError(f"{folder} is not a folder of prompts, such as planner.md")
    prompts = {}
    for file in files:
        if file.stem not in get_args(PromptName):
            raise ValueError(f"{file} replaces no prompt. {suggest(file.stem, get_args(PromptName))}")
        try:
            prompts[file.stem] = file.read_text(encoding="utf-8-sig").strip()
        except UnicodeDecodeError:
            raise ValueError(f"{file} is not UTF-8 text") from None
    return prompts


def _texts(prompts: object) -> object:
    """A folder is read with the config, so every copy of the config holds the very words that were used."""
    return read_prompts(Path(prompts).expanduser()) if isinstance(prompts, str | Path) else prompts or {}


class ToolConfig(Section):
    function: Code | None = None
    """A typed function with a docstring, as `package.module:name` or `file.py:name`."""
    command: Annotated[tuple[str, ...], Listed] = ()
    """Or the command, as a list, of an MCP server on standard input and output."""
    url: Url | None = None
    """Or the address of an MCP server over HTTP."""
    roles: Annotated[tuple[RoleName, ...], Listed] = Field(("finder", "filler", "solver", "helper"), min_length=1)
    """Who may call it."""
    only: Annotated[tuple[str, ...], Listed] = ()
    """The server's tools to offer. By default, all."""
    prefix: str = Field(default="", pattern=r"^[A-Za-z0-9_-]*$")
    """Put before each tool's name, where two would have the same."""
    env: Annotated[tuple[Variable, ...], Listed] = ()
    """The environment variables that `command` is given, besides PATH, HOME and the like."""
    api_key_env: Variable | None = None
    """The environment variable that holds the key for `url`."""

    @model_validator(mode="before")
    @classmethod
    def _from_one_word(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        return {"url" if given.startswith(("http://", "https://")) else "function": given}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.function, self.command, self.url))) != 1:
            raise ValueError("a tool has one of function, command and url")
        return self

    @property
    def source(self) -> str:
        return self.function or self.url or " ".join(self.command)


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
    rows_per_filler: PositiveInt | None = None
    """The most rows in a filler's batch. By default 10, or 1 in `lean`. With 1, agents have the tools of 0.1.0."""
    phrasings: NonNegativeInt = 3
    """Searches that a `table-as-search` filler must try before it gives up on a cell."""
    searches: PositiveInt | None = None
    """Searches that an episode's agents share. By default 256, and 2 more for each cell of the table."""
    visits: PositiveInt | None = None
    """Page visits that they share. By default 256, and 1 more for each cell."""
    seconds: PositiveFloat | None = None
    """After this long, not counting rate limits, the table is submitted as it is. By default 3,600, and 5 a row."""
    planner_turns: PositiveInt | None = None
    """Turns the planner may take. By default 12, and 1 more for each 50 rows."""
    subagent_turns: PositiveInt | None = None
    """Turns each sub-agent may take. By default 8, besides those in which it writes new cells from a page."""
    calls_per_turn: PositiveInt = 16
    """Tool calls run from one reply. Later ones get an error."""
    subagents: PositiveInt | None = None
    """Sub-agents in one episode. By default 64, and 2 more for each row."""
    parallel: PositiveInt = 16
    """Sub-agents of one episode that run at once."""
    hits: PositiveInt = 5
    """Pages that `search` returns."""
    snippet_chars: PositiveInt = 600
    """Characters shown of each hit."""
    page_chars: PositiveInt = 6000
    """Characters that `visit`, `read_table` and your own tools return at once."""
    prompts: Annotated[dict[PromptName, str], BeforeValidator(_texts)] = Field(default={})
    """A folder of `NAME.md` files that replace the shipped prompts, or the texts by name."""
    tools: Annotated[tuple[ToolConfig, ...], Listed, BeforeValidator(lambda tools: tools or ())] = ()
    """Your own functions and MCP servers. A lone `file.py:name` or URL is offered to the roles that search."""
    tool_schemas: dict[RoleName, tuple[dict[str, Any], ...]] | None = None
    """What each role is shown of those tools. Rowcall fills it in, which is how a checkpoint records them."""

    @model_validator(mode="before")
    @classmethod
    def _as_stored(cls, given: object) -> object:
        """Runs, checkpoints and exports store every setting of their day. Before batches, a filler had one row."""
        if isinstance(given, dict) and given.keys() >= _ALWAYS_STORED and given["system"] in _BATCHED_BY_DEFAULT:
            return {"rows_per_filler": 1} | given
        return given

    @property
    def batch_size(self) -> int:
        if self.system in _BATCHED_BY_DEFAULT:
            return self.rows_per_filler or ROWS_PER_FILLER
        return (self.rows_per_filler or 1) if self.system == "lean" else 1

    @property
    def batched(self) -> bool:
        return self.batch_size > 1

    def budget(self, name: Budget, rows: int = 0, columns: int = 0) -> int:
        """For a table of this size. A number that the user has set is the limit, whatever the size."""
        cells = rows * columns
        growth = {"searches": 2 * cells, "visits": cells, "subagents": 2 * rows}
        growth |= {"seconds": 5 * rows, "planner_turns": rows // 50}
        return getattr(self, name) or BASE_BUDGETS[name] + growth.get(name, 0)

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
