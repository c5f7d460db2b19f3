"""Finding a skill by meaning: BM25 and embeddings, fused by rank, and then a reranker if there is one."""

from collections import defaultdict
from functools import cache, lru_cache
from threading import Lock
from typing import Any

from rowcall.configs.agents import SkillsConfig
from rowcall.models.pretrained import loading
from rowcall.rollout.search.corpus import Corpus, Page, build_index, terms

CANDIDATES = 10
LEAST_SIMILARITY, LEAST_RERANKED = 0.3, 0.001
_COMMON = frozenset(terms("a an and are as at be by for from how i in is it of on or that the to what when which with"))
_models = Lock()  # their tokenizers cannot be shared between threads


def best_match(need: str, texts: tuple[str, ...], config: SkillsConfig) -> int | None:
    """The place of the text that fits best, or None if none does."""
    words = [word for word in need.split() if not _COMMON.issuperset(terms(word))]
    lexical = [(int(page.url), score) for page, score in _index(texts).search(" ".join(words), CANDIDATES)]
    with _models:
        dense = _similar(need, texts, config.embedder) if config.embedder else []
        # A short query is mostly keywords, and a long one mostly meaning.
        lexical_weight = 1.4 if len(words) <= 2 else 1.0 if len(words) <= 5 else 0.7
        damping, fused = 15 if len(texts) < 50 else 60, defaultdict[int, float](float)
        for weight, ranking in ((lexical_weight, lexical), (2 - lexical_weight, dense)):
            for rank, (at, score) in enumerate(ranking, start=1):
                fused[at] += weight * (0.4 + 0.6 * score / ranking[0][1]) / (damping + rank)
        found = sorted(fused, key=lambda at: -fused[at])
        if not (found and config.reranker):
            return next(iter(found), None)
        import torch

        scores = _reranker(config.reranker).predict([(need, texts[at]) for at in found], activation_fn=torch.sigmoid)
    return found[scores.argmax()] if scores.max() >= LEAST_RERANKED else None


def _similar(need: str, texts: tuple[str, ...], model: str) -> list[tuple[int, float]]:
    scores = _embedded(texts, model) @ _embedder(model).encode(need, normalize_embeddings=True)
    return [(int(at), float(scores[at])) for at in (-scores).argsort()[:CANDIDATES] if scores[at] >= LEAST_SIMILARITY]


@lru_cache(maxsize=16)
def _index(texts: tuple[str, ...]) -> Corpus:
    return Corpus(build_index(Page("", text, str(at)) for at, text in enumerate(texts)))


@lru_cache(maxsize=16)
def _embedded(texts: tuple[str, ...], model: str) -> Any:
    return _embedder(model).encode(list(texts), normalize_embeddings=True)


@cache
def _embedder(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    with loading(name):
        return SentenceTransformer(name, device="cpu")


@cache
def _reranker(name: str) -> Any:
    from sentence_transformers import CrossEncoder

    with loading(name):
        return CrossEncoder(name, device="cpu")
