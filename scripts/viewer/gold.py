"""The gold that an episode was scored against. Any other would colour its cells wrongly, and is never shown."""

from math import isclose

from rowcall.rewards.scorer.answers import is_right_answer
from rowcall.rewards.scorer.score import score_matching
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.verdicts import Verdicts
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.play import gold_fingerprint
from rowcall.scripts.viewer.records import Stored, dataset_in


def gold_of(stored: Stored) -> tuple[Task | None, str]:
    """With what the reader has to be told about it."""
    config, episode = stored.config, stored.episode
    if not (config and (episode.score or episode.outage)):
        return None, ""
    datasets = [own for folder in (config.data, *(part.data for part in config.mix)) if (own := dataset_in(folder))]
    tasks = [own.tasks[episode.task_id] for own in datasets if episode.task_id in own.tasks]
    if not tasks:
        return None, f"Shown without gold: {config.data} is gone, or no longer has this task."
    task = next((own for own in tasks if episode.gold in ("", gold_fingerprint(own))), None)
    if task is None:
        return None, "Shown without gold: this task's gold has changed since the episode was scored."
    now = by_rule(task, episode.table(), episode.answer)
    if episode.score is None or isclose(now, episode.score.item_f1, abs_tol=1e-9):
        return task, ""
    if episode.gold or config.judge:
        return task, f"Colours are decided by rule, without a judge, and add up to an Item-F1 of {now:.3f}."
    return None, f"Shown without gold: the gold or the scorer has changed, and would now give {now:.3f}."


def by_rule(task: Task, table: Table, answer: str = "") -> float:
    if task.answers:
        return float(is_right_answer(answer, task.answers, task.question, Verdicts()))
    return score_matching(task.matcher.match(table, Verdicts())).item_f1
