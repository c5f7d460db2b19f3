import asyncio
from threading import current_thread

from rowcall.configs.agents import AgentsConfig
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.agents.tools import Search
from rowcall.rollout.data import dataset
from rowcall.rollout.search import corpus
from rowcall.rollout.search.corpus import Corpus, Page, build_index
from rowcall.rollout.store.jsonl import write_jsonl


def test_a_large_corpus_is_searched_while_other_agents_go_on(monkeypatch):
    index, search, threads = Corpus(build_index([Page("A", "Oslo"), Page("B", "Bergen")])), Corpus.search, []
    monkeypatch.setattr(Corpus, "search", lambda *given: threads.append(current_thread()) or search(*given))
    for pages in (2, 1):
        monkeypatch.setattr(corpus, "LARGE_PAGES", pages)
        assert asyncio.run(RetrievalTools(index, AgentsConfig()).use(Search(query="Oslo"))).pages == ("A",)
    assert [thread is current_thread() for thread in threads] == [True, False]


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
