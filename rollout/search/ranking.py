"""The best BM25 matches of some words, without scoring every page that has a common one.

tantivy's Python binding scores all matches, so this prunes as MaxScore does. The result is that of the full search.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from math import log
from typing import NamedTuple

from tantivy import DocAddress, Occur, Query, Schema, Searcher

BOOSTS = {"title": 2.0, "text": 1.0}
FIRST_LOOK = 50
"""About how many matches of the rarest terms are scored first, to learn what a hit has to beat."""
_OTHER_FIELD = 0.1
_MOST_FOR_FREQUENCY = 2.2  # BM25's k1 + 1
_ROUNDING = 1e-4  # scores are sums in float32

Match = tuple[float, DocAddress]


class _Term(NamedTuple):
    pages: int
    field: str
    word: str


class Ranking:
    def __init__(self, searcher: Searcher, schema: Schema) -> None:
        self._searcher, self._schema = searcher, schema
        self._ceiling = lru_cache(maxsize=2**16)(self._best_score)

    def best(self, words: Sequence[str], limit: int) -> list[Match]:
        counted = (_Term(self._searcher.doc_freq(field, word), field, word) for word in words for field in BOOSTS)
        terms = [term for term in counted if term.pages]
        rarest = sorted(terms)
        tried = 1 + sum(pages < FIRST_LOOK for pages in accumulate(term.pages for term in rarest))
        matches = self._search(self._query(terms, rarest[:tried]), limit)
        to_beat = matches[-1][0] if len(matches) == limit else 0
        needed = len(rarest) - self._too_weak(reversed(rarest[tried:]), to_beat)
        return matches if needed <= tried else self._search(self._query(terms, rarest[:needed]), limit)

    def _too_weak(self, terms: Iterable[_Term], to_beat: float) -> int:
        """How many of the first terms a page could have, each at its best, and still fall short."""
        by_word: dict[str, list[float]] = {}
        count = 0
        for term in terms:
            by_word.setdefault(term.word, []).append(self._ceiling(term))
            most = sum(max(own) + _OTHER_FIELD * (sum(own) - max(own)) for own in by_word.values())
            if most * (1 + _ROUNDING) >= to_beat:
                break
            count += 1
        return count

    def _best_score(self, term: _Term) -> float:
        """BM25's own limit is close enough for text. Titles seldom repeat a word, and are few enough to look at."""
        if term.field == "title":
            return self._search(self._scoring(term), 1)[0][0]
        rarity = log(1 + (self._searcher.num_docs - term.pages + 0.5) / (term.pages + 0.5))
        return BOOSTS[term.field] * _MOST_FOR_FREQUENCY * rarity

    def _query(self, terms: Sequence[_Term], leading: Collection[_Term]) -> Query:
        """It finds only pages with a leading term, and scores them on all.

        A word counts mostly once. Summing its fields would let a page that repeats one word beat a page with all.
        """
        has_leading = _any(Query.const_score_query(self._scoring(term), 0) for term in leading)
        by_word: dict[str, list[Query]] = {}
        for term in terms:
            query = self._scoring(term)  # each is narrowed by itself, because a union cannot skip pages
            by_word.setdefault(term.word, []).append(query if term in leading else has_leading.and_must_match(query))
        return _any(Query.disjunction_max_query(fields, _OTHER_FIELD) for fields in by_word.values())

    def _scoring(self, term: _Term) -> Query:
        """Built as a term, so that nothing in a query is read as query syntax."""
        return Query.boost_query(Query.term_query(self._schema, term.field, term.word, "freq"), BOOSTS[term.field])

    def _search(self, query: Query, limit: int) -> list[Match]:
        return self._searcher.search(query, limit, count=False).hits


def _any(queries: Iterable[Query]) -> Query:
    return Query.boolean_query([(Occur.Should, query) for query in queries])
