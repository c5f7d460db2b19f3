"""An episode's outcome as a user gets it: an answer or a table, with the page behind each cell and no guesses."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rowcall.rewards.scorer.answers import answer_in
from rowcall.rewards.scorer.cells import supports
from rowcall.rollout.agents.grounding import Basis, Grounding
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.episode import Episode


@dataclass(frozen=True, slots=True)
class Cell:
    value: str | None
    source: str = ""
    """The page that states the value for this row. Empty if none that its writer read does."""
    rivals: list["Cell"] = field(default_factory=list)
    """Other values that agents wrote for it, guesses among them."""
    derived_from: str = ""
    """Without a source, the page about the row from which the value may have been worked out."""


@dataclass(frozen=True)  # the MCP SDK would take slots for default values
class Answer:
    question: str
    answer: str
    """The short answer, if there is one. Without a table it is also the only cell, which has its source."""
    columns: list[str]
    rows: list[dict[str, Cell]]
    stop: str
    """`done`, or the limit that stopped the agent that was asked."""
    budgets_hit: list[str] = field(default_factory=list)
    """The settings of `agents` that ran out, so that the table may be short of what could be found."""


def answer_of(episode: Episode) -> Answer:
    log, table, lead, grounding = episode.log(), episode.table(), episode.agents[0], Grounding(episode)

    def logged(row: tuple[str, ...], column: str) -> Cell:
        if (write := log.behind(row, column)) is None:
            return Cell(None)
        rivals = [Cell(rival.value, _stated_on(grounding.of_write(rival))) for rival in log.rivals(row, column)]
        return _finding(write.value, grounding.of_write(write), rivals)

    said, columns = "" if table.rows and not log.columns else answer_in(episode.answer), list(table.columns)
    if log.columns:
        rows = [{column: logged(row, column) for column in columns} for row in log.rows()]
    elif table.rows:
        rows = [dict(zip(columns, map(_finding, row, grounding.of_typed(row)), strict=True)) for row in table.rows]
    else:
        source = next((page for page, text in evidence(episode.turns()) if said and supports(text, said)), "")
        columns, rows = ["Answer"], [{"Answer": Cell(said or None, source)}]
    return Answer(lead.prompt, said, columns, rows, str(lead.stop), list(episode.budgets_hit))


def _finding(value: str | None, basis: Basis | None, rivals: Sequence[Cell] = ()) -> Cell:
    """A guess leaves its cell empty, and is kept among the rivals."""
    if basis is None:
        return Cell(None, rivals=[Cell(value), *rivals] if value else [])
    return Cell(value, _stated_on(basis), list(rivals), "" if basis.quoted else basis.page)


def _stated_on(basis: Basis | None) -> str:
    return basis.page if basis and basis.quoted else ""
