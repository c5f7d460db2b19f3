"""Row, item and column precision, recall and F1: the one scorer behind rewards and evaluation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rowcall.rewards.table import Row, Table, normalise


@dataclass(frozen=True, slots=True)
class Score:
    """Fractions in [0, 1]. As in DeepWideSearch, the column scores are about finding the rows' keys."""

    success: float = 0.0
    row_precision: float = 0.0
    row_recall: float = 0.0
    row_f1: float = 0.0
    item_precision: float = 0.0
    item_recall: float = 0.0
    item_f1: float = 0.0
    column_precision: float = 0.0
    column_recall: float = 0.0
    column_f1: float = 0.0


def score_table(gold: Table, key: Sequence[str], answer: Table) -> Score:
    """Match rows one to one on their key, then count the right cells. Wrong columns score 0."""
    columns = [normalise(column) for column in gold.columns]
    if not answer.rows or sorted(map(normalise, answer.columns)) != sorted(columns):
        return Score()
    key_at = [columns.index(normalise(column)) for column in key]
    gold_rows, answer_rows = _by_key(gold, columns, key_at), _by_key(answer, columns, key_at)
    right_cells = [
        count for name, rows in answer_rows.items() if name in gold_rows for count in _match(gold_rows[name], rows)
    ]
    width, answered, wanted = len(columns), len(answer.rows), len(gold.rows)
    right_rows = right_cells.count(width)
    return Score(
        float(right_rows == answered == wanted),
        *_precision_recall_f1(right_rows, answered, wanted),
        *_precision_recall_f1(sum(right_cells), answered * width, wanted * width),
        *_precision_recall_f1(len(right_cells), answered, wanted),
    )


def _by_key(table: Table, columns: list[str], key_at: list[int]) -> dict[Row, list[Row]]:
    own = [normalise(column) for column in table.columns]
    order = [own.index(column) for column in columns]
    rows = defaultdict(list)
    for row in table.rows:
        cells = tuple(None if (cell := row[at]) is None else normalise(cell) for at in order)
        rows[tuple(cells[at] for at in key_at)].append(cells)
    return rows


def _match(gold: list[Row], answers: list[Row]) -> list[int]:
    """Right cells in each matched pair of rows that share one key. Surplus answers are matched at their worst."""
    if len(gold) == 1:
        return [min(_right_cells(gold[0], answer) for answer in answers)]
    from scipy.optimize import linear_sum_assignment  # slow to import, and gold seldom repeats a key

    # Copying a row must not claim a second gold row, unless gold holds that very row twice.
    distinct = [row for row, copies in Counter(answers).items() for _ in range(min(copies, gold.count(row) or 1))]
    right = [[_right_cells(wanted, answer) for answer in distinct] for wanted in gold]
    # Whole rows break ties, so that the order of rows never matters.
    weights = [[count + (count == len(gold[0])) / (len(gold) + 1) for count in counts] for counts in right]
    pairs = linear_sum_assignment(weights, maximize=len(distinct) <= len(gold))
    return [right[wanted][answer] for wanted, answer in zip(*pairs, strict=True)]


def _right_cells(gold: Row, answer: Row) -> int:
    return sum(cell is not None and cell == wanted for wanted, cell in zip(gold, answer, strict=True))


def _precision_recall_f1(right: int, answered: int, wanted: int) -> tuple[float, float, float]:
    return right / answered, right / wanted, 2 * right / (answered + wanted)
