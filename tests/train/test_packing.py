from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from references import token_logprobs, with_random_adapter
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, Qwen3Config

from rowcall.models.chat import load_chat_format
from rowcall.models.pretrained import load_tokenizer
from rowcall.train.packing import pack
from rowcall.train.rl.trainer import GrpoTrainer
from rowcall.train.samples import Sample, Step, sft_samples
from rowcall.train.sft.trainer import PackedSftTrainer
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
    trainer = PackedSftTrainer(lambda: model, load_tokenizer(random_qwen), [step], pack_tokens, arguments)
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
    trainer = GrpoTrainer(model, config, trainer_arguments(tmp_path, config.grpo, seed=0))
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


def step_like_grpos(seed):
    """32 conversations of 1,000 to 4,000 tokens on each of 1 to 8 prompts."""
    rng = np.random.default_rng(seed)
    prompts = rng.integers(1000, size=(1 + seed % 8, 600))
    ids = [np.r_[prompt, rng.integers(1000, size=rng.integers(400, 3400))] for prompt in prompts for _ in range(32)]
    return [Sample(own, np.arange(len(own)) % 5 == 4, np.zeros(len(own), "f")) for own in ids]


def idle_share(rows, ranks):
    """Ranks forward a row each, and wait for the longest."""
    sizes = np.array([len(row.tokens) for row in rows]).reshape(-1, ranks)
    return 1 - sizes.sum() / (ranks * sizes.max(1).sum())


@pytest.mark.parametrize("ranks", [4, 6, 8])
def test_ranks_get_rows_of_like_size_within_the_budget(ranks):
    steps = [pack(step_like_grpos(seed), 16384, ranks) for seed in range(8)]
    assert all(len(row.tokens) <= 16384 and row.samples[0]["weight"] for rows in steps for row in rows)
    assert np.mean([idle_share(rows, ranks) for rows in steps]) < 0.06


def test_small_gaps_over_a_long_conversation_cost_no_gradient_and_large_ones_are_reported(
    random_qwen, configure, tmp_path
):
    model, config, rng = with_random_adapter(random_qwen), configure(), np.random.default_rng(0)
    ids = rng.integers(3, 200, 8000)
    with torch.no_grad():
        exact = np.r_[0, token_logprobs(model, ids)].astype("f")
    trainer = GrpoTrainer(model, config, trainer_arguments(tmp_path, config.grpo, seed=0))
    for noise in (np.full(8000, 0.01), np.tile([0, 0, 0, -5], 2000)):
        sample = Sample(ids, np.arange(8000) > 0, exact + noise.astype("f"))
        trainer.training_step(trainer.accelerator.prepare(model), {"step": Step([sample], 8000)})
    assert trainer._metrics["train"]["sampling/masked_mean"] == pytest.approx([0, 0.25], abs=1e-3)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.size = max(self.size, result.nbytes if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize("stage", ["sft", "grpo"])
def test_32k_tokens_over_qwens_vocabulary_never_hold_the_logits(random_qwen, configure, tmp_path, stage):
    """One float32 copy would be 20 GB, and 0.6 GB for the trained tokens alone."""
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "head_dim": 8,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
    }
    base = AutoModelForCausalLM.from_config(Qwen3Config(**sizes, num_hidden_layers=1, vocab_size=151_936))
    model, config = get_peft_model(base, LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")), configure()
    step = Step([Sample(np.arange(2**15), np.arange(2**15) % 32 == 31, np.full(2**15, -12, "f"))], 2**10)
    arguments = trainer_arguments(tmp_path, config.grpo, seed=0)
    if stage == "grpo":
        trainer = GrpoTrainer(model, config, arguments)
    else:
        trainer = PackedSftTrainer(lambda: model, load_tokenizer(random_qwen), [step], 2**15, arguments)
    trainer.current_gradient_accumulation_steps = 1
    with LargestTensor() as largest:
        trainer.training_step(trainer.accelerator.prepare(model), {"step": step})
    assert gradient(model).any() and largest.size < 0.3e9
