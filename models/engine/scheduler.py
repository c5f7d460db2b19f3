"""Continuous batching: requests join and leave the running batch between forward passes."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from queue import SimpleQueue

import torch
from torch import Tensor

from rowcall.models.engine.cache import BLOCK
from rowcall.models.engine.drafts import Drafts
from rowcall.models.engine.forward import Forward, Span
from rowcall.models.engine.request import Request
from rowcall.models.engine.sampler import among, likeliest, sample

PREFILL_TOKENS = 1024
GUESSES_PER_PASS = 256
"""They pay only while a pass is too small to keep the hardware busy."""


class Scheduler:
    def __init__(self, forward: Forward) -> None:
        self.inbox: SimpleQueue[Request] = SimpleQueue()
        self.lora = forward.lora
        self._forward = forward
        self._cache = forward.cache
        self._drafts = Drafts()
        self._waiting: list[Request] = []
        self._running: list[Request] = []

    @torch.inference_mode()
    def run_forever(self) -> None:
        while True:
            while not self.inbox.empty() or not (self._waiting or self._running):
                self._waiting.append(self.inbox.get())
            decodes = list(map(self._decode, self._running))
            prefills = self._admit()
            guesses = [span.ids[1:] for span in decodes] + [()] * len(prefills)
            self._sample(self._forward.next_logits(decodes, prefills), guesses)
            for slot, request in enumerate(self._running[len(decodes) :], start=len(decodes)):
                self._cache.keep(slot, request.computed_blocks())
            self._part_twins()
            self._retire()

    def _decode(self, request: Request) -> Span:
        room = min(GUESSES_PER_PASS // len(self._running), request.max_length - len(request.ids) - 1)
        guesses = self._drafts.guess(request.text(), room) if room else []
        return Span([request.ids[-1], *guesses], len(request.ids) - 1, request.adapter)

    def _admit(self) -> list[Span]:
        prefills: list[Span] = []
        being_computed: set[int] = set()
        longest = max((request.max_length for request in self._running), default=0)
        for request in list(self._waiting):
            admitted = self._running[len(self._running) - len(prefills) :]
            if twin := next(filter(request.is_twin_of, admitted), None):
                self._waiting.remove(request)
                twin.twins.append(request)
                request.cached_tokens = request.cached_tokens if request.logprobs else len(request.ids) - 1
                continue
            if sum(len(span.ids) for span in prefills) >= PREFILL_TOKENS:
                continue
            keys = request.computed_blocks()
            known = self._cache.known_blocks(keys)
            if known < len(keys) and keys[known] in being_computed:
                continue  # a sibling is computing this prefix, so it is free after this pass
            slot, longest = len(self._running), max(longest, request.max_length)
            if not self._cache.make_room(slot + 1, longest):
                break
            being_computed.update(keys[known:])
            request.cached_tokens = request.cached_tokens if request.logprobs else known * BLOCK
            self._cache.restore(slot, keys[:known])
            self._waiting.remove(request)
            self._running.append(request)
            prefills.append(Span(request.ids[known * BLOCK :], known * BLOCK, request.adapter))
        return prefills

    def _sample(self, logits: Tensor, guesses: Sequence[Sequence[int]]) -> None:
        by_sampling = defaultdict(list)
        for request, own, rows in zip(self._running, guesses, logits.split([len(g) + 1 for g in guesses]), strict=True):
            by_sampling[request.sampling].append((request, own, among(rows, request.allowed)))
        for sampling, entries in by_sampling.items():
            draws = [
                draw
                for request, _, rows in entries
                for draw in zip(*(own.draws(len(rows)) for own in (request, *request.twins)), strict=True)
            ]
            sampled = iter(sample(torch.cat([rows for *_, rows in entries]), sampling, draws))
            for request, guessed, rows in entries:
                by_request = zip(*islice(sampled, len(rows)), strict=True)
                for taker, tokens in zip((request, *request.twins), by_request, strict=False):
                    taker.take(guessed, tokens)
                    if taker.alternatives:
                        taken = rows[: len(taker.logprobs) - len(taker.top_logprobs)]
                        taker.top_logprobs += likeliest(taken, sampling, taker.alternatives)

    def _part_twins(self) -> None:
        """One that has gone its own way queues again, and finds its prefix in the cache."""
        for slot, request in enumerate(self._running):
            for twin in [twin for twin in request.twins if request.is_over or twin.is_over or twin.ids != request.ids]:
                request.twins.remove(twin)
                self._cache.keep(slot, twin.computed_blocks())
                if twin.is_over:
                    twin.finish()
                else:
                    self._waiting.insert(0, twin)

    def _retire(self) -> None:
        for slot, request in reversed(list(enumerate(self._running))):
            if not request.is_over:
                continue
            self._cache.keep(slot, request.computed_blocks())
            self._drafts.remember(request.ids, len(request.logprobs))
            last = self._running.pop()
            if last is not request:
                self._cache.move(len(self._running), slot, len(last.ids) - 1)
                self._running[slot] = last
            request.finish()
