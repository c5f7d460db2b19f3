"""The embedded engine guesses ahead, and runs equal requests as one. That saves work, and changes nothing else."""

from random import Random
from threading import Thread

import pytest

from rowcall.configs.model import Sampling
from rowcall.models.chat import load_chat_format
from rowcall.models.engine import scheduler
from rowcall.models.engine.forward import Forward
from rowcall.models.engine.lora import BASE
from rowcall.models.engine.request import Request
from rowcall.models.pretrained import load_model
from rowcall.rollout.policies.tokens import in_tokens_of


class Counting(Forward):
    passes = tokens = 0

    def next_logits(self, decodes, prefills):
        self.passes += 1
        self.tokens += sum(len(span.ids) for span in decodes)
        return super().next_logits(decodes, prefills)


@pytest.mark.parametrize("sampling", [Sampling(temperature=0), Sampling(temperature=1.3, top_p=1, top_k=0), Sampling()])
def test_guesses_save_passes_and_change_no_token(qwen, demonstrations, monkeypatch, sampling):
    chat = load_chat_format(qwen, False)
    agents = [in_tokens_of(chat, agent) for episode in demonstrations[:2] for agent in episode.agents]
    prompts = [agent.ids()[: -len(agent.turns[1].sampled_ids)] for agent in agents if len(agent.turns) == 2]
    prompts += [agent.turns[0].prompt_ids for agent in agents]

    def replies():
        engine = scheduler.Scheduler(forward := Counting(load_model(qwen).float(), 2**27))
        Thread(target=engine.run_forever, daemon=True).start()
        requests = [
            Request(list(ids), BASE, sampling, len(ids) + room, frozenset(chat.stop_ids), Random(seed))
            for room in (64, 7)
            for seed, ids in enumerate(prompts)
        ]
        for start in range(0, len(requests), 3):
            list(map(engine.inbox.put, batch := requests[start : start + 3]))
            [request.done.result(timeout=60) for request in batch]
        return [r.ids for r in requests], [logprob for r in requests for logprob in r.logprobs], forward.passes

    ids, logprobs, passes = replies()
    monkeypatch.setattr(scheduler, "GUESSES_PER_PASS", 0)
    plain_ids, plain_logprobs, plain_passes = replies()
    assert ids == plain_ids
    assert logprobs == pytest.approx(plain_logprobs, abs=1e-3)
    assert passes < 0.7 * plain_passes


def test_requests_share_a_slot_until_they_differ_and_each_gets_what_it_would_alone(qwen, demonstrations):
    chat, sampling = load_chat_format(qwen, False), Sampling(temperature=1.5, top_p=1, top_k=0)
    prompt = in_tokens_of(chat, demonstrations[0].agents[0]).turns[0].prompt_ids

    def replies(at_once):
        engine = scheduler.Scheduler(forward := Counting(load_model(qwen).float(), 2**27))
        requests = [
            Request(list(prompt), BASE, sampling, len(prompt) + (9 if n % 5 == 0 else 64), chat.stop_ids, Random(n))
            for n in range(16)
        ]
        list(map(engine.inbox.put, requests[: len(requests) * at_once]))
        Thread(target=engine.run_forever, daemon=True).start()
        for request in requests:
            at_once or engine.inbox.put(request)
            request.done.result(timeout=60)
        return [tuple(r.ids) for r in requests], [value for r in requests for value in r.logprobs], forward.tokens

    (ids, logprobs, tokens), (lone_ids, lone_logprobs, lone_tokens) = replies(True), replies(False)
    assert ids == lone_ids and len(set(ids)) > 2
    assert logprobs == pytest.approx(lone_logprobs, abs=1e-3)
    assert tokens < 0.8 * lone_tokens
