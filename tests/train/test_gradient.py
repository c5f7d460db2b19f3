"""Every estimator's expected update, over all the episodes of a game, against the true gradient of the return."""

import asyncio
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from games import (
    CREATE,
    FILL,
    STOP,
    TASK,
    Softmax,
    add,
    every_outcome,
    find,
    job_of,
    method,
    search,
    world,
    write,
    write_rows,
)
from helpers import call

from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.fork import choices
from rowcall.rollout.play import play
from rowcall.rollout.policies.reuse import Reusing
from rowcall.train.gain.reward import fork_turn
from rowcall.train.returns import Credit
from rowcall.train.rl.dispatch import chances, dispatches, draw, play_group
from rowcall.train.rl.groups import Trained, play_rewarded, trained_turns
from rowcall.train.rl.schedule import Schedule, Visit

LIST = search("list")
# The late finder runs beside A's filler.
LEAN = {
    "planner": [[CREATE + find("one"), CREATE + find("one") + find("two")], FILL + find("late")],
    "one": [[STOP, add("A"), add("A", "false")]],
    "two": [[add("A"), add("B")]],
    "late": [[add("A"), add({"k": "A", "v": "a"})]],
    "A": [[STOP, write(v="a"), write(v="wrong")], [STOP, write(v="a")]],
    "B": [[STOP, write(v="b", w="bb")]],
}


def if_shown(text, correction):
    return lambda planner: (
        [correction, call("count_rows")] if text in planner.turns[4].results[0].text else call("count_rows")
    )


CORRECTIONS = [
    call("read_table"),
    if_shown("A | wrong", call("update_cell", row="A", column="v", value="a")),
    if_shown("false", call("reject_rows", rows=["false"], reason="no")),
]
OVERLAPS_AND_CORRECTIONS = {
    "planner": [CREATE + find("one") + find("two"), FILL, find("gaps"), FILL, *CORRECTIONS],
    "one": [LIST, [add("A"), add("A", "false"), STOP]],
    "two": [LIST, [add("A"), add("B"), add({"k": "A", "v": "wrong"})]],
    "gaps": [LIST, add("B")],
    "A": [search("A"), [write(v="a", w="aa"), write(v="wrong", w="aa")]],
    "B": [search("B"), write(v="b", w="bb")],
}
RETRIES = {
    "planner": [CREATE + find("one"), FILL, FILL],
    "one": [LIST, [add("A"), add("A", "B")]],
    "A": [[search("A"), search("B")], [write(v="a", w="aa"), STOP]],
    "B": [search("B"), [write(v="b", w="bb"), write(v="b")]],
}


def if_told(told, untold):
    return lambda agent: told if "try B" in agent.prompt + str(agent.turns) else untold


BOARD = {
    "planner": [CREATE + find("one") + find("two"), FILL],
    "one": [[add("A"), add("A") + call("post", note="try B")]],
    "two": [add("B")],
    "A": [[write(v="a", w="aa"), write(v="a", w="aa") + call("post", note="try B")]],
    "B": [LIST, [call("read_board"), LIST], if_told([write(v="b", w="bb"), STOP], [write(v="b"), STOP])],
}
DEEP = {
    "planner": [
        CREATE + find("one"),
        [FILL, call("fill_cells", columns=["v"])],
        call("read_table"),
        lambda planner: [call("answer", answer=own) for own in ("no", "a" if "| a" in str(planner.turns) else "b")],
    ],
    "one": [LIST, [add("A"), add("B")]],
    "A": [search("A"), [write(v="a"), write(v="wrong")]],
}
FULL = {"system": "table-as-search"}
BATCHED = FULL | {"rows_per_filler": 2}
A, B, BOTH = ["A", "a", "aa"], ["B", "b", "bb"], search(["A", "B", "false"])
# A filler does worse with more rows, or other ones, so credit must not depend on who was batched with whom.
BATCHES = {
    "planner": [CREATE + find("one") + find("two"), FILL],
    "one": [LIST, [add("A"), add("false"), add(["A", "wrong", None]), STOP]],
    "two": [LIST, [add("A", "B"), add("B")]],
    "A": [BOTH, [write_rows(A), STOP]],
    "B": [BOTH, write_rows(B)],
    "AB": [BOTH, [write_rows(A), write_rows(["A", "a", None], ["B", None, "bb"])]],
}
SECOND_BATCHES = {
    "planner": [CREATE + find("one"), FILL, FILL],
    "one": [LIST, add("A", "x", "B", "y")],
    "Ax": [BOTH, [write_rows(A, ["x", "1", "1"]), write_rows(["x", "1", "1"])]],
    "By": [BOTH, [write_rows(B, ["y", "1", "1"]), write_rows(["y", "1", "1"])]],
    "A": [BOTH, [write_rows(A), STOP]],
    "B": [BOTH, write_rows(B)],
}
REPEATS = Task("r", "train", "?", ("k",), Table(TASK.gold.columns, (tuple(A), ("A", "b", "bb"))))
KEYS = {
    "planner": [
        CREATE + find("one") + find("two"),
        FILL,
        lambda planner: call("update_cell", row="false", column="k", value="A" if "1 rows" in str(planner) else "B"),
    ],
    "one": [LIST, [add("false"), add(["A", "a", None], ["A", "b", None])]],
    "two": [LIST, [add("A {2}"), STOP]],
    "false": [BOTH, [write_rows(["false", "a", "aa"]), STOP]],
    "AA {2}": [BOTH, [write_rows(["A", "aa"], ["A {2}", "bb"]), write_rows(["A", "bb"])]],
    "A {2}": [BOTH, [write_rows(["A {2}", "b", "bb"]), STOP]],
}


def replaced_if_wrong(planner):
    fresh = call("create_table", key=["v"], columns=["k", "w"], replace=True) + find("late")
    return fresh if "3 rows" in str(planner) else FILL


REPLACED = {
    "planner": [CREATE + find("one") + find("two"), replaced_if_wrong, FILL],
    "one": [LIST, [add("A"), add("A", "false")]],
    "two": [LIST, [add(B), add("B")]],
    "late": [LIST, [add(["a", "A", None]), STOP]],
    "A": [BOTH, [write_rows(A), STOP]],
    "a": [BOTH, [write_rows(["a", "aa"]), STOP]],
}
DEEP_TASK = Task("d", "train", "?", answers=("a",))


def played(game, environment, own, task=TASK):
    policy = Softmax(every_outcome(game, lambda policies: play_rewarded(task, 0, policies, environment, own, 0)))
    assert sum(policy.chance(made) for made, _ in policy.outcomes) == pytest.approx(1)
    return policy


def assert_exact(policy):
    expected = policy.true_gradient()
    assert np.abs(expected).min() > 1e-5
    assert policy.estimated_gradient() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    ("game", "limits", "task", "own"),
    [
        pytest.param(LEAN, {}, TASK, method(credit="shared"), id="shared"),
        pytest.param(LEAN, {}, TASK, method(), id="lean"),
        pytest.param(OVERLAPS_AND_CORRECTIONS, FULL, TASK, method(grounded=True), id="overlaps and corrections"),
        pytest.param(RETRIES, FULL, TASK, method(grounded=True), id="second fillers and guesses"),
        pytest.param(BATCHES, BATCHED, TASK, method(grounded=True), id="batches"),
        pytest.param(SECOND_BATCHES, BATCHED, TASK, method(), id="second batches"),
        pytest.param(KEYS, BATCHED, REPEATS, method(), id="repeated and corrected keys"),
        pytest.param(REPLACED, BATCHED, TASK, method(), id="a replaced table"),
        pytest.param(BOARD, {"board": True}, TASK, method(), id="board"),
        pytest.param(DEEP, FULL, DEEP_TASK, method(grounded=True), id="deep"),
    ],
)
def test_groups_of_whole_episodes_give_the_exact_gradient(game, limits, task, own):
    policy = played(game, world(**limits), own, task)
    weighted = [(policy.chance(made), rewarded) for made, rewarded in policy.outcomes]
    for at, (chance, one) in enumerate(weighted):
        for other, two in weighted[at:]:  # each group of two, in either order, holds two episodes' worth
            policy.add(chance * other / (2 if one is two else 1), trained_turns([one, two], "both", "rloo"))
    assert_exact(policy)


def test_the_search_gain_gives_the_exact_gradient():
    game = {
        "planner": [CREATE + find("one"), [FILL, STOP]],
        "one": [[add("A"), add("A", "false")]],
        "A": [[search("A"), STOP], [write(v="a", w="aa"), write(v="a") + write(v="wrong", w="aa")]],
    }
    policy = played(game, environment := world(), own := method())
    for made, rewarded in policy.outcomes:
        root = Credit(rewarded.episode, TASK, environment, own.objective)
        # Turns that are no choice between searching and stopping are the same in every episode of this game.
        for state in choices(rewarded.episode, TASK):
            value = rewarded.shares.get(state.agent, rewarded.whole.total)
            for drawn, turn in every_outcome(game, lambda p, s=state, v=value, r=root: fork_turn(s, v, r, p, 2, 0)):
                trained = [Trained(agent, {state.turn}, own, 1 / len(turn.takes)) for agent, own in turn.takes]
                policy.add(policy.chance(made) * policy.chance(drawn), trained)
                assert not any(agent.turns[state.turn].forced for agent, _ in turn.takes)
    assert_exact(policy)


DISPATCHED = {
    "planner": [[CREATE + find("one"), CREATE + find("one") + find("two")], FILL],
    "one": [LIST, [add("A"), add("A", "false")]],
    "two": [LIST, add("A", "B")],
    "A": [[search("A"), LIST], write(v="a", w="aa")],
    "B": [search("B"), write(v="b", w="bb")],
}
DISPATCHED_IN_BATCHES = {
    "planner": [CREATE + find("one") + find("two"), FILL],
    "one": [LIST, [add("A"), add("A", "B")]],
    "two": [LIST, add("false")],
    "A": [BOTH, write_rows(A)],
    "AB": [[BOTH, search("B")], write_rows(A, B)],
}


@pytest.mark.parametrize(
    ("game", "rows", "jobs", "reuse"),
    [
        (DISPATCHED, 1, ("planner", "one", "A"), True),
        (DISPATCHED, 1, ("planner", "one", "A"), False),
        (DISPATCHED_IN_BATCHES, 2, ("one", "AB"), True),
    ],
)
def test_dispatch_groups_give_the_exact_gradient(game, rows, jobs, reuse):
    environment, own = world(subagents=5, rows_per_filler=rows), method(grounded=True, group_size=2, reuse=reuse)
    policy = played(game, environment, own)

    async def one_agents_group(policies, job):
        recording = replace(policies, subagent=Reusing(policies.subagent, turns := {}))
        root = Credit(await play(TASK, 0, recording, environment, 0), TASK, environment, own.objective)
        sent = [own for own in await dispatches(root, "both") if job_of(own.agent) == job]
        return sent and (await play_group(sent[0], policies, own.grpo, 0, turns)).trained(1, "rloo")

    for job in jobs:
        for made, trained in every_outcome(game, partial(one_agents_group, job=job)):
            policy.add(policy.chance(made) / 2, trained)
    assert_exact(policy)


@pytest.mark.parametrize("priorities", [[5, 1, 0, 0.2, 0.2, 90], [0, 0, 0, 0], [1, 2]])
def test_each_dispatch_has_an_expected_weight_of_one_whatever_its_priority(priorities):
    offered, totals = [SimpleNamespace(priority=own, at=at) for at, own in enumerate(priorities)], [0] * len(priorities)
    for start in (np.arange(4000) + 0.5) / 4000:
        drawn = draw(offered, 3, SimpleNamespace(random=lambda start=start: start))
        assert len(drawn) == min(3, len(offered))
        for dispatch, weight in drawn:
            totals[dispatch.at] += weight / 4000
    assert totals == pytest.approx([1] * len(priorities), abs=0.01)


def test_agents_that_erred_are_drawn_before_those_that_were_right_or_could_not_be():
    game = {"planner": [CREATE + find("one"), FILL], "one": [add("A", "B", "false")]}
    game |= {"A": [write(v="a", w="aa")], "B": [write(v="x", w="xx")], "false": [write(v="x", w="xx")]}
    [(_, rewarded)] = played(game, environment := world(), own := method()).outcomes
    offered = asyncio.run(dispatches(Credit(rewarded.episode, TASK, environment, own.objective), "subagent"))
    _, right, wrong, hopeless = chances([dispatch.priority for dispatch in offered], 1)
    assert wrong > right > hopeless > 0


def test_a_task_that_keeps_tying_is_played_less_and_weighs_as_much(tmp_path):
    schedule = Schedule([(4, 1.0)], 0, tmp_path / "ties.jsonl")
    for step, (task, tied) in enumerate([(0, True), (0, True), (1, True), (1, False), (0, False)]):
        schedule.note(Visit(step, task, tied))
    resumed = Schedule([(4, 1.0)], 0, tmp_path / "ties.jsonl", first_step=4)
    tasks, weights = np.array([resumed.at(position) for position in range(4000)]).T
    assert np.bincount(tasks.astype(int)) / 4000 == pytest.approx(np.array([1, 4, 4, 4]) / 13, abs=0.02)
    assert np.bincount(tasks.astype(int), weights) / 4000 == pytest.approx([0.25] * 4, abs=0.03)


def test_data_sets_are_mixed_by_their_weights_and_not_their_sizes():
    schedule = Schedule([(2, 3.0), (50, 1.0)], 0, None)
    assert np.mean([schedule.at(position)[0] < 2 for position in range(2000)]) == pytest.approx(0.75, abs=0.03)
