"""What a set of episodes adds up to."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from rowcall.rewards.bootstrap import Estimate, estimate
from rowcall.rollout.episode import Episode


@dataclass(frozen=True, slots=True)
class Summary:
    episodes: int
    outages: int
    """Episodes left out of every other figure."""
    item_f1: Estimate
    row_f1: Estimate
    column_f1: Estimate
    success: Estimate
    valid_calls: float
    tokens: float
    searches: float
    seconds: float
    stops: dict[str, int]


def summarise(episodes: Sequence[Episode], families: Mapping[str, str]) -> Summary:
    scored = [episode for episode in episodes if episode.score]
    return Summary(
        episodes=len(scored),
        outages=len(episodes) - len(scored),
        item_f1=estimate(task_means(scored, "item_f1"), families),
        row_f1=estimate(task_means(scored, "row_f1"), families),
        column_f1=estimate(task_means(scored, "column_f1"), families),
        success=estimate(task_means(scored, "success"), families),
        valid_calls=valid_calls(scored),
        tokens=fmean(episode.tokens for episode in scored),
        searches=fmean(episode.searches for episode in scored),
        seconds=fmean(episode.seconds for episode in scored),
        stops=dict(Counter(str(agent.stop) for episode in scored for agent in episode.agents)),
    )


def task_means(episodes: Sequence[Episode], metric: str) -> dict[str, float]:
    trials = defaultdict(list)
    for episode in episodes:
        if episode.score:
            trials[episode.task_id].append(getattr(episode.score, metric))
    return {task: fmean(values) for task, values in trials.items()}


def valid_calls(episodes: Sequence[Episode]) -> float:
    """The share of attempted calls that got a result and not an error. 0 if there were none."""
    results = [result for episode in episodes for turn in episode.turns() for result in turn.results]
    return fmean(not result.error for result in results) if results else 0.0
