"""The text of a CSV or TSV file."""

import csv
import io

from rowcall.rollout.search.text.errors import UnreadableError
from rowcall.rollout.search.text.grid import Cell, escaped, table_lines

_SAMPLE_CHARS = 4000


def delimited_text(text: str) -> str:
    """A line for each record, like any other table's. The delimiter is the one that most of the first lines have."""
    opening = text[:_SAMPLE_CHARS].splitlines()
    delimiter = max("\t;,", key=lambda own: sum(own in line for line in opening))
    try:
        records = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    except csv.Error as error:
        raise UnreadableError(f"it is not a sound table ({error})") from None
    # A spreadsheet pads a title with empty cells.
    rows = [[Cell(escaped(" ".join(own.split()))) for own in (row if any(row[1:]) else row[:1])] for row in records]
    return "\n".join(filter(None, table_lines(rows)))
