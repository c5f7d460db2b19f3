"""What a set of episodes adds up to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from rowcall.rewards.returns import net_return
from rowcall.rewards.scorer.score import entity_accuracy, over_trials
from rowcall.rewards.stats.bootstrap import Estimate, estimate
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.blame import unsupported_cells


@dataclass(frozen=True, slots=True)
class Summary:
    episodes: int
    outages: int
    """Episodes left out of every other figure."""
    item_f1: Estimate
    row_f1: Estimate
    column_f1: Estimate
    success: Estimate
    """These four are Avg@N."""
    max_n: dict[str, float]
    pass_n: float
    entity_accuracy: float | None
    utility: Estimate
    valid_calls: float
    unsupported_cells: float
    """The share of written cells that their writer had seen on no page."""
    tokens: float
    searches: float
    seconds: float
    stops: dict[str, int]
    budgets_hit: dict[str, int] = field(default_factory=dict)
    """For each setting of `agents` that ran out, in how many episodes."""


def summarise(episodes: Sequence[Episode], families: Mapping[str, str], token_price: float) -> Summary:
    scored = [episode for episode in episodes if episode.score]
    scores = [(episode.task_id, episode.score) for episode in episodes if episode.score]
    unsupported, written = map(sum, zip(*map(unsupported_cells, scored), strict=True))
    best = over_trials(scores, max)
    return Summary(
        episodes=len(scored),
        outages=len(episodes) - len(scored),
        item_f1=estimate(task_means(scored, "item_f1"), families),
        row_f1=estimate(task_means(scored, "row_f1"), families),
        column_f1=estimate(task_means(scored, "column_f1"), families),
        success=estimate(task_means(scored, "success"), families),
        max_n=best,
        pass_n=best["success"],
        entity_accuracy=entity_accuracy(score for _, score in scores),
        utility=estimate(task_utilities(scored, token_price), families),
        valid_calls=valid_calls(scored),
        unsupported_cells=unsupported / (written or 1),
        tokens=fmean(episode.tokens for episode in scored),
        searches=fmean(episode.searches for episode in scored),
        seconds=fmean(episode.seconds for episode in scored),
        stops=dict(Counter(str(agent.stop) for episode in scored for agent in episode.agents)),
        budgets_hit=dict(Counter(str(name) for episode in scored for name in episode.budgets_hit).most_common()),
    )


def task_means(episodes: Sequence[Episode], metric: str) -> dict[str, float]:
    return by_task(episodes, lambda episode: getattr(episode.score, metric))


def task_utilities(episodes: Sequence[Episode], token_price: float) -> dict[str, float]:
    tokens = by_task(episodes, lambda episode: episode.tokens)
    return {
        task: net_return(score, tokens[task], token_price) for task, score in task_means(episodes, "item_f1").items()
    }


def by_task(episodes: Sequence[Episode], measure: Callable[[Episode], float]) -> dict[str, float]:
    """The mean over each task's scored trials."""
    trials = defaultdict(list)
    for episode in episodes:
        if episode.score:
            trials[episode.task_id].append(measure(episode))
    return {task: fmean(values) for task, values in trials.items()}


def valid_calls(episodes: Sequence[Episode]) -> float:
    """The share of attempted calls that got a result and not an error. 0 if there were none."""
    results = [result for episode in episodes for turn in episode.turns() for result in turn.results]
    return fmean(not result.error for result in results) if results else 0.0
