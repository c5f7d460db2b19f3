"""What a corpus says about each row of a table, as opposed to its other rows."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from rowcall.rewards.scorer.values.text import places_of, shows, spaced
from rowcall.rollout.search.corpus import Corpus, Page, terms
from rowcall.rollout.search.text.grid import without_links

PAGES_OF_A_ROW = 20
_SENTENCES = re.compile(r".*(?:[.!?] |[。；])")


class RowPassages:
    def __init__(self, corpus: Corpus, names: Iterable[str]) -> None:
        self._corpus, self._by_term = corpus, defaultdict(set)
        for name in names:
            self._by_term[max(terms(name), key=len, default="")].add(spaced(name))
        self._read = lru_cache(maxsize=256)(self._visit)

    def about(self, name: str, cells: Collection[str]) -> list[str]:
        """The passages about one row. Another row's name that is among its own `cells` is only a value here."""
        own, values, passages = spaced(name), set(map(spaced, cells)), list[str]()
        for address in dict.fromkeys(hit.page.address for hit in self._corpus.search(name, PAGES_OF_A_ROW)):
            page, named = self._read(address)
            if own in named:
                passages += (text for subject, text in _by_subject(page, {own} | (named - values)) if subject == own)
        return passages

    def _visit(self, address: str) -> tuple[Page, set[str]]:
        page = self._corpus.visit(address)
        assert page is not None
        page = replace(page, text=without_links(page.text))  # a number in an address is no value
        text = spaced(f"{page.title}\n{page.text}")
        likely = (name for term in {"", *terms(text)} for name in self._by_term.get(term, ()))
        return page, {name for name in likely if shows(text, name)}


def _by_subject(page: Page, names: Collection[str]) -> Iterator[tuple[str | None, str]]:
    """A row is the subject from each mention of it to the next of another.

    If the title names one row, or the page no other, each new line returns to that row, until a heading names another.
    """
    titled = {name for _, name in _mentions(spaced(page.title), names)} or names
    subject = owner = next(iter(titled)) if len(titled) == 1 else None
    header: list[str] = []
    for line in map(spaced, [page.title, *page.text.splitlines()]):
        cells = [cell.strip() for cell in line.split("|")]
        if len(cells) > 1 and (header or sum(cell in names for cell in cells) > 1):  # rows compared side by side
            header = header or cells
            yield from zip(header, cells, strict=False)
            continue
        header, start, end = [], 0, 0
        for at, name in _mentions(line, names):
            earlier = _SENTENCES.match(line, end, at)
            cut = earlier.end() if earlier else at if end else 0
            yield subject, line[start:cut]
            subject, start, end = name, cut, at + len(name)
        yield subject, line[start:]
        if line.strip("# :") in names:
            owner = owner and subject
        subject = owner or subject


def _mentions(text: str, names: Iterable[str]) -> Iterator[tuple[int, str]]:
    """In order. "Alder Pro" is no mention of "Alder"."""
    places, end = [(at, name) for name in names for at in places_of(name, text)], 0
    for at, name in sorted(places, key=lambda place: (place[0], -len(place[1]))):
        if at >= end:
            yield at, name
            end = at + len(name)
