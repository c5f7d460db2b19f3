"""Static batching on transformers' own cache, which is right for recurrent, convolution and sliding-window layers.

Requests run in waves, padded on the left. None joins a wave that has begun, and no prefix outlives it.
"""

from collections.abc import Sequence
from queue import SimpleQueue
from random import Random
from typing import Any

import torch
from torch import Tensor

from rowcall.configs.errors import InputError, first_line
from rowcall.configs.model import Sampling
from rowcall.models.engine.lora import BASE, LoraLayers
from rowcall.models.engine.request import Request
from rowcall.models.engine.sampler import among, likeliest, sample
from rowcall.models.families import rounding_noise

MAX_REQUESTS, MAX_PROMPT_TOKENS = 32, 16384


class WaveScheduler:
    def __init__(self, model: Any) -> None:
        self.inbox: SimpleQueue[Request] = SimpleQueue()
        self.lora = LoraLayers(model)
        self._model = model.eval().requires_grad_(False)

    def run_forever(self) -> None:
        waiting: list[Request] = []
        while True:
            while not self.inbox.empty() or not waiting:
                waiting.append(self.inbox.get())
            wave = _next_wave(waiting)
            waiting = [request for request in waiting if request not in wave]
            self.run(wave)

    @torch.inference_mode()
    def run(self, wave: Sequence[Request]) -> None:
        """The requests share an adapter and their sampling."""
        self.lora.active = [(wave[0].adapter, None)]
        prompts = list(dict.fromkeys(tuple(request.ids) for request in wave))
        rows = [prompts.index(tuple(request.ids)) for request in wave]
        width = max(map(len, prompts))
        ids = self._tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in prompts])
        mask = self._tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
        cache = None
        while wave:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, "past_key_values": cache}
            output = self._model(**inputs, use_cache=True, logits_to_keep=1)
            cache = output.past_key_values
            _sample(output.logits[rows, -1], wave)
            going = [(row, request) for row, request in zip(rows, wave, strict=True) if not request.is_over]
            for request in wave:
                if request.is_over:
                    request.finish()
            rows, wave = [row for row, _ in going], [request for _, request in going]
            if wave and rows != list(range(len(mask))):
                cache.reorder_cache(self._tensor(rows))
            ids = self._tensor([request.ids[-1:] for request in wave])
            mask, rows = torch.nn.functional.pad(mask[rows], (0, 1), value=1), list(range(len(wave)))

    @torch.inference_mode()
    def check(self, name: str) -> None:
        """Refuse a model whose padded and cached passes do not give the log-probs of a plain one."""
        prompts, greedy = (range(20, 44), range(50, 55), range(50, 55)), Sampling(temperature=0)
        wave = [
            Request(list(prompt), BASE, greedy, len(prompt) + length, frozenset(), Random(0))
            for length, prompt in enumerate(prompts, start=3)
        ]
        refusal = f"the embedded engine cannot run {name}. Serve it with vLLM, and set its url"
        try:
            self.run(wave)
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{refusal}: {first_line(error)}") from error
        gaps = []
        for request in wave:
            logits = self._model(input_ids=self._tensor([request.ids[:-1]]), use_cache=False).logits[0]
            plain = logits[-len(request.logprobs) :].float().log_softmax(-1).amax(-1)
            gaps.append(plain - plain.new_tensor(request.logprobs))
        if not (gap := torch.cat(gaps).abs().mean()) <= rounding_noise(self._model.dtype):
            raise InputError(f"{refusal}: its log-probs would be off by {gap:.2g}")

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, device=self._model.device)


def _next_wave(waiting: Sequence[Request]) -> list[Request]:
    """The request that has waited longest, and those most like it in length, which need the least padding."""
    first, *others = waiting
    alike = [other for other in others if (other.adapter, other.sampling) == (first.adapter, first.sampling)]
    wave = [first]
    for request in sorted(alike, key=lambda other: abs(len(other.ids) - len(first.ids)))[: MAX_REQUESTS - 1]:
        if (len(wave) + 1) * max(len(own.ids) for own in (*wave, request)) <= MAX_PROMPT_TOKENS:
            wave.append(request)
    return wave


def _sample(logits: Tensor, wave: Sequence[Request]) -> None:
    logits = torch.cat([among(row[None], request.allowed) for request, row in zip(wave, logits, strict=True)])
    sampled = sample(logits, wave[0].sampling, [request.draws(1) for request in wave])
    for request, row, tokens in zip(wave, logits, sampled, strict=True):
        request.take((), tokens)
        if request.alternatives:
            request.top_logprobs += likeliest(row[None], request.sampling, request.alternatives)
