from dataclasses import replace

import numpy as np
import pytest
import torch
from references import token_logprobs, with_random_adapter

from rowcall.models.chat import load_chat_format
from rowcall.train.grpo import GrpoTrainer
from rowcall.train.packing import pack
from rowcall.train.samples import Step, sft_samples
from rowcall.train.sft import PackedSftTrainer
from rowcall.train.stage import trainer_arguments


@pytest.fixture(scope="module")
def samples(demonstrations, random_qwen):
    chat = load_chat_format(random_qwen, False)
    # The repeated episode gives samples that are equal from end to end.
    return [
        sample for episode in [*demonstrations[:2], demonstrations[0]] for sample in sft_samples(episode, "both", chat)
    ]


def gradient(model):
    return torch.cat([weight.grad.flatten().float().cpu() for weight in model.parameters() if weight.requires_grad])


def unpacked_gradient(random_qwen, step, objective, device="cpu"):
    model = with_random_adapter(random_qwen).to(device)
    for sample in step.samples:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            logprobs = token_logprobs(model, sample.ids).cpu()
        values = objective(logprobs, torch.from_numpy(sample.logprobs[1:]))[sample.trained[1:]]
        (-sample.advantage * values.sum() / step.tokens).backward()
    return gradient(model)


def assert_same_gradient(model, random_qwen, step, objective):
    expected = unpacked_gradient(random_qwen, step, objective)
    allowed = 1e-4 * expected.norm()
    if torch.cuda.is_available():  # bfloat16 has noise of its own, which separate rows measure
        allowed = 2 * (unpacked_gradient(random_qwen, step, objective, "cuda") - expected).norm()
    assert (gradient(model) - expected).norm() < allowed < 0.25 * expected.norm()


def step_of(samples):
    samples = list(samples)
    return Step([sample for sample in samples if sample.advantage], sum(sample.trained.sum() for sample in samples))


@pytest.mark.parametrize("pack_tokens", [100, 900, 10_000])
def test_packed_sft_has_the_gradient_of_separate_rows(random_qwen, samples, configure, tmp_path, pack_tokens):
    model, step = with_random_adapter(random_qwen), step_of(samples)
    arguments = trainer_arguments(tmp_path, configure().sft, seed=0)
    trainer = PackedSftTrainer(model, load_chat_format(random_qwen, False).tokenizer, [step], pack_tokens, arguments)
    trainer.current_gradient_accumulation_steps = 1
    trainer.training_step(trainer.accelerator.prepare(model), {"step": step})
    assert_same_gradient(model, random_qwen, step, lambda logprobs, _: logprobs)


@pytest.mark.parametrize("pack_tokens", [900, 10_000])
def test_packed_grpo_has_the_gradient_of_separate_rows(random_qwen, samples, configure, tmp_path, pack_tokens):
    model, config = with_random_adapter(random_qwen), configure(f"grpo.pack_tokens={pack_tokens}")
    with torch.no_grad():
        step = step_of(
            replace(sample, advantage=at % 4 - 1.0, logprobs=np.r_[0, token_logprobs(model, sample.ids)].astype("f"))
            for at, sample in enumerate(samples)
        )
    assert step.tokens > sum(sample.trained.sum() for sample in step.samples)
    trainer = GrpoTrainer(model, config, 0, trainer_arguments(tmp_path, config.grpo, seed=0))
    trainer.training_step(trainer.accelerator.prepare(model), {"step": step})
    assert_same_gradient(model, random_qwen, step, lambda logprobs, sampled: (logprobs - sampled).exp())


def test_shared_prompts_are_forwarded_once(samples):
    [row] = pack(samples, budget=100_000)
    assert len(row.tokens) < sum(len(sample.ids) for sample in samples) / 3


@pytest.mark.parametrize("ranks", [1, 2, 3, 32])
def test_every_sample_is_packed_and_ranks_get_as_many_rows(samples, ranks):
    rows = pack(samples, budget=700, ranks=ranks)
    assert len(rows) % ranks == 0
    assert sum(entry["advantage"] for row in rows for entry in row.samples) == len(samples)
