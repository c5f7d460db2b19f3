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
    logits, candidates = logits / sampling.temperature, None
    if sampling.top_k or sampling.top_p < 1:
        vocabulary = logits.shape[-1]
        logits, candidates = logits.topk(min(sampling.top_k or vocabulary, vocabulary))
        probs = logits.softmax(-1)
        logits = logits.masked_fill(probs.cumsum(-1) - probs >= sampling.top_p, -torch.inf)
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
