"""`rowcall bench grpo`: does GRPO raise held-out Item-F1, when it trains the planner and when it trains sub-agents?"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rowcall.rewards.stats.bootstrap import Estimate, paired_gain
from rowcall.rollout.evaluation.summary import task_means, valid_calls
from rowcall.scripts.bench.experiment import TOWNS, Experiment, open_experiment
from rowcall.scripts.terminal import interval, print_rows


@dataclass(frozen=True, slots=True)
class Run:
    roles: str
    seed: int
    start_valid_calls: float
    start: float
    trained: float
    gain: Estimate


@dataclass(frozen=True, slots=True)
class Runs:
    runs: list[Run]

    def print(self) -> None:
        rows = [
            (run.roles, run.seed, f"{run.start_valid_calls:.1%}", run.start, run.trained, interval(run.gain, "+"))
            for run in self.runs
        ]
        print_rows("Held-out Item-F1", ("Trained", "Seed", "Valid calls", "Start", "GRPO", "Gain [95%]"), rows)


def bench_grpo(out: Path, seeds: int, jobs: int, overrides: Sequence[str]) -> Runs:
    plan = [(roles, seed) for roles in ("planner", "subagent") for seed in range(seeds)]
    with (
        open_experiment(out, TOWNS, ["grpo.credit=shared", *overrides]) as experiment,
        ThreadPoolExecutor(jobs) as pool,
    ):
        return Runs(list(pool.map(lambda job: _run(experiment, *job), plan)))


def _run(experiment: Experiment, roles: str, seed: int) -> Run:
    trained = experiment.train(f"{roles}-{seed}", f"roles={roles}", f"seed={seed}")
    start = experiment.evaluate(experiment.config(f"out={trained.out / 'start'}", f"seed={seed}"), "test")
    before, after = task_means(start, "item_f1"), task_means(experiment.evaluate(trained, "test"), "item_f1")
    gain = paired_gain(before, after, experiment.dataset.families)
    return Run(roles, seed, valid_calls(start), fmean(before.values()), fmean(after.values()), gain)
