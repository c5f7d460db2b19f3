"""What GRPO maximises, and each agent's share of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import isawaitable
from math import isfinite
from numbers import Real
from typing import Any

from rowcall.configs.code import load_code
from rowcall.configs.errors import InputError
from rowcall.configs.rewards import ITEM_F1, Reward
from rowcall.rewards.returns import net_return
from rowcall.rewards.scorer.table import Row
from rowcall.rewards.write_log import Key, TableLog, identity
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.grounding import Grounding
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Episode
from rowcall.rollout.play import Environment
from rowcall.rollout.scoring.rescoring import Rescorer
from rowcall.train.counterfactual import Counterfactual, Counterfactuals, has_own_writes


@dataclass(frozen=True, slots=True)
class Return:
    total: float
    item_f1: float
    """Without guesses, if they earn nothing."""
    rewards: Mapping[str, float]
    """The user's own, by name and before their weights."""


@dataclass(frozen=True, slots=True)
class Objective:
    """An episode's return is the weighted sum of its rewards, less the price of its tokens."""

    rewards: Sequence[Reward] = (Reward(function=ITEM_F1),)
    token_price: float = 0.0
    grounded: bool = True

    def functions(self) -> dict[str, Callable[[Task, Episode], Any]]:
        return {reward.name: load_code(reward.function) for reward in self.rewards if reward.function != ITEM_F1}

    async def of(self, episode: Episode, task: Task) -> Return:
        assert episode.score is not None
        own = {name: await _call(name, function, task, episode) for name, function in self.functions().items()}
        return self.weighed(episode.score.item_f1, episode.tokens, own)

    def weighed(self, item_f1: float, tokens: int, own: dict[str, float]) -> Return:
        values = own | {ITEM_F1: item_f1}
        weighted = sum(reward.weight * values[reward.name] for reward in self.rewards)
        return Return(net_return(weighted, tokens, self.token_price), item_f1, own)


class Credit:
    """One scored episode's return, and its sub-agents' difference rewards."""

    def __init__(
        self, episode: Episode, task: Task, environment: Environment, objective: Objective, root: "Credit | None" = None
    ) -> None:
        """`root` is that of the episode which this one was forked from."""
        self.episode, self.task, self.environment, self.objective = episode, task, environment, objective
        self._grounding: Grounding | None = None
        self._rescorer: Rescorer | None = None
        if objective.grounded and not task.answers:
            self._grounding = Grounding(episode, task.key, root._grounding if root else None)

    def fork(self, episode: Episode) -> "Credit":
        return Credit(episode, self.task, self.environment, self.objective, self)

    async def whole(self) -> Return:
        table = self._grounding.table() if self._grounding else self.episode.table()
        score = await self.environment.grader.score(self.task, table, self.episode.answer)
        return await self.objective.of(replace(self.episode, score=score), self.task)

    async def shares(self, agents: Sequence[Agent], whole: Return, policies: Policies, seed: int) -> dict[int, float]:
        """The return less what it would be without each agent. Sub-agents also get their `credit` put on record."""
        shares = {agent.id: whole.total for agent in agents}
        if not (subagents := [agent for agent in agents if agent.id]):
            return shares
        counterfactuals, on_tables = Counterfactuals(self.episode), {len(self.episode.replaced): self}
        for agent in subagents:
            agent.credit = whole.item_f1
            if has_own_writes(self.episode, self.task):
                other = counterfactuals.without(agent)
                if (table := len(other.actual.replaced)) not in on_tables:
                    on_tables[table] = Credit(other.actual, self.task, self.environment, self.objective)
                without = await on_tables[table]._without(other, policies, hash((seed, agent.id)))
                agent.credit, shares[agent.id] = whole.item_f1 - without.item_f1, whole.total - without.total
        return shares

    async def _without(self, other: Counterfactual, policies: Policies, seed: int) -> Return:
        if other.unfilled:
            episode, _ = await other.played_out(policies, self.environment.retrieval, seed)
            return await self.fork(episode).whole()
        redone, grader = other.changed_rows(), self.environment.grader
        if self._rescorer is None:
            rows = self._rows(self._grounding.log if self._grounding else self.episode.log())
            self._rescorer = await Rescorer.of(self.task, grader, redone.snapshot().columns, rows)
        score = await self._rescorer.score(other.changed, self._rows(redone).values(), self.episode.answer)
        if self.objective.functions():  # which are given the whole episode
            return await self.objective.of(replace(other.episode, score=score), self.task)
        return self.objective.weighed(score.item_f1, other.tokens, {})

    def _rows(self, log: TableLog) -> dict[Key, Row]:
        if self._grounding:
            return self._grounding.rows(log)
        return dict(zip(map(identity, log.rows()), log.snapshot().rows, strict=True))


async def _call(name: str, function: Callable[[Task, Episode], Any], task: Task, episode: Episode) -> float:
    try:
        value = function(task, episode)
        value = await value if isawaitable(value) else value
    except Exception as error:  # whatever its kind, it must not pass for an outage or a time limit
        raise RuntimeError(f"the reward {name} failed on the task {task.id}") from error
    if not (isinstance(value, Real) and isfinite(value)):
        raise InputError(f"the reward {name} gave {value!r} on the task {task.id}, and must give a finite number")
    return float(value)
