"""GRPO steps that a script plays through the real collector, so that their groups have ties, copies and slips."""

from contextlib import nullcontext
from random import Random

import numpy as np
from games import CREATE, FILL, STOP, TASK, add, find, job_of, method, search, world, write

from rowcall.models.calls import parse_reply
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.episode import Turn
from rowcall.rollout.policies.tokens import next_prompt_ids
from rowcall.train.rl.collector import Scheduled, collect_step

GAME = {
    "planner": [[CREATE + find("one")], [FILL]],
    "one": [[search("list")], [add("A", "B")]],
    "A": [[search("A")], [write(v="a", w="aa"), write(v="wrong", w="aa")]],
    "B": [[search("B"), STOP], [write(v="b", w="bb")]],
}
TIED = GAME | {"A": [[search("A")], [write(v="a", w="aa")]], "B": [[search("B")], [write(v="b", w="bb")]]}
_FORCED = {"search": search("B"), "write_cells": write(v="guess"), "fill_cells": FILL, "find_rows": find("none")}


def spelled(reply):
    """Stands in for a reply's token ids."""
    return list(repr(reply).encode())


class Player:
    def __init__(self, game, chat):
        self.game, self.chat = game, chat

    async def act(self, agent, seed, tool=""):
        turns = self.game.get(job_of(agent), ())[len(agent.turns) :]
        reply = parse_reply(_FORCED[tool] if tool else Random(seed).choice(turns[0]) if turns else STOP)
        read = next_prompt_ids(self.chat, agent) if self.chat else list(agent.prompt.encode())
        ids = self.chat.write(reply) if self.chat else spelled(reply)
        return Turn(reply, "script", len(ids), read, ids, [-0.1] * len(ids))


def play_step(game=GAME, chat=None, task=TASK, **grpo):
    """Every task of the step is the same one."""
    own, player, environment = (
        method(price=0, **{"groups_per_step": 1, "group_size": 4} | grpo),
        Player(game, chat),
        world(),
    )
    tasks = [Scheduled(task, environment, seed, weight=1 + seed) for seed in range(own.grpo.tasks_per_step)]
    return run_blocking(collect_step(tasks, lambda: nullcontext(Policies(player, player)), own))


def trained_runs(sample):
    """The ids of each turn that a sample trains."""
    edges = np.flatnonzero(np.diff(sample.trained, prepend=False, append=False))
    return [tuple(sample.ids[start:end].tolist()) for start, end in zip(edges[::2], edges[1::2], strict=True)]
