"""From logits to tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rowcall.configs.model import Sampling


def sample(logits: Tensor, sampling: Sampling, uniforms: Sequence[float]) -> tuple[list[int], list[float]]:
    """A token for each row, and its log-prob after temperature and truncation, like vLLM's `processed_logprobs`.

    Each row spends its own uniform draw, so a seeded request does not depend on what it is batched with.
    """
    logits = logits.float()
    if sampling.temperature == 0:
        best = logits.log_softmax(-1).max(-1)
        return best.indices.tolist(), best.values.tolist()
    logits, candidates = logits / sampling.temperature, None
    if sampling.top_k or sampling.top_p < 1:
        vocabulary = logits.shape[-1]
        logits, candidates = logits.topk(min(sampling.top_k or vocabulary, vocabulary))
        probs = logits.softmax(-1)
        logits = logits.masked_fill(probs.cumsum(-1) - probs >= sampling.top_p, -torch.inf)
    probs = logits.softmax(-1)
    cumulative = probs.cumsum(-1)
    # 1 - u lies in (0, 1], so the search never lands on a token of probability 0.
    targets = cumulative.new_tensor([[1 - uniform] for uniform in uniforms]) * cumulative[:, -1:]
    chosen = torch.searchsorted(cumulative, targets)
    tokens = chosen if candidates is None else candidates.gather(1, chosen)
    return tokens[:, 0].tolist(), probs.gather(1, chosen)[:, 0].log().tolist()
