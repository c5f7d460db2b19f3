import numpy as np
import pytest

from rowcall.rewards.stats import bootstrap
from rowcall.rewards.stats.bootstrap import estimate, paired_gain


def test_intervals_cover_the_truth_when_tasks_of_a_family_move_together(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 300)
    rng = np.random.default_rng(0)
    families = {f"{family}-{task}": str(family) for family in range(40) for task in range(5)}
    covered = 0
    for _ in range(200):
        level = rng.uniform(size=40)
        interval = estimate({task: level[int(family)] for task, family in families.items()}, families)
        covered += interval.low <= 0.5 <= interval.high
    assert 178 <= covered <= 198


def test_pairing_finds_a_gain_that_the_spread_of_tasks_would_hide():
    before = {str(task): task / 40 for task in range(30)}
    after = {task: score + 0.02 for task, score in before.items()}
    families = {task: task for task in before}
    assert estimate(after, families).low < estimate(before, families).mean
    assert paired_gain(before, after, families).low == pytest.approx(0.02)


def test_one_family_gives_no_interval():
    assert estimate({"a": 0.0, "b": 1.0}, {"a": "f", "b": "f"}) == bootstrap.Estimate(0.5)
