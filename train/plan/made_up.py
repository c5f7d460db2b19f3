"""A made-up table of a given size with its pages, for when the demonstrator cannot play the real ones."""

from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.tasks import Leads, Task
from rowcall.rollout.search.corpus import Corpus, Page, build_index

QUESTION = (
    "List every town that the province had at the last census, with one row for each town, as a Markdown table. "
    "Give each name as it is officially written, write dates as year, month and day, and leave no cell empty."
)
ROWS_IN_A_LIST = 50
_PROSE = "The town grew up in 1871 around a crossing of the river, and its market still serves the farms nearby. "


def made_up(question: str, rows: int, columns: int, page_chars: int) -> tuple[Task, Corpus]:
    """Each row has a page. Half of them open with its facts, and the others have them in the middle."""
    header, numbers = ("Town", *(f"Fact {number}" for number in range(1, columns))), range(101, 101 + rows)
    table = [(f"Norvale {row}", *(f"Kelmar {row}{at:02}" for at in range(1, columns))) for row in numbers]
    half = _PROSE * (page_chars // len(_PROSE) // 2)
    lists = [
        Page(f"Norvale district{at}", ", ".join(row[0] for row in table[at : at + ROWS_IN_A_LIST]) + f". {half}{half}")
        for at in range(0, rows, ROWS_IN_A_LIST)
    ]
    pages = [
        Page(name, f"{half * (at % 2)}{name} is known for {', '.join(facts)}. {half * (2 - at % 2)}")
        for at, (name, *facts) in enumerate(table)
    ]
    leads = Leads(lists=tuple(page.title for page in lists))
    task = Task("made-up", "train", question, header[:1], Table(header, tuple(table)), leads=leads)
    return task, Corpus(build_index([*lists, *pages]))
