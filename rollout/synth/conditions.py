"""Conditions on a table's rows that can be read in only one way."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rowcall.rewards.scorer.cells import same_value
from rowcall.rewards.scorer.values.numbers import as_number
from rowcall.rewards.scorer.values.text import normalise, shows
from rowcall.rollout.data.tasks import Constraint

MAX_VALUE_CHARS = 60


def equalities(column: str, values: Sequence[str], keys: Sequence[str], least: int = 1) -> Iterator[Constraint]:
    """On values that at least `least` rows have, and not all. None names a row or has two spellings."""
    counts = Counter(values)
    for value, count in counts.items() if all(map(normalise, values)) else ():
        if len(value) > MAX_VALUE_CHARS or not least <= count < len(values) or any(shows(value, key) for key in keys):
            continue
        if not any(other != value and (same_value(other, value) or shows(other, value)) for other in counts):
            yield from (Constraint(column, value), Constraint(column, value, negated=True))


def bounds(column: str, values: Sequence[str]) -> Iterator[Constraint]:
    """Above and below each value, if all are numbers in one unit."""
    numbers = [as_number(value) for value in values]
    if all(numbers) and len({number.unit for number in numbers if number}) == 1:
        for value in dict.fromkeys(values):
            yield from (Constraint(column, value, bound="above"), Constraint(column, value, bound="below"))
