"""`rowcall bench credit`: how noisy is each credit's gradient, and which trains sub-agents faster?"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from rowcall.configs.schema import Config
from rowcall.configs.training import GrpoConfig
from rowcall.rewards.stats.bootstrap import Estimate, Floats, estimate, paired_gain
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Role
from rowcall.rollout.evaluation.summary import task_means
from rowcall.rollout.play import Environment
from rowcall.rollout.trials import with_models
from rowcall.scripts.bench.experiment import Experiment, World, open_experiment
from rowcall.scripts.bench.towns import Careless, make_towns
from rowcall.scripts.streams import libraries_on_stderr
from rowcall.scripts.terminal import interval, print_rows
from rowcall.train.rl.groups import Method, Rewarded, play_rewarded, trained_turns
from rowcall.train.rl.steps import grpo_step
from rowcall.train.samples import Step

SUBAGENTS = (2, 4, 8)
TASKS, GROUPS = 24, 4
CREDITS = ("shared", "cell")
# One finder, and a filler for each row.
WORLD = World(partial(make_towns, rows=[count - 1 for count in SUBAGENTS]), Careless.policies)
SETTINGS = ("roles=subagent", "grpo.steps=40", "grpo.groups_per_step=2", "grpo.group_size=4", "eval.tasks=100")


@dataclass(frozen=True, slots=True)
class Noise:
    subagents: int
    shared: float
    cell: float
    """The summed variance of a group's gradient, between groups of one task."""
    ratio: float
    filler_ratio: float
    """The same ratio on the fillers' tokens alone. The one finder earns the whole table under either credit."""
    bias: Estimate
    """Cell credit's gradient less shared credit's, along the mean gradient and as a share of it."""


@dataclass(frozen=True, slots=True)
class Training:
    seed: int
    shared: float
    cell: float
    lead: Estimate


@dataclass(frozen=True, slots=True)
class Credits:
    ratio: float
    noise: list[Noise]
    start: float
    training: list[Training]

    def print(self) -> None:
        noise = [
            (n.subagents, f"{n.shared:.2e}", f"{n.cell:.2e}", n.ratio, n.filler_ratio, interval(n.bias, "+"))
            for n in self.noise
        ]
        print_rows("Gradient variance", ("Sub-agents", "Shared", "Cell", "Ratio", "Fillers only", "Bias [95%]"), noise)
        runs = [(run.seed, run.shared, run.cell, interval(run.lead, "+")) for run in self.training]
        print_rows(f"Held-out Item-F1, from {self.start:.3f}", ("Seed", "Shared", "Cell", "Lead [95%]"), runs)


def bench_credit(out: Path, seeds: int, jobs: int, overrides: Sequence[str]) -> Credits:
    with open_experiment(out, WORLD, [*SETTINGS, *overrides]) as experiment, ThreadPoolExecutor(jobs) as pool:
        with libraries_on_stderr():
            noise = [measure_noise(experiment, count) for count in SUBAGENTS]
        start = task_means(
            experiment.evaluate(experiment.config(f"out={experiment.out / 'untrained'}"), "test"), "item_f1"
        )
        training = list(pool.map(partial(_train_both, experiment), range(seeds)))
    return Credits(noise[-1].ratio, noise, fmean(start.values()), training)


def measure_noise(experiment: Experiment, subagents: int) -> Noise:
    """Both credits are given the very same episodes."""
    from rowcall.scripts.bench.gradients import gradient_meter

    tasks = [task for task in experiment.dataset.split("train") if len(task.gold.rows) == subagents - 1][:TASKS]
    config = experiment.config()
    played = [with_models(config, experiment.dataset, partial(_play_groups, task, config)) for task in tasks]

    def gradients(credit: str, role: Role) -> Floats:
        return np.array([[gradient(_step(group, role, credit, config.grpo)) for group in groups] for groups in played])

    with gradient_meter(config) as gradient:
        fillers = [gradients(credit, Role.FILLER) for credit in CREDITS]
        shared, cell = (own + gradients(credit, Role.FINDER) for credit, own in zip(CREDITS, fillers, strict=True))
    shared_variance, cell_variance = _variance(shared), _variance(cell)
    # Each task is projected on the mean of the others, whose noise is independent of its own.
    own, differences = cell.mean(axis=1), (cell - shared).mean(axis=1)
    others = (own.sum(axis=0) - own) / (len(tasks) - 1)
    biases = (differences * others).sum(axis=1) / (own * others).sum(axis=1).mean()
    bias = estimate(
        {task.id: float(value) for task, value in zip(tasks, biases, strict=True)}, experiment.dataset.families
    )
    ratios = shared_variance / cell_variance, _variance(fillers[0]) / _variance(fillers[1])
    return Noise(subagents, shared_variance, cell_variance, *ratios, bias)


def _step(group: Sequence[Rewarded], role: Role, credit: str, grpo: GrpoConfig) -> Step:
    """One role's part of the step that the group would make."""
    group = group if credit == "cell" else [replace(rewarded, shares={}) for rewarded in group]
    trained = [own for own in trained_turns(group, "subagent", grpo.advantage) if own.agent.role is role]
    return grpo_step([trained], len(group), grpo)


def _variance(gradients: Floats) -> float:
    return float(gradients.var(axis=1, ddof=1).sum(axis=1).mean())


async def _play_groups(
    task: Task, config: Config, policies: Policies, environment: Environment
) -> list[list[Rewarded]]:
    size = config.grpo.group_size
    played = await together(
        play_rewarded(task, trial, policies, environment, Method.of(config), config.seed)
        for trial in range(GROUPS * size)
    )
    return [played[start : start + size] for start in range(0, len(played), size)]


def _train_both(experiment: Experiment, seed: int) -> Training:
    trained = (experiment.train(f"{credit}-{seed}", f"grpo.credit={credit}", f"seed={seed}") for credit in CREDITS)
    shared, cell = (task_means(experiment.evaluate(config, "test"), "item_f1") for config in trained)
    return Training(
        seed, fmean(shared.values()), fmean(cell.values()), paired_gain(shared, cell, experiment.dataset.families)
    )
