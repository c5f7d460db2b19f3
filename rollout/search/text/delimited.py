"""The text of a CSV or TSV file."""

import csv
import io

from rowcall.rollout.search.text.errors import UnreadableError
from rowcall.rollout.search.text.grid import escaped, row_line


def delimited_text(text: str) -> str:
    """A line for each record, like any other table's. The delimiter is the one that the header has most of."""
    header = text.lstrip().partition("\n")[0]
    records = csv.reader(io.StringIO(text, newline=""), delimiter=max("\t,;", key=header.count))
    try:
        return "\n".join(row_line([escaped(cell) for cell in record]) for record in records)
    except csv.Error as error:
        raise UnreadableError(f"it is not a sound table ({error})") from None
