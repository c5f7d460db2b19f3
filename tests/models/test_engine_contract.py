"""What Rowcall assumes of an engine. `pytest --vllm URL` checks a real vLLM server against the same tests."""

import asyncio
import uuid
from dataclasses import dataclass

import pytest
import torch
from helpers import UNTRUNCATED, metrics, step_episodes
from references import gap, reference_model, with_random_adapter

from rowcall.configs.load import build_config
from rowcall.configs.model import Sampling
from rowcall.models.client import EngineClient, RefusedError
from rowcall.models.pretrained import load_tokenizer
from rowcall.train.rl.trainer import GrpoTrainer, run_grpo

GREEDY = Sampling(temperature=0)


@dataclass
class Served:
    url: str
    name: str
    tolerance: float

    def ask(self, job):
        async def run():
            async with EngineClient(self.url, retry_seconds=1) as client:
                return await job(client)

        return asyncio.run(run())

    def complete(self, prompt, sampling=UNTRUNCATED, max_tokens=24, stop_ids=(), seed=0, model=None):
        return self.ask(lambda c: c.complete(model or self.name, prompt, sampling, max_tokens, stop_ids, seed))

    def encode(self, text):
        return load_tokenizer(self.name).encode(text)


@pytest.fixture(scope="module", params=["embedded", "vllm"])
def served(request):
    if request.param == "embedded":
        tolerance = 0.08 if torch.cuda.is_available() else 1e-3  # bfloat16 on a GPU
        return Served(request.getfixturevalue("engine"), request.getfixturevalue("qwen"), tolerance)
    if not (url := request.config.getoption("--vllm")):
        pytest.skip("pass --vllm URL to test a vLLM server")
    return Served(url, next(iter(Served(url, "", 0).ask(EngineClient.models))), 0.08)


@pytest.fixture(scope="module")
def base(served):
    return reference_model(served.name)


@pytest.fixture(scope="module")
def prompt(served):
    return served.encode("Towns of the north have many colours. " * 20 + "List them:")


@pytest.mark.parametrize("temperature", [0.6, 1.0, 1.5])
def test_logprobs_are_those_of_the_sampled_distribution(served, base, prompt, temperature):
    completion = served.complete(prompt, Sampling(temperature=temperature, top_p=1, top_k=0))
    assert gap(base, prompt, completion, temperature) < served.tolerance


def test_top_k_of_one_is_greedy(served, prompt):
    narrow = served.complete(prompt, Sampling(temperature=1, top_k=1), max_tokens=1)
    assert narrow.ids == served.complete(prompt, GREEDY, max_tokens=1).ids
    assert narrow.logprobs == pytest.approx([0], abs=1e-4)


def test_a_seed_decides_the_sample(served, prompt):
    hot = Sampling(temperature=2, top_p=1, top_k=0)
    served.complete(prompt)  # so that all three read the same cached prefix
    first, again, other = (served.complete(prompt, hot, max_tokens=8, seed=seed).ids for seed in (1, 1, 2))
    assert first == again != other


def test_a_reply_ends_with_its_stop_token_or_is_cut_off(served, prompt):
    cut = served.complete(prompt, GREEDY, max_tokens=1)
    stopped = served.complete(prompt, GREEDY, stop_ids=cut.ids)
    assert (len(cut.ids), cut.cut_off) == (1, True)
    assert (stopped.ids, stopped.cut_off) == (cut.ids, False)


def test_a_prompt_past_the_context_is_refused_and_a_reply_is_cut_off_there(served):
    limit = served.ask(EngineClient.models)[served.name]
    with pytest.raises(RefusedError, match="400"):
        served.complete([5] * (limit + 1))
    reply = served.complete([5] * (limit - 1), GREEDY, max_tokens=8)
    assert (len(reply.ids), reply.cut_off) == (1, True)


def test_an_unknown_model_is_refused(served, prompt):
    with pytest.raises(RefusedError, match="404"):
        served.complete(prompt, model="no-such-model")


def test_a_batch_of_adapters_and_shared_prefixes_matches_plain_forward_passes(served, base, prompt, tmp_path):
    models = {served.name: base}
    for seed, options in enumerate([{}, {"r": 16, "lora_alpha": 4, "target_modules": ["v_proj", "down_proj"]}]):
        model = with_random_adapter(served.name, seed, strength=0.05 * (1 + 4 * seed), **options)
        model.save_pretrained(tmp_path / str(seed))
        models[served.ask(lambda client, seed=seed: client.serve_adapter(tmp_path / str(seed)))] = model
    requests = [(name, prompt[: len(prompt) - 9 * cut], 16 + 5 * cut) for cut in range(4) for name in models]

    async def all_at_once(client):
        jobs = (client.complete(name, ids, UNTRUNCATED, length, (), length) for name, ids, length in requests)
        return await asyncio.gather(*jobs)

    for _ in ("cold", "cached"):
        pairs = list(zip(requests, served.ask(all_at_once), strict=True))
        for name, model in models.items():
            own = [(ids, completion) for (asked, ids, _), completion in pairs if asked == name]
            error = sum(gap(model, *pair) for pair in own) / len(own)
            assert error < served.tolerance
            assert model is base or sum(gap(base, *pair) for pair in own) / len(own) > 2 * error + 0.01
    for name in list(models)[1:]:
        served.ask(lambda client, name=name: client.unload_adapter(name))
        with pytest.raises(RefusedError, match="404"):
            served.complete(prompt, model=name)


def test_an_adapter_name_cannot_be_loaded_twice(served, tmp_path):
    with_random_adapter(served.name).save_pretrained(tmp_path)
    body = {"lora_name": uuid.uuid4().hex, "lora_path": str(tmp_path)}
    served.ask(lambda client: client._send(client.url, "POST", "/load_lora_adapter", body))
    with pytest.raises(RefusedError, match="400"):
        served.ask(lambda client: client._send(client.url, "POST", "/load_lora_adapter", body))
    served.ask(lambda client: client.unload_adapter(body["lora_name"]))


def test_an_adapter_that_a_server_has_lost_is_loaded_again(served, prompt, tmp_path):
    (model := with_random_adapter(served.name, "lost")).save_pretrained(tmp_path)

    async def lose_and_ask(client):
        name = await client.serve_adapter(tmp_path)
        async with EngineClient(served.url) as other:
            await other.unload_adapter(name)
        completion = await client.complete(name, prompt, UNTRUNCATED, 24, (), 0)
        await client.unload_adapter(name)
        return completion

    assert gap(model, prompt, served.ask(lose_and_ask)) < served.tolerance


def test_after_each_sync_the_engine_serves_the_trainers_weights(served, base, prompt, towns, tmp_path, monkeypatch):
    gaps, next_step, before = [], GrpoTrainer._next_step, served.ask(EngineClient.models)

    def fetch_and_probe(trainer, updates, deadline):
        step = next_step(trainer, updates, deadline)
        trainer.model.save_pretrained(tmp_path / "now")
        [name] = {
            turn.policy for episode in step_episodes(tmp_path / "run" / "grpo", updates + 1) for turn in episode.turns()
        }
        # The same prompt each time, so a prefix cached under older weights would show.
        completion = served.complete(prompt, max_tokens=48, model=name)
        now = reference_model(served.name, tmp_path / "now")
        gaps.append((gap(now, prompt, completion), gap(base, prompt, completion)))
        return step

    monkeypatch.setattr(GrpoTrainer, "_next_step", fetch_and_probe)
    settings = {
        "data": towns.folder,
        "out": tmp_path / "run",
        "model": {"name": served.name, "url": served.url, "context": 1500, "max_tokens": 80},
        "agents": {"system": "lean", "hits": 1, "planner_turns": 2, "subagent_turns": 2, "subagents": 2},
        "grpo": {"steps": 4, "groups_per_step": 1, "group_size": 4, "learning_rate": 2e-3, "token_price": 1},
    }
    run_grpo(build_config(settings, ["grpo.max_staleness=0", "grpo.temperature=1.2"], "test"))

    assert len(gaps) == 4
    assert all(to_trainer < served.tolerance for to_trainer, _ in gaps)
    assert gaps[-1][1] > 2 * gaps[-1][0] + 0.01
    steps = metrics(tmp_path / "run" / "grpo")
    ratios = [step["sampling/importance_sampling_ratio/mean"] for step in steps if step["tied_groups"] < 1]
    assert ratios and ratios == pytest.approx([1] * len(ratios), abs=0.02)
    assert served.ask(EngineClient.models) == before
