"""A sub-agent's tools: reading the corpus and writing to the table."""

from rowcall.configs.errors import suggest
from rowcall.configs.schema import AgentsConfig
from rowcall.rewards.table import normalise, shows
from rowcall.rollout.agents.tools import AddRows, Cells, Search, Tool, ToolError, Visit, WriteCells
from rowcall.rollout.corpus import Corpus, Page
from rowcall.rollout.episode import Agent, Assignment, Result, Role
from rowcall.rollout.snippets import snippet
from rowcall.rollout.table import Key, TableLog, Write

BETWEEN_HITS = "\n\n"


def subagent_prompt(question: str, key: Key, assignment: Assignment) -> str:
    """What all of an episode's sub-agents share comes first, for the prefix cache and for packing."""
    if not assignment.row:
        return f"{question}\n\nKey: {' | '.join(key)}\nTask: {assignment.task}"
    hint = f"Hint: {assignment.task}\n" if assignment.task else ""
    return f"{question}\n\n{hint}Columns: {' | '.join(assignment.columns)}\nRow: {' | '.join(assignment.row)}"


def known_column(table: TableLog, name: str) -> str:
    column = table.column(name)
    if column is None:
        raise ToolError(f"there is no column {name}. {suggest(name, table.columns)}")
    return column


class SubagentDesk:
    def __init__(self, agent: Agent, table: TableLog, corpus: Corpus, config: AgentsConfig) -> None:
        self._agent, self._table, self._corpus, self._config = agent, table, corpus, config
        self._seen: list[tuple[int, str, str]] = []  # turn, address, text

    async def use(self, tool: Tool) -> Result:
        match tool:
            case Search():
                return self._search(tool.query)
            case Visit():
                return self._visit(tool.page, tool.part)
            case AddRows():
                return self._add_rows(tool.rows)
            case WriteCells():
                return self._write_cells(tool.cells)
        raise AssertionError(f"{tool.name()} is not a sub-agent's tool")

    def finished(self) -> bool:
        return self._agent.role is Role.FILLER and not self._pending()

    def _search(self, query: str) -> Result:
        hits = self._corpus.search(query, self._config.hits)
        shown = [self._show(page, snippet(page, query, self._config.snippet_chars)) for page in hits]
        return Result(BETWEEN_HITS.join(shown) or "No results.", tuple(page.address for page in hits))

    def _visit(self, address: str, part: int) -> Result:
        page = self._corpus.visit(address) or self._corpus.visit(address.strip("[]"))
        if page is None:
            raise ToolError(f"there is no page {address}. Use an address from a search result")
        size = self._config.page_chars
        parts = max(1, -(-len(page.text) // size))
        if part > parts:
            raise ToolError(f"the page ends with part {parts}")
        footer = f"\n(part {part} of {parts})" if parts > 1 else ""
        return Result(self._show(page, page.text[(part - 1) * size : part * size]) + footer, (page.address,))

    def _show(self, page: Page, text: str) -> str:
        self._seen.append((self._turn, page.address, f"{page.title} {text}"))
        title = "" if page.title == page.address else f" {page.title}"
        return f"[{page.address}]{title}\n{text}"

    def _add_rows(self, rows: list[str | Cells]) -> Result:
        key = self._table.key
        entries = [self._named({key[0]: row} if isinstance(row, str) else row) for row in rows]
        if any(column not in cells for cells in entries for column in key):
            raise ToolError(f"each row needs a value for {' and '.join(key)}")
        added = 0
        for cells in entries:
            row = tuple(cells[column] for column in key)
            existing = self._table.cells(row)
            added += existing is None
            self._write(row, {column: value for column, value in cells.items() if column not in (existing or ())})
        return Result(f"Added {added} rows.")

    def _write_cells(self, cells: Cells) -> Result:
        assignment = self._agent.assignment
        named = {column: value for column, value in self._named(cells).items() if column not in self._table.key}
        if others := [column for column in named if column not in assignment.columns]:
            raise ToolError(f"{others[0]} is not yours to write. Yours are: {', '.join(assignment.columns)}")
        self._write(assignment.row, named)
        return Result(f"Pending: {', '.join(self._pending()) or 'none'}.")

    def _named(self, cells: Cells) -> dict[str, str]:
        """Cells under their columns' real names. A blank is not a value."""
        named = {known_column(self._table, name): (value or "").strip() for name, value in cells.items()}
        return {column: value for column, value in named.items() if normalise(value)}

    def _write(self, row: Key, cells: dict[str, str]) -> None:
        for column, value in cells.items():
            self._table.append(Write(self._agent.id, self._turn, row, column, value, self._source(row, value)))

    def _source(self, row: Key, value: str) -> str:
        """The first page read before this turn that shows the value, preferring one that names the row too."""
        pages = [(address, text) for turn, address, text in self._seen if turn < self._turn and shows(text, value)]
        return max(pages, key=lambda page: all(shows(page[1], name) for name in row), default=("", ""))[0]

    def _pending(self) -> list[str]:
        assignment = self._agent.assignment
        return [column for column in self._table.pending(assignment.row) if column in assignment.columns]

    @property
    def _turn(self) -> int:
        return len(self._agent.turns) - 1
