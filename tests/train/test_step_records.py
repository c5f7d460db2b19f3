"""What a step stores about each turn is what its trainer was given."""

from collections import Counter

import pytest
from steps import GAME, TIED, play_step, spelled, trained_runs

from rowcall.rollout.episode import Episode
from rowcall.rollout.store.jsonl import read_jsonl
from rowcall.train.gain.forks import Forks
from rowcall.train.rl.orchestrator import store_step

KINDS = {
    "whole episodes": {"credit": "shared"},
    "forks": {"fork_share": 0.6},
    "dispatch groups": {"groups_per_step": 0, "dispatch_groups": 5, "dispatch_tasks": 2},
    "all": {"fork_share": 0.3, "dispatch_groups": 3, "dispatch_tasks": 1},
}


def stored(folder, played):
    store_step(folder, 1, played)
    forks = folder / "forks" / "step-000001.jsonl"
    episodes = list(read_jsonl(folder / "episodes" / forks.name, Episode))
    return episodes, list(read_jsonl(forks, Forks)) if forks.exists() else []


@pytest.mark.parametrize("kl", [0, 0.1])
@pytest.mark.parametrize("kind", KINDS)
def test_stored_marks_and_advantages_add_up_to_the_forwarded_samples(kind, kl, tmp_path):
    step, played = play_step(kl=kl, **KINDS[kind])
    episodes, forks = stored(tmp_path, played)
    turns = [turn for episode in episodes for turn in episode.turns()]
    turns += [turn for record in forks for own in record.continuations for turn in own.turns]
    marked, pushed = Counter(), Counter()
    for turn in turns:
        if (own := turn.training) and own.forwarded is not None:
            marked[tuple(spelled(turn.reply)), own.forwarded] += 1 / own.copies
            pushed[tuple(spelled(turn.reply)), own.forwarded] += own.weight * own.advantage
    forwarded = Counter((run, sample.advantage) for sample in step.samples for run in trained_runs(sample))
    assert any(advantage for _, advantage in forwarded) and dict(marked) == pytest.approx(dict(forwarded))
    assert dict(pushed) == pytest.approx({key: key[1] * count for key, count in forwarded.items()}, abs=1e-8)
    assert bool(kl) == any(advantage == 0 for _, advantage in forwarded)


def test_copies_whose_advantages_cancel_keep_them_on_record_and_are_not_forwarded(tmp_path):
    planners = [episode.agents[0].turns[0].training for episode in stored(tmp_path, play_step()[1])[0]]
    assert any(own.advantage for own in planners) and {(own.copies, own.forwarded) for own in planners} == {(4, None)}


def test_a_dispatch_group_names_its_episode_which_is_not_trained_on_itself(tmp_path):
    played = play_step(TIED, dispatch_groups=8, dispatch_tasks=2)[1]
    episodes, groups = stored(tmp_path, played)
    assert [group.episode for group in groups] == [4] * 4 + [5] * 4
    assert not any(turn.training for episode in episodes[4:] for turn in episode.turns())
    assert stored(tmp_path, play_step(GAME)[1])[1] == []  # the step is taken again, without any
