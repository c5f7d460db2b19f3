"""On random-weight Qwen3 shapes. The rest of the suite also takes its CUDA paths when there is a GPU."""

import asyncio
import os
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from rowcall.configs.load import build_config
from rowcall.configs.model import Sampling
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


@pytest.fixture(params=["embedded", "vllm"])
def served(request, random_qwen, tmp_path):
    model = random_model(replace(read_shape("Qwen/Qwen3-0.6B"), num_hidden_layers=8))
    model.save_pretrained(name := str(tmp_path / "model"))
    load_tokenizer(random_qwen).save_pretrained(name)
    if request.param == "embedded":
        with embedded_engine(name) as url:
            yield model, name, url
        return
    if not find_spec("vllm"):
        pytest.skip("install the vllm extra")
    settings = ["hardware.gpus=1", "stages=eval", "model.serve.memory=0.3", "model.context=16384"]
    config = build_config({"data": ".", "out": ".", "model": {"name": name}}, settings, "test")
    [command] = Commands(config.hardware, ()).replicas(plan(config)[0].servers[0])
    with Supervisor(tmp_path, os.environ) as supervisor:
        supervisor.serve([command])
        yield model, name, command.url


def test_engine_and_trainer_agree_on_16_long_prompts_that_share_a_prefix(served):
    """Cascade attention has got this wrong on A100s and right on H100s, so a pass holds only for the card it ran on."""
    (model, name, url), rng = served, np.random.default_rng(0)
    prefix = rng.integers(200, size=8000).tolist()
    prompts = [prefix + rng.integers(200, size=200).tolist() for _ in range(16)]

    async def sample():
        async with EngineClient(url) as client:
            sampling = Sampling(temperature=1, top_p=1, top_k=0)
            return await asyncio.gather(*(client.complete(name, prompt, sampling, 64, (), 0) for prompt in prompts))

    replies = asyncio.run(sample())
    samples = [
        Sample(np.array(prompt + reply.ids), np.arange(8200 + len(reply.ids)) >= 8200, np.zeros(0))
        for prompt, reply in zip(prompts, replies, strict=True)
    ]
    exact = on_policy(Step(samples, 1), model).samples
    gaps = [np.abs(own.logprobs[8200:] - reply.logprobs).mean() for own, reply in zip(exact, replies, strict=True)]
    assert max(gaps) < 0.05, f"{torch.cuda.get_device_name()}: {gaps}"
