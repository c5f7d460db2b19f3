"""What can be kept of a call that broke off in the middle of its rows."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from rowcall.models.calls import Call, read_call
from rowcall.rollout.agents.tools import AddRows, WriteCells
from rowcall.rollout.search.snippets import clip

_TOOL = re.compile(rf"\b(?:{AddRows.name()}|{WriteCells.name()})\b")
_ROWS = re.compile(r"""\brows(?:":|>)\s*\[""")  # as a JSON field or as an XML parameter
_COMMA = re.compile(r"\s*,?\s*")
_QUOTED_CHARS = 60


@dataclass(frozen=True, slots=True)
class Kept:
    call: Call
    last: str
    """The start of its last row, for the agent to go on from."""


def whole_rows(broken: Call) -> Kept | None:
    text, opening = broken.arguments, _ROWS.search(broken.arguments)
    if not (opening and (tool := _TOOL.search(broken.name or text[: opening.start()]))):
        return None
    rows, at, decoder = list[str](), opening.end(), json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        # A bare number is never taken, since it may have lost its last digits.
        while (comma := _COMMA.match(text, at)) and text.startswith(("[", "{", '"'), comma.end()):
            _, at = decoder.raw_decode(text, comma.end())
            rows.append(text[comma.end() : at])
    call = read_call(tool[0], f'{{"rows": [{", ".join(rows)}]}}')
    return Kept(call, clip(rows[-1], _QUOTED_CHARS)) if rows else None
