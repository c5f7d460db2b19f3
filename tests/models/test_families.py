"""Each family on a tiny random model, against plain transformers. Other models must fall back or be refused."""

import asyncio
import re
from concurrent.futures import wait
from contextlib import chdir, contextmanager
from pathlib import Path
from random import Random
from threading import Thread

import numpy as np
import pytest
import torch
from aiohttp import web
from architectures import FAMILIES, create_model
from helpers import UNTRUNCATED, metrics
from peft import AutoPeftModelForCausalLM
from references import gap, reference_model, token_logprobs, with_random_adapter
from safetensors import safe_open
from transformers import AutoModelForCausalLM, DynamicCache

from rowcall.configs.errors import InputError
from rowcall.configs.load import build_config
from rowcall.models.client import Completion
from rowcall.models.engine.lora import BASE
from rowcall.models.engine.request import Request
from rowcall.models.engine.server import Server
from rowcall.models.lora import read_lora
from rowcall.models.pretrained import load_model, load_tokenizer
from rowcall.rollout.export import export
from rowcall.train.adapter import load_trainable
from rowcall.train.plan.phases import plan
from rowcall.train.plan.shapes import read_shape
from rowcall.train.rl.trainer import GrpoTrainer, run_grpo
from rowcall.train.samples import Sample, Step
from rowcall.train.sft.trainer import PackedSftTrainer, run_sft
from rowcall.train.stage import trainer_arguments

ON_GPU = torch.cuda.is_available()  # where weights are bfloat16
SHORT = "model.context=4096"
PACKED, UNPACKED = [*FAMILIES, "qwen2", "qwen3_next"], ["lfm2", "mistral", "gemma2", "gpt_oss", "bloom"]


def config_of(name, *overrides):
    return build_config({"data": ".", "out": ".", "model": {"name": name}}, list(overrides), "test")


def branching_ids():
    """Forks at three depths, one of them two tokens after the last, a copy, and a second root."""
    rng = np.random.default_rng(0)
    trunk = rng.integers(3, 200, 90)
    forks = [np.r_[trunk[:at], rng.integers(3, 200, 20)] for at in (0, 9, 11, 11, 70)]
    return [trunk, trunk, *forks]


def gradient(model):
    return torch.cat([weight.grad.flatten().float().cpu() for weight in model.parameters() if weight.requires_grad])


@pytest.mark.parametrize("stage", ["sft", "grpo"])
@pytest.mark.parametrize("kind", PACKED + UNPACKED)
def test_a_step_has_the_gradient_of_separate_conversations(tiny, kind, stage, tmp_path, capsys):
    with_random_adapter(tiny(kind)).save_pretrained(tmp_path / "start")
    config = config_of(tiny(kind), f"model.adapter={tmp_path / 'start'}")
    plain, samples = with_random_adapter(tiny(kind)), []
    for at, ids in enumerate(branching_ids()):
        logprobs, trained = token_logprobs(plain, ids), np.arange(len(ids)) % 4 > 0
        samples.append(Sample(ids, trained, np.r_[0, logprobs.detach()].astype("f"), advantage=at - 2.5))
        (-samples[-1].advantage * logprobs[trained[1:]].sum() / 100).backward()
    model, step = load_trainable(config), Step(samples, tokens=100)
    arguments = trainer_arguments(tmp_path, getattr(config, stage), seed=0)
    if stage == "grpo":
        trainer = GrpoTrainer(model, config, arguments)
    else:
        trainer = PackedSftTrainer(lambda: model, load_tokenizer(tiny(kind)), [step], 1000, arguments)
    trainer.current_gradient_accumulation_steps = 1
    trainer.training_step(trainer.accelerator.prepare(model), {"step": step})
    assert (gradient(model) - gradient(plain)).norm() < (0.15 if ON_GPU else 1e-4) * gradient(plain).norm()
    assert (trainer._metrics["train"]["step/packing_ratio"][0] > 1.5) == (kind in PACKED)
    assert ("one conversation at a time" in capsys.readouterr().err) == (kind in UNPACKED)


def test_a_model_that_packing_would_change_is_found_out_by_trying(tiny, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("rowcall.train.packing.layers_that_cannot_follow", lambda _: set())
    config, step = config_of(tiny("lfm2")), Step([Sample(np.arange(9), np.arange(9) > 0, np.zeros(9, "f"))], 8)
    trainer = GrpoTrainer(load_trainable(config), config, trainer_arguments(tmp_path, config.grpo, seed=0))
    trainer.training_step(trainer.model, {"step": step})
    assert not trainer.packs and "when packed, its log-probs are off by" in capsys.readouterr().err


def test_a_model_whose_head_is_not_reproduced_is_refused(tiny, tmp_path):
    config, step = config_of(tiny("qwen2")), Step([], 0)
    model = load_trainable(config)
    model.get_output_embeddings().register_forward_hook(lambda _layer, _inputs, logits: 3 * logits)
    trainer = GrpoTrainer(model, config, trainer_arguments(tmp_path, config.grpo, seed=0))
    with pytest.raises(InputError, match="cannot be trained, not even unpacked"):
        trainer.training_step(trainer.model, {"step": step})


def start_engine(name):
    server = Server(name, load_model(name), cache_bytes=2**25)
    Thread(target=server.scheduler.run_forever, daemon=True).start()
    return server


@pytest.mark.parametrize("kind", PACKED + UNPACKED)
def test_the_engines_logprobs_are_transformers(tiny, kind, tmp_path):
    (adapted := with_random_adapter(tiny(kind))).save_pretrained(tmp_path)
    scheduler = start_engine(tiny(kind)).scheduler
    models = {BASE: reference_model(tiny(kind)), scheduler.lora.load(tmp_path): adapted}
    prompts = [(ids.tolist(), adapter) for adapter in models for ids in branching_ids()]
    requests = [
        Request(list(ids), adapter, UNTRUNCATED, len(ids) + 4 + at, frozenset(), Random(at))
        for at, (ids, adapter) in enumerate(prompts)
    ]
    for request in requests:
        scheduler.inbox.put(request)
    assert not wait([request.done for request in requests], timeout=120).not_done
    for (prompt, adapter), request in zip(prompts, requests, strict=True):
        completion = Completion(request.ids[len(prompt) :], request.logprobs, cut_off=True)
        assert gap(models[adapter], prompt, completion) < (0.1 if ON_GPU else 1e-4)


@pytest.mark.parametrize("kind", ["qwen3", "qwen3_5"])
def test_the_engine_samples_only_the_tokens_that_a_request_allows(tiny, kind):
    request = Request([5, 6], BASE, UNTRUNCATED, 12, frozenset(), Random(0), allowed=[7, 9])
    start_engine(tiny(kind)).scheduler.inbox.put(request)
    request.done.result(timeout=120)
    assert set(request.ids[2:]) <= {7, 9}


def test_the_engine_refuses_a_model_that_it_cannot_cache(tiny):
    with pytest.raises(InputError, match="the embedded engine cannot run"):
        start_engine(tiny("mamba"))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in FAMILIES),
        ("qwen3_moe", {"mlp_only_layers": [0]}),
        ("llama", {"attention_bias": True, "mlp_bias": True}),
    ],
)
def test_plans_counts_are_those_of_the_model_that_is_trained(random_qwen, kind, changes, tmp_path):
    shape = read_shape(name := create_model(tmp_path, kind, random_qwen, **changes))
    for targets in ([], ["v_proj"], ["layers.1.self_attn.q_proj", "o_proj"]):
        model = load_trainable(config_of(name, "lora.rank=4", {"lora.target_modules": targets}))
        trained, everything = model.get_nb_trainable_parameters()
        assert (shape.lora_parameters(4, targets), shape.parameters) == (trained, everything - trained)
    routed = sum(weight.numel() for path, weight in model.named_parameters() if ".experts." in path)
    assert shape.active_parameters == shape.parameters - routed / 2  # two of four
    model(input_ids=torch.arange(10)[None], past_key_values=(cache := DynamicCache(config=model.config)))
    attending = [layer for layer in cache.layers if hasattr(layer, "keys")]
    assert 10 * shape.kv_bytes_per_token() == sum(2 * (own.keys.numel() + own.values.numel()) for own in attending)
    states = sum(4 * layer.recurrent_states[0].numel() for layer in cache.layers if layer not in attending)
    assert states <= shape.state_bytes_per_sequence() <= 1.1 * states


@pytest.mark.parametrize(
    ("model", "parameters"), [("Qwen/Qwen3.5-4B", 4_205_751_296), ("Qwen/Qwen3.5-9B", 8_953_803_264)]
)
def test_known_shapes_have_the_published_language_models_sizes(model, parameters):
    assert read_shape(model).parameters == parameters


def test_routed_experts_cannot_be_asked_for(tiny):
    with pytest.raises(InputError, match="no down_proj outside its routed experts"):
        load_trainable(config_of(tiny("qwen3_moe"), "lora.target_modules=down_proj"))


def test_adapters_of_the_multimodal_and_the_text_only_class_are_not_mixed_up(tiny, tmp_path, monkeypatch):
    load_trainable(config_of(tiny("qwen3_5"))).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="not found in the base model"):
        AutoPeftModelForCausalLM.from_pretrained(tmp_path)
    monkeypatch.setattr("references.auto_class", lambda _: AutoModelForCausalLM)
    with_random_adapter(tiny("qwen3_5")).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"which has no model\.layers\.0"), pytest.warns(match="missing adapter keys"):
        load_trainable(config_of(tiny("qwen3_5"), f"model.adapter={tmp_path}"))
    with pytest.raises(InputError, match="vLLM would ignore"):
        plan(config_of(tiny("qwen3_5"), f"model.adapter={tmp_path}", "hardware.gpus=1", "stages=eval", SHORT))


def test_vllm_is_told_to_keep_no_adapter_weights_for_experts_unless_an_adapter_has_them(tiny, tmp_path):
    def flags(kind, *overrides):
        [phase] = plan(config_of(tiny(kind), "hardware.gpus=1", "stages=eval", SHORT, *overrides))
        return phase.servers[0].flags

    with_random_adapter(tiny("qwen3_moe"), target_modules="all-linear").save_pretrained(tmp_path)
    assert flags("qwen3") == flags("qwen3_moe", f"model.adapter={tmp_path}") == ()
    assert flags("qwen3_moe") == ("--lora-target-modules", "k_proj", "o_proj", "q_proj", "v_proj")
    assert {"--language-model-only", "in_proj_qkv", "down_proj"} < set(flags("qwen3_5_moe"))


@contextmanager
def engine_in_this_process(name):
    """A process of its own would spend longer on its imports than the test does on training."""
    loop, runner = asyncio.new_event_loop(), web.AppRunner(start_engine(name).app())
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


def loaded_as_on_the_card(folder):
    program = re.search(r"```python\n(.*?)\ntokenizer", (folder / "README.md").read_text(), re.DOTALL)[1]
    with chdir(folder):
        exec(program, names := {})
    return names["model"]


@pytest.mark.parametrize("kind", FAMILIES)
def test_sft_grpo_and_export_run(tiny, kind, towns, tmp_path):
    (tmp_path / "reward.py").write_text(
        "def odd(task, episode):\n    return next(episode.turns()).sampled_ids[0] / 1000"
    )
    with engine_in_this_process(name := tiny(kind)) as url:
        settings = {
            "data": towns.folder,
            "out": tmp_path / "run",
            "model": {"name": name, "url": url, "max_tokens": 8},
            "agents": {"system": "lean", "hits": 1, "planner_turns": 4, "subagents": 6},
            "rewards": [{"function": f"{tmp_path / 'reward.py'}:odd"}],
            "sft": {"tasks": 1, "learning_rate": 1e-2},
            "grpo": {"steps": 2, "groups_per_step": 1, "group_size": 3, "learning_rate": 1e-2, "keep_best": False},
        }
        config = build_config(settings, [], "test")
        start = run_sft(config)
        short = build_config(settings, ["agents.planner_turns=1", f"model.adapter={start}"], "test")
        adapter = run_grpo(short)
    steps = metrics(tmp_path / "run" / "grpo")
    assert steps[0]["sampling/sampling_logp_difference/mean"] < (0.1 if ON_GPU else 1e-4) < steps[0]["grad_norm"]
    with safe_open(Path(name) / "model.safetensors", "pt") as published:  # by whose names vLLM finds its modules
        assert {f"{layer}.weight" for layer in read_lora(adapter)} <= set(published.keys())

    merged, alone = (export(adapter, tmp_path / form, form) for form in ("merged", "adapter"))
    loaded = [AutoModelForCausalLM.from_pretrained(merged), *map(loaded_as_on_the_card, (merged, alone))]
    with torch.no_grad():
        models = (reference_model(name, adapter), reference_model(name, start), *loaded)
        trained, before, *exported = (token_logprobs(model, list(range(5, 60))) for model in models)
    assert all((own - trained).norm() < 1e-3 * (before - trained).norm() for own in exported)
    assert (merged / "preprocessor_config.json").exists() == kind.startswith("qwen3_5")
