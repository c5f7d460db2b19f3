"""Tasks small enough to play every possible episode through the real code, under a policy with known gradients."""

import asyncio
from collections import defaultdict
from math import prod

import numpy as np
from helpers import call

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.training import GrpoConfig
from rowcall.models.calls import parse_reply
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Turn
from rowcall.rollout.play import Environment
from rowcall.rollout.search.corpus import Corpus, Page, build_index
from rowcall.train.returns import Objective
from rowcall.train.rl.groups import Method, play_rewarded

TASK = Task("t", "train", "?", ("k",), Table(("k", "v", "w"), (("A", "a", "aa"), ("B", "b", "bb"))))
PAGES = [Page("list", "A\nB\nfalse"), Page("A", "v: a\nw: aa"), Page("B", "v: b\nw: bb")]
CREATE, FILL, STOP = call("create_table", key=["k"], columns=["v", "w"]), call("fill_cells"), "Done."
PRICE = 0.5


def find(task):
    return call("find_rows", task=task)


def search(query):
    return call("search", query=query)


def add(*rows):
    return call("add_rows", rows=rows)


def write(**cells):
    return call("write_cells", cells=cells)


def write_rows(*rows):
    return call("write_cells", rows=rows)


FORCED = {"search": search("A"), "write_cells": write(v="guess"), "fill_cells": FILL, "find_rows": find("none")}


def job_of(agent):
    return (
        "planner" if agent.role.leads else "".join(gap.row[0] for gap in agent.assignment.gaps) or agent.assignment.task
    )


def world(pages=PAGES, **limits):
    agents = AgentsConfig(**{"system": "lean", "hits": 1, "phrasings": 0, "rows_per_filler": 1} | limits)
    return Environment(RetrievalTools(Corpus(build_index(pages)), agents))


def method(grounded=False, price=PRICE, **grpo):
    return Method("both", Objective(token_price=price, grounded=grounded), GrpoConfig(**grpo))


class Chooser:
    """Makes the choices that it is told to, and then the first ones.

    A game has each job's turns in order. A turn is a reply, a list of options, or a function that gives either.
    """

    def __init__(self, game, path=()):
        self.game, self.path, self.made = game, path, []

    async def act(self, agent, seed, tool=""):
        turns, pick = self.game.get(job_of(agent), ()), 0
        options = FORCED[tool] if tool else turns[len(agent.turns)] if len(agent.turns) < len(turns) else STOP
        options = options(agent) if callable(options) else options
        options = (options,) if isinstance(options, str) else tuple(options)
        state = job_of(agent), len(agent.turns), options
        if len(options) > 1:
            pick = self.path[len(self.made)] if len(self.made) < len(self.path) else 0
            self.made.append((state, pick))
        tokens = len(options[pick])
        choice = (state, pick) if len(options) > 1 else None
        return Turn(parse_reply(options[pick]), choice, tokens, [0], [1] * tokens, [-0.01] * tokens)


def play_game(game, environment=None, task=TASK, own=None):
    """One episode, with the first of all options."""
    policies = Policies(*[Chooser(game)] * 2)
    return asyncio.run(play_rewarded(task, 0, policies, environment or world(), own or method(price=0), seed=0))


def every_outcome(game, job):
    """Each way that a job can go, as its choices and its result."""

    async def explore():
        outcomes, paths = [], [[]]
        while paths:
            policy = Chooser(game, path := paths.pop())
            outcomes.append((policy.made, await job(Policies(policy, policy))))
            picks = [pick for _, pick in policy.made]
            for at, (state, _) in list(enumerate(policy.made))[len(path) :]:
                paths += [[*picks[:at], other] for other in range(1, len(state[2]))]
        return outcomes

    return asyncio.run(explore())


class Softmax:
    """Random logits for each choice in a game's episodes. It adds up gradients as the trainer does."""

    def __init__(self, outcomes):
        rng, states = np.random.default_rng(0), dict.fromkeys(state for made, _ in outcomes for state, _ in made)
        self.logits = {state: rng.normal(size=len(state[2])) for state in states}
        self.outcomes, self.advantages = outcomes, defaultdict(float)

    def chance(self, made, logits=None):
        return prod(_chances((logits or self.logits)[state])[pick] for state, pick in made)

    def add(self, chance, trained):
        for agent, turns, advantage, weight in trained:
            for turn in turns:
                self.advantages[agent.turns[turn].policy] += chance * weight * advantage

    def estimated_gradient(self):
        totals = {s: np.array([self.advantages[s, pick] for pick in range(len(own))]) for s, own in self.logits.items()}
        return np.concatenate([own - own.sum() * _chances(self.logits[state]) for state, own in totals.items()])

    def true_gradient(self):
        """By finite differences of the expected return, which knows nothing of advantages."""

        def expected(state, shift):
            moved = self.logits | {state: self.logits[state] + shift}
            return sum(self.chance(made, moved) * rewarded.whole.total for made, rewarded in self.outcomes)

        steps = [(state, step) for state, own in self.logits.items() for step in np.eye(len(own)) * 1e-5]
        return np.array([(expected(state, step) - expected(state, -step)) / 2e-5 for state, step in steps])


def _chances(logits):
    return np.exp(logits) / np.exp(logits).sum()
