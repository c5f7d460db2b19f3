"""Offline search: BM25 over a tantivy index."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import tantivy
from tantivy import Filter, Query

from rowcall.configs.errors import InputError
from rowcall.rollout.search.ranking import BOOSTS, Match, Ranking

MAX_QUERY_TERMS = 64

# Chinese has no spaces, so each Han character is a term.
_ANALYZER = (
    tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.regex(r"\p{Han}|[[\p{L}\p{M}\p{N}]--\p{Han}]+"))
    .filter(Filter.lowercase())
    .filter(Filter.ascii_fold())
    .filter(Filter.stemmer("english"))
    .build()
)


@dataclass(frozen=True, slots=True)
class Page:
    title: str
    text: str
    url: str = ""

    def __post_init__(self) -> None:
        if not self.address:
            raise ValueError("a page needs a title or a url")

    @property
    def address(self) -> str:
        """What `visit` takes, and what a cell records as its source."""
        return _tidy(self.url) or _tidy(self.title)


class Hit(NamedTuple):
    page: Page
    score: float


def _tidy(address: str) -> str:
    """A model cannot be expected to copy stray or non-breaking spaces."""
    return " ".join(address.split())


def terms(text: str) -> list[str]:
    return _ANALYZER.analyze(text)


def build_index(pages: Iterable[Page], folder: Path | None = None) -> tantivy.Index:
    """Without a folder, it is kept in memory."""
    schema = tantivy.SchemaBuilder()
    schema.add_text_field("address", stored=True, tokenizer_name="raw", index_option="basic")
    for field in BOOSTS:
        schema.add_text_field(field, stored=True, tokenizer_name="rowcall", index_option="freq")
    index = tantivy.Index(schema.build(), path=str(folder) if folder else None)
    index.register_tokenizer("rowcall", _ANALYZER)
    writer = index.writer(num_threads=1)  # one thread keeps the pages in order, and so breaks ties the same way
    for page in pages:
        writer.add_document(tantivy.Document(address=page.address, title=page.title, text=page.text))
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    return index


class Corpus:
    def __init__(self, index: Path | tantivy.Index) -> None:
        opened = tantivy.Index.open(str(index)) if isinstance(index, Path) else index
        self._schema, self._searcher = opened.schema, opened.searcher()
        self._ranking = Ranking(self._searcher, self._schema)
        if isinstance(index, Path) and not self._searcher.num_docs:
            raise InputError(f"the corpus of {index.parents[1]} has no pages")

    def __len__(self) -> int:
        return self._searcher.num_docs

    def search(self, query: str, limit: int) -> list[Hit]:
        words = list(dict.fromkeys(terms(query)))[:MAX_QUERY_TERMS]
        return self._hits(self._ranking.best(words, limit))

    def visit(self, address: str) -> Page | None:
        """The page at an address. Passages that share one are a single page."""
        address = _tidy(address)
        query = Query.term_query(self._schema, "address", address, "basic")
        found = self._searcher.search(query, self._searcher.doc_freq("address", address) or 1, count=False).hits
        parts = [page for page, _ in self._hits(found)]
        return Page(parts[0].title, "\n".join(part.text for part in parts), parts[0].url) if parts else None

    def _hits(self, matches: Iterable[Match]) -> list[Hit]:
        found = ((self._searcher.doc(at), score) for score, at in matches)
        return [Hit(Page(doc["title"][0], doc["text"][0], doc["address"][0]), score) for doc, score in found]
