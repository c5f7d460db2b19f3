import asyncio

from rowcall.configs.agents import AgentsConfig
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.agents.tools import Search
from rowcall.rollout.data import dataset
from rowcall.rollout.search import corpus
from rowcall.rollout.search.corpus import Corpus, Page, build_index
from rowcall.rollout.store.jsonl import write_jsonl


def test_common_words_still_rank_the_pages_that_rare_ones_find(monkeypatch):
    pages = [
        Page(f"Page {n}", f"the town {'river ' * (n % 3)}{'Oslo ' * (n < 4)}{'fjord' * (n == 9)}") for n in range(30)
    ]
    index, queries = Corpus(build_index(pages)), ["the Oslo river", "fjord town", "the river", "absent river", ""]
    whole = [[round(hit.score, 4) for hit in index.search(query, 3)] for query in queries]
    [(best, _)] = index.search("the Oslo river", 1)
    monkeypatch.setattr(corpus, "COMMON_WORD_PAGES", 5)
    assert [[round(hit.score, 4) for hit in index.search(query, 3)] for query in queries] == whole
    found = asyncio.run(RetrievalTools(index, AgentsConfig(hits=1)).use(Search(query="the Oslo river")))
    assert index.is_large and found.pages == (best.title,)


def test_a_large_corpus_is_hashed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    hashed, fingerprint = [], dataset.fingerprint
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(dataset, "LARGE_BYTES", 1)
    monkeypatch.setattr(dataset, "fingerprint", lambda files: hashed.append(files) or fingerprint(files))
    write_jsonl(tmp_path / "corpus.jsonl", [Page("A", "one")])
    first = dataset.index_corpus(tmp_path)
    assert dataset.index_corpus(tmp_path) == first and len(hashed) == 1
    write_jsonl(tmp_path / "corpus.jsonl", [Page("A", "two")])
    assert dataset.index_corpus(tmp_path) != first
