"""The part of a page, or of a long list, that an agent is shown."""

import re
from collections.abc import Sequence

from rowcall.rollout.search.corpus import Page, terms

CUT = " …"
_LEAST_FRAGMENT = 12
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+|(?<=[ก-๎]) +(?=[ก-๎])")  # in Thai, a space


def snippet(page: Page, query: str, chars: int) -> str:
    """The sentences that best match the query, in the page's order. Without a match, its opening."""
    if len(page.text) <= chars:
        return "\n".join(line for line in page.text.splitlines() if line.strip())
    # Words of the title chose the page, and say nothing about where on it to look.
    wanted = set(terms(query)) - set(terms(page.title))
    sentences = [sentence for sentence in _SENTENCE_END.split(page.text) if sentence.strip()]
    best_first = range(len(sentences))
    ranking = (
        sorted(best_first, key=lambda at: -len(wanted.intersection(terms(sentences[at])))) if wanted else best_first
    )
    chosen, room = dict[int, str](), chars
    for at in ranking:
        if room <= 0 or (chosen and room < min(_LEAST_FRAGMENT, len(sentences[at]))):
            break
        chosen[at] = clip(sentences[at], room)
        room -= len(sentences[at]) + 1
    return " ".join(chosen[at] for at in sorted(chosen)).removesuffix(CUT) + CUT


def clip(text: str, chars: int) -> str:
    """At most `chars` characters, not ending inside a word or number, and then a mark if anything was cut."""
    if len(text) <= chars:
        return text
    head = text[: chars + 1]
    return (head.rpartition(" ")[0] if " " in head[-30:] else head[:-1]) + CUT


def page_of(lines: Sequence[str], start: int, chars: int, unit: str) -> str:
    """The lines from number `start` on, for as long as there is room."""
    shown = []
    for number, line in enumerate(lines[start - 1 :], start=start):
        if chars <= 0:
            shown.append(f"(continues at {unit} {number} of {len(lines)})")
            break
        shown.append(line)
        chars -= len(line)
    return "\n".join(shown)
