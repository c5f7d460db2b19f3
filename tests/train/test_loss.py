"""The loss against values worked out by hand, and what the trainer learns from it."""

from itertools import count
from math import exp, log
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from references import token_logprobs, with_random_adapter

from rowcall.configs.errors import InputError
from rowcall.configs.load import build_config
from rowcall.configs.training import GrpoConfig
from rowcall.models.calls import Reply
from rowcall.rollout.episode import Agent, Role, Turn
from rowcall.train.adapter import load_trainable
from rowcall.train.rl.advantage import advantages
from rowcall.train.rl.groups import Trained
from rowcall.train.rl.loss import Tokens, kl_divergence, policy_loss
from rowcall.train.rl.steps import grpo_step
from rowcall.train.rl.trainer import GrpoTrainer
from rowcall.train.samples import Sample, Step
from rowcall.train.stage import trainer_arguments


def losses_and_gradients(ratios, values, conversations=None, **settings):
    logprobs = torch.tensor(ratios).log().requires_grad_()
    conversation = torch.tensor(conversations or range(len(ratios)))
    losses = policy_loss(
        Tokens(logprobs, torch.zeros(len(ratios)), torch.tensor(values), conversation), GrpoConfig(**settings)
    )
    losses.sum().backward()
    return losses.tolist(), logprobs.grad.tolist()


def test_a_ratio_is_clipped_only_on_the_side_that_the_advantage_pushes_it():
    losses, gradients = losses_and_gradients([1.1, 1.5, 1.5, 0.6, 0.6, 6.0, 0.4], [2.0, 2, -2, 2, -2, -2, 2])
    assert losses == pytest.approx([-2.2, -2.56, 3, -1.2, 1.6, 0, 0])
    assert gradients == pytest.approx([-2.2, 0, 3, -1.2, 0, 0, 0])
    assert losses_and_gradients([1.5, 0.6], [2.0, -2], clip_low=0.3, clip_high=0.1)[0] == pytest.approx([-2.2, 1.4])


def test_gspo_clips_whole_conversations_by_their_geometric_mean():
    losses, gradients = losses_and_gradients([2.42, 0.5, 1.0, 2.25], [1.0] * 4, [0, 0, 1, 1], loss="gspo")
    assert losses == pytest.approx([-1.1, -1.1, -1.28, -1.28])
    assert gradients == pytest.approx([-1.1, -1.1, 0, 0])


def test_the_kl_estimate_averages_to_the_divergence():
    policy, start = torch.tensor([0.5, 0.5]), torch.tensor([0.25, 0.75])
    estimates = kl_divergence(policy.log(), start.log())
    assert estimates.tolist() == pytest.approx([0.5 + log(2) - 1, 1.5 - log(1.5) - 1], abs=1e-6)
    assert float(policy @ estimates) == pytest.approx(0.5 * log(2) + 0.5 * log(2 / 3), abs=1e-6)


def test_a_users_loss_is_used_and_checked(tmp_path):
    (tmp_path / "own.py").write_text(
        "plain = lambda t, _: -t.advantages * t.logprobs\nmean = lambda t, _: t.logprobs.mean()"
    )
    assert losses_and_gradients([9.0], [2.0], loss=f"{tmp_path}/own.py:plain")[1] == [-2]
    with pytest.raises(InputError, match="one loss for each token"):
        losses_and_gradients([9.0], [2.0], loss=f"{tmp_path}/own.py:mean")


def trainer_for(name, model, tmp_path, *settings, rollouts=None):
    config = build_config({"data": ".", "out": tmp_path, "model": {"name": name}}, settings, "test")
    arguments = trainer_arguments(tmp_path, config.grpo, seed=0) | {"save_strategy": "no"}
    return GrpoTrainer(model or load_trainable(config), config, arguments, rollouts=rollouts)


def test_the_kl_term_is_to_the_policy_that_the_trainer_started_with(random_qwen, tmp_path):
    model, ids = with_random_adapter(random_qwen), np.arange(5, 25)
    trainer = trainer_for(random_qwen, model, tmp_path, "grpo.kl=0.5")
    with torch.no_grad():
        start = token_logprobs(with_random_adapter(random_qwen), ids)
        model.load_state_dict((later := with_random_adapter(random_qwen, seed=1)).state_dict(), strict=False)
        now = token_logprobs(later, ids)
    sample = Sample(ids, np.arange(20) > 0, np.r_[0, now].astype("f"), advantage=0.0, weight=3.0)
    loss = trainer.training_step(trainer.accelerator.prepare(model), {"step": Step([sample], 19, denominator=2)})
    expected = 0.5 * 3 * sum(exp(gap) - gap - 1 for gap in (start - now).tolist()) / 2
    assert float(loss) == pytest.approx(expected, rel=0.2 if torch.cuda.is_available() else 1e-3)
    assert {name.split(".")[-2] for name, own in model.named_parameters() if own.grad is not None} == {"default"}


@pytest.mark.parametrize(("decay_steps", "shares"), [(0, [1, 1, 1, 1]), (2, [1, 1, 1, 0.5]), (9, [1, 0.75, 0.5, 0.25])])
def test_the_learning_rate_falls_over_the_last_steps(random_qwen, tmp_path, decay_steps, shares):
    trainer = trainer_for(random_qwen, None, tmp_path, "grpo.steps=4", f"grpo.decay_steps={decay_steps}")
    trainer.create_optimizer_and_scheduler(4)
    assert [trainer.lr_scheduler.lr_lambdas[0](step) for step in range(4)] == shares


@pytest.mark.parametrize(("settings", "ends_safe"), [((), True), (("grpo.max_grad_norm=1e-9",), False)])
def test_a_rare_large_loss_outweighs_a_common_small_gain_unless_steps_are_cut(
    random_qwen, tmp_path, settings, ends_safe
):
    """The risky arm gives 0.91 against 0.9, but nothing one time in 40. Most steps of 8 episodes see only its gain."""
    prompt, safe, risky, pulls, rng = [5, 6], 7, 8, count(1), np.random.default_rng(0)

    @torch.no_grad()
    def logprobs():
        return (
            trainer.model(input_ids=torch.tensor([prompt], device=trainer.model.device)).logits[0, -1].log_softmax(-1)
        )

    def next_step(*_):
        own = logprobs()
        arms = rng.permutation([safe, risky] * 4).tolist()
        returns = [0.9 if arm == safe else 0.91 * (next(pulls) % 40 != 20) for arm in arms]
        agents = [
            Agent(0, Role.SOLVER, "", turns=[Turn(Reply(), "", 3, prompt, [arm], [float(own[arm])])]) for arm in arms
        ]
        group = [
            Trained(agent, {0}, value) for agent, value in zip(agents, advantages(returns, grpo.advantage), strict=True)
        ]
        (step := grpo_step([group], len(arms), grpo)).metrics["sampled_tokens"] = len(arms)
        return step

    rollouts = SimpleNamespace(next_step=next_step)
    trainer = trainer_for(
        random_qwen, None, tmp_path, "grpo.steps=60", "grpo.learning_rate=1e-4", *settings, rollouts=rollouts
    )
    grpo, before = trainer._config.grpo, logprobs()
    trainer.train()
    moved = logprobs() - before
    assert bool(moved[safe] > moved[risky]) == ends_safe
