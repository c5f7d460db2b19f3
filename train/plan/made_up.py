"""A made-up table of a given size with its pages, for when the demonstrator cannot play the real ones."""

from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.tasks import Leads, Task
from rowcall.rollout.search.corpus import Corpus, Page, build_index

QUESTION = (
    "List every town that the province had at the last census, with one row for each town, as a Markdown table. "
    "Give each name as it is officially written, write dates as year, month and day, and leave no cell empty."
)
PAGE_CHARS, ROWS_IN_A_LIST = 4500, 25
_PROSE = "The town grew up in 1871 around a crossing of the river, and its market still serves the farms nearby. "


def made_up(question: str, rows: int, columns: int) -> tuple[Task, Corpus]:
    """Each row has a page, whose facts are too far down for a snippet to show."""
    header = ("Town", *(f"Fact {number}" for number in range(1, columns)))
    table = [
        (f"Norvale {row}", *(f"Kelmar {row}{at:02}" for at in range(1, columns))) for row in range(101, 101 + rows)
    ]
    prose = _PROSE * (PAGE_CHARS // len(_PROSE) // 2)
    lists = [
        Page(f"Norvale district{at}", ", ".join(row[0] for row in table[at : at + ROWS_IN_A_LIST]) + f". {prose}")
        for at in range(0, rows, ROWS_IN_A_LIST)
    ]
    pages = [Page(name, f"{prose}It is known for {', '.join(facts)}. {prose}") for name, *facts in table]
    leads = Leads(lists=tuple(page.title for page in lists))
    task = Task("made-up", "train", question, header[:1], Table(header, tuple(table)), leads=leads)
    return task, Corpus(build_index([*lists, *pages]))
