"""`rowcall bench gain`: does training on Δ(x) save searches, and does it beat a token penalty at the same budget?"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean

from rowcall.configs.schema import Config
from rowcall.rewards.returns import net_return
from rowcall.rewards.stats.bootstrap import Estimate, paired_gain
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.summary import by_task
from rowcall.scripts.bench.archives import Restless, make_archives
from rowcall.scripts.bench.experiment import Experiment, World, open_experiment, sampled_tokens
from rowcall.scripts.terminal import interval, print_rows

PRICE = 0.2
WORLD = World(make_archives, Restless.policies, ("agents.hits=1",))
SETTINGS = (
    "roles=subagent", "grpo.groups_per_step=2", "grpo.group_size=4", "grpo.steps=1000", "grpo.sampled_tokens=100000",
    "eval.tasks=100",
)  # fmt: skip
REWARDS = {
    "item_f1": (),
    "penalty": (f"grpo.token_price={PRICE}", "grpo.credit=shared"),
    "penalty_cell": (f"grpo.token_price={PRICE}",),
    "gain": (f"grpo.token_price={PRICE}", "grpo.fork_share=0.1", "grpo.group_size=2"),  # as many tokens a step
}
LEARNING_RATES = (3e-4, 1e-3)


@dataclass(frozen=True, slots=True)
class Arm:
    learning_rate: float
    sampled_tokens: float
    item_f1: float
    searches: float
    utility: float
    utility_by_seed: list[float]
    item_f1_of_gain: Estimate
    utility_of_gain: Estimate
    """Δ(x)'s result less this arm's, paired by task."""


@dataclass(frozen=True, slots=True)
class Arms:
    ratio: float
    """Searches after training on Item-F1 alone, for each after training on Δ(x)."""
    arms: dict[str, Arm]

    def print(self) -> None:
        columns = ("Reward", "Rate", "Item-F1", "Searches", "Utility", "Δ(x) less this: Item-F1", "Utility")
        rows = [
            (name, f"{arm.learning_rate:g}", arm.item_f1, arm.searches, arm.utility, *leads)
            for name, arm in self.arms.items()
            for leads in [(interval(arm.item_f1_of_gain, "+"), interval(arm.utility_of_gain, "+"))]
        ]
        print_rows(f"Held-out tasks, at {PRICE} for 1,000 tokens", columns, rows)


def bench_gain(out: Path, seeds: int, jobs: int, overrides: Sequence[str]) -> Arms:
    """Every reward gets the same search over learning rates, on validation tasks and a seed of its own."""
    with open_experiment(out, WORLD, [*SETTINGS, *overrides]) as experiment, ThreadPoolExecutor(jobs) as pool:
        grid = list(product(REWARDS, LEARNING_RATES))
        merit = dict(zip(grid, pool.map(lambda job: _validate(experiment, job[0], job[1], seeds), grid), strict=True))
        rates = {name: max((merit[name, rate], rate) for rate in LEARNING_RATES)[1] for name in REWARDS}
        runs = {name: pool.map(partial(_test, experiment, name, rates[name]), range(seeds)) for name in REWARDS}
        played = {name: list(results) for name, results in runs.items()}
    pooled = {name: [episode for _, episodes in results for episode in episodes] for name, results in played.items()}

    def lead(name: str, measure: Callable[[Episode], float]) -> Estimate:
        return paired_gain(
            by_task(pooled[name], measure), by_task(pooled["gain"], measure), experiment.dataset.families
        )

    arms = {
        name: Arm(
            learning_rate=rates[name],
            sampled_tokens=fmean(sampled_tokens(config) for config, _ in played[name]),
            item_f1=fmean(map(_item_f1, episodes)),
            searches=fmean(episode.searches for episode in episodes),
            utility=fmean(map(_utility, episodes)),
            utility_by_seed=[fmean(map(_utility, own)) for _, own in played[name]],
            item_f1_of_gain=lead(name, _item_f1),
            utility_of_gain=lead(name, _utility),
        )
        for name, episodes in pooled.items()
    }
    return Arms(arms["item_f1"].searches / arms["gain"].searches, arms)


def _train(experiment: Experiment, reward: str, rate: float, seed: int) -> Config:
    return experiment.train(f"{reward}-{rate:g}-{seed}", *REWARDS[reward], f"grpo.learning_rate={rate}", f"seed={seed}")


def _validate(experiment: Experiment, reward: str, rate: float, seed: int) -> float:
    episodes = experiment.evaluate(_train(experiment, reward, rate, seed), "validation")
    return fmean(map(_item_f1 if reward == "item_f1" else _utility, episodes))


def _test(experiment: Experiment, reward: str, rate: float, seed: int) -> tuple[Config, list[Episode]]:
    config = _train(experiment, reward, rate, seed)
    return config, experiment.evaluate(config, "test")


def _item_f1(episode: Episode) -> float:
    assert episode.score is not None
    return episode.score.item_f1


def _utility(episode: Episode) -> float:
    return net_return(_item_f1(episode), episode.tokens, PRICE)
