"""The GRPO loss of each sampled token. The trainer adds these up, and divides by the size of the step."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rowcall.configs.code import is_code, load_code
from rowcall.configs.errors import InputError
from rowcall.configs.training import GrpoConfig

TRUSTED_RATIOS = (0.5, 5.0)
"""Outside these, the engine and the trainer disagree too much about a token to learn from it."""


@dataclass(frozen=True, slots=True)
class Tokens:
    """The sampled tokens of some conversations, end to end. Each tensor has one entry for each token."""

    logprobs: Tensor
    """Under the policy being trained. Only these carry a gradient."""
    sampled_logprobs: Tensor
    """Under the policy that sampled them."""
    advantages: Tensor
    conversation: Tensor
    """The number of the conversation that the token is in."""

    @property
    def log_ratio(self) -> Tensor:
        return self.logprobs - self.sampled_logprobs


Loss = Callable[[Tokens, GrpoConfig], Tensor]


def ppo(tokens: Tokens, grpo: GrpoConfig) -> Tensor:
    """-min(r·A, clip(r)·A), with each token's own importance ratio r."""
    return _clipped(tokens.log_ratio, tokens.advantages, grpo)


def gspo(tokens: Tokens, grpo: GrpoConfig) -> Tensor:
    """The same, with one ratio for a whole conversation: the geometric mean of its tokens'."""
    lengths = tokens.conversation.bincount()
    sums = tokens.logprobs.new_zeros(len(lengths)).index_add(0, tokens.conversation, tokens.log_ratio)
    return _clipped((sums / lengths.clamp(min=1))[tokens.conversation], tokens.advantages, grpo)


def kl_divergence(logprobs: Tensor, start_logprobs: Tensor) -> Tensor:
    """The k3 estimate of KL(policy ‖ start), which is never negative."""
    log_ratio = (start_logprobs - logprobs).clamp(max=10)
    return log_ratio.exp() - log_ratio - 1


def policy_loss(tokens: Tokens, grpo: GrpoConfig) -> Tensor:
    shipped: dict[str, Loss] = {"ppo": ppo, "gspo": gspo}
    losses = (load_code(grpo.loss) if is_code(grpo.loss) else shipped[grpo.loss])(tokens, grpo)
    if not (isinstance(losses, Tensor) and losses.shape == tokens.logprobs.shape and losses.requires_grad):
        raise InputError("grpo.loss must give a tensor with one loss for each token, computed from tokens.logprobs")
    return losses


def is_trusted(log_ratio: Tensor) -> Tensor:
    ratio = log_ratio.detach().exp()
    return (TRUSTED_RATIOS[0] <= ratio) & (ratio <= TRUSTED_RATIOS[1])


def _clipped(log_ratio: Tensor, advantages: Tensor, grpo: GrpoConfig) -> Tensor:
    trusted = is_trusted(log_ratio)
    ratio = log_ratio.where(trusted, 0).exp()
    clipped = ratio.clamp(1 - grpo.clip_low, 1 + grpo.clip_high)
    return -torch.minimum(ratio * advantages, clipped * advantages) * trusted
