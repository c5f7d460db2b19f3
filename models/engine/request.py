"""One completion, from its prompt to its last token."""

from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from rowcall.configs.model import Sampling
from rowcall.models.engine.cache import block_keys
from rowcall.models.engine.drafts import as_text
from rowcall.models.engine.lora import Adapter


@dataclass(eq=False)
class Request:
    ids: list[int]
    """The prompt, and then what has been sampled."""
    adapter: Adapter
    sampling: Sampling
    max_length: int
    stop_ids: frozenset[int]
    rng: Random
    alternatives: int = 0
    """How many of the likeliest tokens to report at each place."""
    allowed: list[int] | None = None
    """The only tokens that it may sample."""
    top_logprobs: list[dict[int, float]] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    cached_tokens: int = 0
    done: Future[None] = field(default_factory=Future)
    twins: list["Request"] = field(default_factory=list)
    """Requests that have had the same ids so far. They share this one's slot until they sample something else."""
    _draws: list[float] = field(default_factory=list)
    _text: str = ""

    def is_twin_of(self, other: "Request") -> bool:
        same = (self.adapter, self.sampling, self.allowed) == (other.adapter, other.sampling, other.allowed)
        return same and self.ids == other.ids

    def text(self) -> str:
        self._text += as_text(self.ids[len(self._text) :])
        return self._text

    @property
    def ended(self) -> bool:
        return bool(self.logprobs) and (self.ids[-1] in self.stop_ids or len(self.ids) >= self.max_length)

    @property
    def is_over(self) -> bool:
        return self.ended or self.done.cancelled()

    def draws(self, count: int) -> list[float]:
        """For its next tokens. Each place in the reply keeps its draw, however often it is guessed at."""
        sampled = len(self.logprobs)
        self._draws += (self.rng.random() for _ in range(sampled + count - len(self._draws)))
        return self._draws[sampled : sampled + count]

    def take(self, guesses: Sequence[int], sampled: Sequence[tuple[int, float]]) -> None:
        """Tokens that were sampled after a wrong guess are void."""
        for guess, (token, logprob) in zip([*guesses, None], sampled, strict=True):
            self.ids.append(token)
            self.logprobs.append(logprob)
            if token != guess or self.ended:
                return

    def finish(self) -> None:
        with suppress(InvalidStateError):  # the client hung up
            self.done.set_result(None)

    def computed_blocks(self) -> list[int]:
        """Keys of the blocks before the last id, which still has to be run to give the next logits."""
        return block_keys(self.adapter.namespace, self.ids[:-1])
