"""Continuous batching: requests join and leave the running batch between forward passes."""

from collections import defaultdict
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from random import Random

import torch
from torch import Tensor

from rowcall.configs.schema import Sampling
from rowcall.models.engine.cache import BLOCK, block_keys
from rowcall.models.engine.forward import Forward, Span
from rowcall.models.engine.lora import Adapter
from rowcall.models.engine.sampler import sample

PREFILL_TOKENS = 1024


@dataclass(eq=False)
class Request:
    ids: list[int]
    """The prompt, and then what has been sampled."""
    adapter: Adapter
    sampling: Sampling
    max_length: int
    stop_ids: frozenset[int]
    rng: Random
    logprobs: list[float] = field(default_factory=list)
    cached_tokens: int = 0
    done: Future[None] = field(default_factory=Future)

    def computed_blocks(self) -> list[int]:
        """Keys of the blocks before the last id, which still has to be run to give the next logits."""
        return block_keys(self.adapter.namespace, self.ids[:-1])


class Scheduler:
    def __init__(self, forward: Forward) -> None:
        self.inbox: SimpleQueue[Request] = SimpleQueue()
        self._forward = forward
        self._cache = forward.cache
        self._waiting: list[Request] = []
        self._running: list[Request] = []

    @torch.inference_mode()
    def run_forever(self) -> None:
        while True:
            while not self.inbox.empty() or not (self._waiting or self._running):
                self._waiting.append(self.inbox.get())
            decodes = [Span(request.ids[-1:], len(request.ids) - 1, request.adapter) for request in self._running]
            prefills = self._admit()
            self._sample(self._forward.next_logits(decodes, prefills))
            for slot, request in enumerate(self._running[len(decodes) :], start=len(decodes)):
                self._cache.keep(slot, request.computed_blocks())
            self._retire()

    def _admit(self) -> list[Span]:
        prefills: list[Span] = []
        being_computed: set[int] = set()
        longest = max((request.max_length for request in self._running), default=0)
        for request in list(self._waiting):
            if sum(len(span.ids) for span in prefills) >= PREFILL_TOKENS:
                break
            keys = request.computed_blocks()
            known = self._cache.known_blocks(keys)
            if known < len(keys) and keys[known] in being_computed:
                continue  # a sibling is computing this prefix, so it is free after this pass
            slot, longest = len(self._running), max(longest, request.max_length)
            if not self._cache.make_room(slot + 1, longest):
                break
            being_computed.update(keys[known:])
            request.cached_tokens = known * BLOCK
            self._cache.restore(slot, keys[:known])
            self._waiting.remove(request)
            self._running.append(request)
            prefills.append(Span(request.ids[request.cached_tokens :], request.cached_tokens, request.adapter))
        return prefills

    def _sample(self, logits: Tensor) -> None:
        slots_by_sampling = defaultdict(list)
        for slot, request in enumerate(self._running):
            slots_by_sampling[request.sampling].append(slot)
        for sampling, slots in slots_by_sampling.items():
            requests = [self._running[slot] for slot in slots]
            tokens, logprobs = sample(logits[slots], sampling, [request.rng.random() for request in requests])
            for request, token, logprob in zip(requests, tokens, logprobs, strict=True):
                request.ids.append(token)
                request.logprobs.append(logprob)

    def _retire(self) -> None:
        for slot, request in reversed(list(enumerate(self._running))):
            ended = request.ids[-1] in request.stop_ids or len(request.ids) >= request.max_length
            if not (ended or request.done.cancelled()):
                continue
            self._cache.keep(slot, request.computed_blocks())
            last = self._running.pop()
            if last is not request:
                self._cache.move(len(self._running), slot, len(last.ids) - 1)
                self._running[slot] = last
            with suppress(InvalidStateError):  # the client hung up
                request.done.set_result(None)
