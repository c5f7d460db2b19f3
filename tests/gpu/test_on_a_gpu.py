"""On random weights in published shapes. The rest of the suite also takes its CUDA paths when there is a GPU."""

import asyncio
import os
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from helpers import UNTRUNCATED
from references import gap, with_random_adapter

from rowcall.configs.load import build_config
from rowcall.models.client import EngineClient
from rowcall.models.engine.process import embedded_engine
from rowcall.models.pretrained import load_tokenizer
from rowcall.scripts.bench.gpu import bench_gpu
from rowcall.scripts.bench.gradients import on_policy
from rowcall.scripts.bench.shaped import random_model
from rowcall.scripts.launch.commands import Commands
from rowcall.scripts.launch.supervisor import Supervisor
from rowcall.train.plan.phases import plan
from rowcall.train.plan.shapes import read_shape
from rowcall.train.samples import Sample, Step

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("tokens", [8192, 32768])
def test_a_training_pass_fits_in_what_was_planned_and_needs_most_of_it(tokens):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    measured = bench_gpu("Qwen/Qwen3-4B", tokens, repeats=1)
    assert 0.5 * measured.planned_gb < measured.peak_gb < measured.planned_gb


@pytest.fixture(params=["Qwen/Qwen3-0.6B", "Qwen/Qwen3.5-0.8B", "Qwen/Qwen3.6-35B-A3B"])
def saved(request, random_qwen, tmp_path):
    """A published model's first four layers, and its folder."""
    model = random_model(replace(read_shape(request.param), num_hidden_layers=4))
    model.save_pretrained(name := str(tmp_path / "model"))
    load_tokenizer(random_qwen).save_pretrained(name)
    return model, name


@contextmanager
def vllm(name, folder, gpus=1):
    """With `launch`'s own command."""
    if not find_spec("vllm"):
        pytest.skip("install the vllm extra")
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"needs {gpus} GPUs")
    serve = [f"model.serve.gpus={gpus}", "model.serve.memory=0.4", "model.context=16384"]
    settings = [f"hardware.gpus={gpus}", "stages=eval", *serve]
    config = build_config({"data": ".", "out": ".", "model": {"name": name}}, settings, "test")
    [command] = Commands(config.hardware, ()).replicas(plan(config)[0].servers[0])
    with Supervisor(folder, os.environ) as supervisor:
        supervisor.serve([command])
        yield command.url


@pytest.fixture(params=["embedded", "vllm"])
def served(request, saved, tmp_path):
    model, name = saved
    with embedded_engine(name) if request.param == "embedded" else vllm(name, tmp_path) as url:
        yield model, name, url


@pytest.mark.parametrize("gpus", [1, 2])
def test_vllm_applies_an_adapter_whole_under_tensor_parallelism(saved, gpus, tmp_path):
    (base, name), prompt = saved, np.random.default_rng(0).integers(200, size=500).tolist()
    (adapted := with_random_adapter(name, strength=0.1)).save_pretrained(tmp_path / "adapter")

    async def sample(url):
        async with EngineClient(url) as client:
            return await client.complete(
                await client.serve_adapter(tmp_path / "adapter"), prompt, UNTRUNCATED, 64, (), 0
            )

    with vllm(name, tmp_path, gpus) as url:
        completion = asyncio.run(sample(url))
    assert gap(adapted, prompt, completion) < 0.2 * gap(base.cpu(), prompt, completion)


def test_engine_and_trainer_agree_on_16_long_prompts_that_share_a_prefix(served):
    """Cascade attention has got this wrong on A100s and right on H100s, so a pass holds only for the card it ran on."""
    (model, name, url), rng = served, np.random.default_rng(0)
    prefix = rng.integers(200, size=8000).tolist()
    prompts = [prefix + rng.integers(200, size=200).tolist() for _ in range(16)]

    async def sample():
        async with EngineClient(url) as client:
            return await asyncio.gather(*(client.complete(name, prompt, UNTRUNCATED, 64, (), 0) for prompt in prompts))

    replies = asyncio.run(sample())
    samples = [
        Sample(np.array(prompt + reply.ids), np.arange(8200 + len(reply.ids)) >= 8200, np.zeros(0))
        for prompt, reply in zip(prompts, replies, strict=True)
    ]
    exact = on_policy(Step(samples, 1), model).samples
    gaps = [np.abs(own.logprobs[8200:] - reply.logprobs).mean() for own, reply in zip(exact, replies, strict=True)]
    assert max(gaps) < 0.05, f"{torch.cuda.get_device_name()}: {gaps}"
