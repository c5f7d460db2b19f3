"""From logits to tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rowcall.configs.model import Sampling


def sample(logits: Tensor, sampling: Sampling, uniforms: Sequence[Sequence[float]]) -> list[list[tuple[int, float]]]:
    """A token for each of a row's uniform draws, and its log-prob after temperature and truncation.

    A request brings its own draws, so a seeded one does not depend on what it is batched with.
    """
    logits = logits.float()
    if sampling.temperature == 0:
        best = logits.log_softmax(-1).max(-1)
        pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        return [[pair] * len(own) for pair, own in zip(pairs, uniforms, strict=True)]
    logits, candidates = _processed(logits, sampling)
    probs = logits.softmax(-1)
    cumulative = probs.cumsum(-1)
    # 1 - u lies in (0, 1], so the search never lands on a token of probability 0.
    width = max(map(len, uniforms))
    padded = [[1 - uniform for uniform in own] + [1] * (width - len(own)) for own in uniforms]
    targets = cumulative.new_tensor(padded) * cumulative[:, -1:]
    chosen = torch.searchsorted(cumulative, targets)
    tokens = chosen if candidates is None else candidates.gather(1, chosen)
    rows = zip(tokens.tolist(), probs.gather(1, chosen).log().tolist(), strict=True)
    return [list(zip(*row, strict=True)) for row in rows]


def among(logits: Tensor, allowed: list[int] | None) -> Tensor:
    """Without the tokens that are not allowed, if any are named."""
    if not allowed:
        return logits
    masked = torch.full_like(logits, -torch.inf)
    masked[:, allowed] = logits[:, allowed]
    return masked


def likeliest(logits: Tensor, sampling: Sampling, count: int) -> list[dict[int, float]]:
    logits, candidates = _processed(logits.float(), sampling) if sampling.temperature else (logits.float(), None)
    best = logits.log_softmax(-1).topk(min(count, logits.shape[-1]))
    tokens = best.indices if candidates is None else candidates.gather(1, best.indices)
    rows = zip(tokens.tolist(), best.values.tolist(), strict=True)
    return [{token: value for token, value in zip(*row, strict=True) if value > -torch.inf} for row in rows]


def _processed(logits: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor | None]:
    """The logits to sample from, and their tokens if the vocabulary was cut."""
    logits, vocabulary = logits / sampling.temperature, logits.shape[-1]
    if not sampling.top_k and sampling.top_p == 1:
        return logits, None
    logits, candidates = logits.topk(min(sampling.top_k or vocabulary, vocabulary))
    probs = logits.softmax(-1)
    return logits.masked_fill(probs.cumsum(-1) - probs >= sampling.top_p, -torch.inf), candidates
