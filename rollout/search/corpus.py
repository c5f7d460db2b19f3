"""Offline search: BM25 over a tantivy index."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import tantivy
from tantivy import Occur, Query

from rowcall.configs.errors import InputError
from rowcall.rollout.search.analysis import ANALYZER, segmented

MAX_QUERY_TERMS = 64
LARGE_PAGES = 100_000
_BOOSTS = {"title": 2.0, "text": 1.0}
_OTHER_FIELD = 0.1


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


def joined(passages: Sequence[Page]) -> Page | None:
    """Passages that share an address are a single page."""
    return Page(passages[0].title, "\n".join(own.text for own in passages), passages[0].url) if passages else None


def terms(text: str) -> list[str]:
    return ANALYZER.analyze(segmented(text))


def build_index(pages: Iterable[Page], folder: Path | None = None) -> tantivy.Index:
    """Without a folder, it is kept in memory."""
    schema = tantivy.SchemaBuilder()
    schema.add_text_field("address", stored=True, tokenizer_name="raw", index_option="basic")
    for field in _BOOSTS:
        schema.add_text_field(field, tokenizer_name="rowcall", index_option="freq")
    schema.add_bytes_field("written", stored=True, indexed=False)
    index = tantivy.Index(schema.build(), path=str(folder) if folder else None)
    index.register_tokenizer("rowcall", ANALYZER)
    writer = index.writer(num_threads=1)  # one thread keeps the pages in order, and so breaks ties the same way
    for page in pages:
        document = tantivy.Document(address=page.address, title=segmented(page.title), text=segmented(page.text))
        document.add_bytes("written", page.title.encode())
        document.add_bytes("written", page.text.encode())
        writer.add_document(document)
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    return index


class Corpus:
    def __init__(self, index: Path | tantivy.Index) -> None:
        opened = tantivy.Index.open(str(index)) if isinstance(index, Path) else index
        self._schema, self._searcher = opened.schema, opened.searcher()
        if isinstance(index, Path) and not self._searcher.num_docs:
            raise InputError(f"the corpus of {index.parents[1]} has no pages")

    def __len__(self) -> int:
        return self._searcher.num_docs

    @property
    def is_large(self) -> bool:
        return len(self) > LARGE_PAGES

    def search(self, query: str, limit: int) -> list[Hit]:
        words = list(dict.fromkeys(terms(query)))[:MAX_QUERY_TERMS]
        return self._hits(Query.boolean_query([(Occur.Should, self._word(word)) for word in words]), limit)

    def visit(self, address: str) -> Page | None:
        address = _tidy(address)
        query = Query.term_query(self._schema, "address", address, "basic")
        return joined([page for page, _ in self._hits(query, self._searcher.doc_freq("address", address) or 1)])

    def _word(self, word: str) -> Query:
        """A word counts mostly once. Summing its fields would let a page that repeats one word beat a page with all.

        It is built as a term, so that nothing in a query is read as query syntax.
        """
        fields = [
            Query.boost_query(Query.term_query(self._schema, field, word, "freq"), boost)
            for field, boost in _BOOSTS.items()
        ]
        return Query.disjunction_max_query(fields, _OTHER_FIELD)

    def _hits(self, query: Query, limit: int) -> list[Hit]:
        found = ((self._searcher.doc(at), score) for score, at in self._searcher.search(query, limit, count=False).hits)
        return [Hit(_page(document), score) for document, score in found]


def _page(document: tantivy.Document) -> Page:
    title, text = document["written"]
    return Page(title.decode(), text.decode(), document["address"][0])
