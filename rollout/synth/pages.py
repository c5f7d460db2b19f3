"""The pages that say which rows a large task is about. Every value on them is the source table's."""

from collections.abc import Iterator, Sequence
from itertools import count, pairwise, product
from random import Random

from rowcall.rollout.search.corpus import Corpus, Page
from rowcall.rollout.search.text.grid import row_line
from rowcall.rollout.synth.wording import Wording

_LETTERS = "BCFGHJKLMNPQRTVWXZ"  # these spell no word, and the stemmer leaves them alone


class Titles:
    """Gives out titles that no page has."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus, self._taken = corpus, set[str]()
        self._codes = ("".join(code) for length in count(3) for code in product(_LETTERS, repeat=length))

    def new(self, key: str, say: Wording) -> str:
        titles = (say("title", key=key, code=code) for code in self._codes)
        return next(title for title in titles if self.claim(title, say))

    def claim(self, title: str, say: Wording) -> bool:
        in_use = any(map(self._corpus.visit, (title, say("page title", title=title, number=1))))
        free = not in_use and title not in self._taken
        self._taken.add(title)
        return free


def list_pages(
    title: str, rows: Sequence[Sequence[str]], header: Sequence[str], pages: int, say: Wording
) -> list[Page]:
    """Without a header, the rows are bare names."""
    top, lines = [row_line(header)] * bool(header), [row_line(row) for row in rows]
    if pages == 1:
        return [Page(title, "\n".join([*top, *lines]))]
    ends = pairwise(len(lines) * number // pages for number in range(pages + 1))
    return [
        Page(
            say("page title", title=title, number=number),
            "\n".join([say("page note", number=number, count=pages), *top, *lines[start:end]]),
        )
        for number, (start, end) in enumerate(ends, start=1)
    ]


def distractors(title: str, members: Sequence[str], others: Sequence[str], say: Wording, rng: Random) -> Iterator[Page]:
    """Pages that a search for the list also finds, and that say that they are not it."""
    draft = [*rng.sample(members, len(members) * 2 // 3), *others]
    rng.shuffle(draft)
    for kind, names in (("withdrawn", others), ("draft", draft)):
        yield Page(say(f"{kind} title", title=title), "\n".join([say(f"{kind} note"), *names]))
