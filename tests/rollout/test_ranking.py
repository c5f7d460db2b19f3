"""Search against BM25 worked out by hand for every page."""

from collections import Counter
from math import log

import numpy as np
import pytest

from rowcall.rollout.search.corpus import Corpus, Page, build_index

RNG, WORDS = np.random.default_rng(0), [f"w{number}" for number in range(300)]
ZIPF = 1 / np.arange(1, len(WORDS) + 1)


def words(count):
    return " ".join(RNG.choice(WORDS, count, p=ZIPF / ZIPF.sum()))


# tantivy stores lengths of up to 40 words exactly.
PAGES = [Page(words(RNG.integers(1, 4)), words(RNG.integers(5, 40)), str(number)) for number in range(3000)]
QUERIES = [words(length) for length in (1, 2, 3, 5, 12) for _ in range(12)]


def bm25(field):
    counts = [Counter(getattr(page, field).split()) for page in PAGES]
    lengths = np.array([own.total() for own in counts])
    scores = {}
    for word in WORDS:
        frequencies = np.array([own[word] for own in counts])
        pages = np.count_nonzero(frequencies)
        idf = log(1 + (len(PAGES) - pages + 0.5) / (pages + 0.5))
        scores[word] = idf * 2.2 * frequencies / (frequencies + 1.2 * (0.25 + 0.75 * lengths / lengths.mean()))
    return scores


@pytest.mark.parametrize("limit", [1, 5, 40])
def test_search_finds_the_best_of_all_pages(limit):
    corpus, titles, texts = Corpus(build_index(PAGES)), bm25("title"), bm25("text")
    for query in QUERIES:
        by_field = np.array([[2 * titles[word], texts[word]] for word in set(query.split())])
        scores = (by_field.max(axis=1) + 0.1 * by_field.min(axis=1)).sum(axis=0)
        hits, best = corpus.search(query, limit), np.sort(scores[scores > 0])[::-1][:limit]
        assert [score for _, score in hits] == pytest.approx(best, rel=1e-5)
        assert scores[[int(page.url) for page, _ in hits]] == pytest.approx(best, rel=1e-5)
