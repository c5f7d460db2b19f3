"""Credit and the Δ(x) advantage, on tasks small enough to play every possible episode through the real code."""

import asyncio
from collections import defaultdict
from math import prod

import numpy as np
import pytest
from helpers import Script, call, environment_of, play_script

from rowcall.configs.training import GrpoConfig
from rowcall.models.calls import parse_reply
from rowcall.rewards.advantage import Job, cell_advantages, net_return, state_value
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Role, Turn
from rowcall.rollout.fork import choices
from rowcall.rollout.scoring.grading import Grader
from rowcall.train.credit import assign_credit
from rowcall.train.gain.reward import ForkedTurn, fork_turn
from rowcall.train.rl.groups import Rewarded, play_rewarded
from rowcall.train.rl.steps import grpo_step, turn_advantages

TASK = Task("t", "train", "?", ("k",), Table(("k", "v", "w"), (("A", "a", "aa"), ("B", "b", "bb"))))
CREATE, FILL, STOP = call("create_table", key=["k"], columns=["v", "w"]), call("fill_cells"), "Done."
SEARCH, PRICE = call("search", query="anything"), 0.5


def find(task):
    return call("find_rows", task=task)


def add(*rows):
    return call("add_rows", rows=rows)


def write(**cells):
    return call("write_cells", cells=cells)


# Each agent's options, by what it was sent to do and by its turn. The late finder runs beside A's filler.
TABLE_GAME = {
    ("planner", 0): [CREATE + find("one"), CREATE + find("one") + find("two")],
    ("planner", 1): [FILL + find("late")],
    ("one", 0): [STOP, add("A"), add("A", "false")],
    ("two", 0): [add("A"), add("B")],
    ("late", 0): [add("A"), add({"k": "A", "v": "a"})],
    ("A", 0): [STOP, write(v="a"), write(v="wrong")],
    ("A", 1): [STOP, write(v="a")],
    ("B", 0): [STOP, write(v="b", w="bb")],
}
SEARCH_GAME = {
    ("planner", 0): [CREATE + find("one")],
    ("planner", 1): [FILL, STOP],
    ("one", 0): [add("A"), add("A", "false")],
    ("A", 0): [SEARCH, STOP],
    ("A", 1): [write(v="a", w="aa"), write(v="a") + write(v="wrong", w="aa")],
}
FORCED = {"search": SEARCH, "write_cells": write(v="guess"), "fill_cells": FILL, "find_rows": find("none")}


class Chooser:
    """A softmax policy over a game's options, which makes the choices that it is told to, and then the first ones."""

    def __init__(self, game, logits, path):
        self.game, self.logits, self.path, self.made = game, logits, path, []

    async def act(self, agent, seed, tool=""):
        job = "planner" if agent.role is Role.PLANNER else (*agent.assignment.row, agent.assignment.task)[0]
        state = job, len(agent.turns)
        options, pick = [FORCED[tool]] if tool else self.game.get(state, [STOP]), 0
        if len(options) > 1:
            pick = self.path[len(self.made)] if len(self.made) < len(self.path) else 0
            self.made.append((state, pick))
        tokens = len(options[pick])
        return Turn(parse_reply(options[pick]), (state, pick) if len(options) > 1 else None, tokens, [0], [1] * tokens)


def chances(logits):
    return np.exp(logits) / np.exp(logits).sum()


def every_outcome(game, logits, job):
    """Each way that a job can go, as its choices and its result."""

    async def explore():
        outcomes, paths = [], [[]]
        while paths:
            player = Chooser(game, logits, path := paths.pop())
            result = await job(Policies(player, player))
            outcomes.append((player.made, result))
            picks = [pick for _, pick in player.made]
            for at, (state, _) in list(enumerate(player.made))[len(path) :]:
                paths += [[*picks[:at], other] for other in range(1, len(game[state]))]
        return outcomes

    return asyncio.run(explore())


def chance(made, logits):
    return prod(chances(logits[state])[pick] for state, pick in made)


def true_gradient(episodes, logits):
    """By finite differences of the expected return, which knows nothing of advantages."""

    def expected(state, shift):
        moved = logits | {state: logits[state] + shift}
        return sum(
            chance(made, moved) * net_return(r.episode.score.item_f1, r.episode.tokens, PRICE) for made, r in episodes
        )

    steps = {state: np.eye(len(own)) * 1e-5 for state, own in logits.items()}
    return np.array(
        [(expected(state, step) - expected(state, -step)) / 2e-5 for state in logits for step in steps[state]]
    )


class Estimator:
    """Adds up advantage times the gradient of the log-prob, as the trainer does."""

    def __init__(self, logits):
        self.logits, self.advantages = logits, defaultdict(float)

    def add(self, weight, advantages):
        for agent, turns, advantage in advantages:
            for turn in turns:
                self.advantages[agent.turns[turn].policy] += weight * advantage

    def gradient(self):
        totals = [
            np.array([self.advantages[state, pick] for pick in range(len(own))]) for state, own in self.logits.items()
        ]
        return np.concatenate([t - t.sum() * chances(own) for t, own in zip(totals, self.logits.values(), strict=True)])


def setting(towns, game, credit):
    rng, grpo, environment = (
        np.random.default_rng(0),
        GrpoConfig(credit=credit, token_price=PRICE),
        environment_of(towns),
    )
    logits = {state: rng.normal(size=len(options)) for state, options in game.items() if len(options) > 1}
    episodes = every_outcome(
        game, logits, lambda policies: play_rewarded(TASK, 0, policies, environment, grpo, "both", 0)
    )
    assert sum(chance(made, logits) for made, _ in episodes) == pytest.approx(1)
    return logits, grpo, environment, episodes


@pytest.mark.parametrize("credit", ["shared", "cell"])
def test_credit_gives_the_exact_gradient_of_the_expected_return(towns, credit):
    logits, grpo, _, episodes = setting(towns, TABLE_GAME, credit)
    estimator, weighted = Estimator(logits), [(chance(made, logits), played) for made, played in episodes]
    for at, (own, one) in enumerate(weighted):
        for other, two in weighted[at:]:  # each group of two, in either order, holds two episodes' worth
            estimator.add(own * other / (2 if one is two else 1), turn_advantages([one, two], "both", grpo))
    expected = true_gradient(episodes, logits)
    assert np.abs(expected).min() > 1e-4
    assert estimator.gradient() == pytest.approx(expected, abs=1e-8)


def test_the_search_gain_gives_the_exact_gradient_of_the_expected_return(towns):
    logits, grpo, environment, episodes = setting(towns, SEARCH_GAME, "cell")
    grpo, estimator, forced = grpo.model_copy(update={"forks": 2}), Estimator(logits), 0
    for made, played in episodes:
        # Turns that are no choice between searching and stopping are the same in every episode of this game.
        for state in choices(played.episode, TASK):
            for drawn, turn in every_outcome(
                SEARCH_GAME, logits, lambda t, s=state: fork_turn(s, TASK, t, environment, grpo, 0)
            ):
                advantages = [(agent, {state.turn}, advantage) for agent, advantage in turn.advantages]
                estimator.add(chance(made, logits) * chance(drawn, logits), advantages)
                forced += any(agent.turns[state.turn].forced for agent, _ in turn.advantages)
    assert estimator.gradient() == pytest.approx(true_gradient(episodes, logits), abs=1e-8)
    assert forced == 0


def test_searching_is_paid_the_gain_that_the_policy_does_not_yet_expect():
    value = state_value(searched=[0.7, 0.9], stopped=[0.5], chance=0.25)
    assert (0.8 - value, 0.5 - value) == pytest.approx((0.75 * 0.3, -0.25 * 0.3))


def test_a_forked_turn_is_paid_by_its_forks_alone_and_turns_without_advantage_are_not_forwarded(towns):
    _, grpo, _, episodes = setting(towns, SEARCH_GAME, "cell")
    episode = max((played.episode for _, played in episodes), key=lambda episode: episode.score.item_f1)
    state, filler = list(choices(episode, TASK))[-1], episode.agents[-1]
    tied = [Rewarded(episode, [ForkedTurn(state, [(filler, 0.25), (filler, 0.0)], 0, record=None)]), Rewarded(episode)]
    step = grpo_step([tied], "both", grpo)
    [sample] = step.samples
    assert (sample.advantage, sample.trained.sum()) == (0.25, len(filler.turns[1].sampled_ids))
    assert step.tokens == 2 * episode.sampled_tokens


class ByJob(Script):
    async def act(self, agent, seed, tool=""):
        job = "planner" if agent.role is Role.PLANNER else (*agent.assignment.row, agent.assignment.task)[0]
        return await Script(**{agent.role: self.lines.get(job, [])}).act(agent, seed)


def credits(towns, **lines):
    episode = play_script(towns, ByJob(**lines), TASK)
    asyncio.run(assign_credit(episode, episode.agents[1:], TASK, Grader()))
    return {(*a.assignment.row, a.assignment.task)[0]: round(a.credit, 9) for a in episode.agents[1:]}


def test_a_sub_agent_is_paid_for_its_cells_and_a_finder_for_its_rows(towns):
    planner = [CREATE + find("one") + find("two") + find("idle"), FILL]
    advantages = credits(towns, planner=planner, one=[add("A", "B")], two=[add("false")], A=[write(v="a", w="no")])
    assert advantages == pytest.approx(
        {"one": 6 / 15, "two": 6 / 15 - 6 / 12, "idle": 0, "A": 2 / 15, "B": 0, "false": 0}
    )


def test_copying_and_hoarding_earn_nothing(towns):
    planner, hoard = [CREATE + find("one") + find("two"), FILL], add({"k": "A", "v": "a", "w": "aa"})
    assert credits(towns, planner=planner, one=[add("A")], two=[hoard])["two"] == 0
    assert credits(towns, planner=planner, one=[hoard], two=[add("A")])["one"] == 0


@pytest.mark.parametrize(("value", "credit"), [("a", 0), ("wrong", -2 / 9)])
def test_overwriting_anothers_right_cell_earns_nothing_or_costs(towns, value, credit):
    lines = {"one": [add("A")], "late": [add({"k": "A", "v": "a"})], "A": [SEARCH, SEARCH, write(v=value)]}
    assert credits(towns, planner=[CREATE + find("one"), FILL + find("late")], **lines)["A"] == pytest.approx(credit)


def test_a_baseline_comes_from_the_same_job_in_other_episodes_or_else_from_the_role():
    small, large, unseen = Job("filler", "A", 1), Job("filler", "B", 2), Job("filler", "C", 4)
    group = [[(small, 0.5), (unseen, 1.0)], [(small, 0.1), (large, 0.6)]]
    assert cell_advantages(group) == [pytest.approx([0.4, 1.0 - 4 * 0.2]), pytest.approx([-0.4, 0.6 - 2 * 0.375])]
