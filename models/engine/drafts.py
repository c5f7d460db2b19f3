"""Guessing a reply's next tokens from text that it seems to be repeating.

Agents mostly copy names from their prompts and the syntax of calls from each other. One pass checks a whole guess, and
keeps what would have been sampled anyway, so guesses change only the time.
"""

from collections.abc import Sequence

GUESSED, REMEMBERED = 5, 4096
_MATCHES = (8, 4, 2)


class Drafts:
    def __init__(self) -> None:
        self._replies = ""

    def remember(self, ids: Sequence[int], sampled: int) -> None:
        """A finished reply, with the end of its prompt."""
        reply = as_text(ids[-sampled - max(_MATCHES) :])
        self._replies = (self._replies + reply)[-REMEMBERED:]

    def guess(self, conversation: str, room: int) -> list[int]:
        for matched in _MATCHES:
            ending = conversation[-matched:]
            for source in (self._replies, conversation):
                if (start := source.rfind(ending, 0, -1)) >= 0:
                    after = start + len(ending)
                    return list(map(ord, source[after : after + min(GUESSED, room)]))
        return []


def as_text(ids: Sequence[int]) -> str:
    """One character for each id, since `str` has a fast search."""
    return "".join(map(chr, ids))
