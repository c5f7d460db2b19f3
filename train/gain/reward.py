"""Δ(x) as a reward: a search-or-stop turn is paid its own net return less the value of its state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from rowcall.configs.errors import OutageError
from rowcall.configs.training import GrpoConfig
from rowcall.rewards.advantage import advantage, state_value
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Move, Role
from rowcall.rollout.fork import State
from rowcall.rollout.play import Environment
from rowcall.train.credit import assign_credit, own_return
from rowcall.train.gain.forks import Forks, forks_of


@dataclass(frozen=True, slots=True)
class Branch:
    """The state's agent as it went on in one continuation."""

    agent: Agent
    move: Move
    net_return: float
    sampled_tokens: int


@dataclass(frozen=True, slots=True)
class ForkedTurn:
    state: State
    advantages: list[tuple[Agent, float]]
    """The episode's own take of the turn and then the policy's other takes, with advantages that average over them."""
    sampled_tokens: int
    record: Forks


async def fork_turn(
    state: State, task: Task, policies: Policies, environment: Environment, grpo: GrpoConfig, seed: int
) -> ForkedTurn:
    """The policy takes the turn `forks` more times, and each take is paired with a fork forced the other way."""

    async def branch(number: int, forced: Move | None) -> Branch:
        guided = replace(policies, guide=state.steer(forced) if forced else None)
        fork = await state.fork(task, guided, environment, hash((seed, number, forced is None)))
        if fork.outage:
            raise OutageError(fork.outage)
        agent = fork.agents[state.agent]
        await assign_credit(fork, [agent] if state.agent else [], task, environment.grader)
        move = forced or agent.move(agent.turns[state.turn])
        return Branch(agent, move, own_return(fork, agent, grpo.token_price), fork.sampled_tokens - before)

    before = state.rewind().sampled_tokens
    free = await together(branch(number, None) for number in range(grpo.forks))
    # Where every take agrees, the other move has no weight in the state's value, so it is not played.
    contested = len({take.move for take in free}) > 1
    forced = await together(branch(number, _other(take.move)) for number, take in enumerate(free) if contested)

    own = state.episode.agents[state.agent]
    advantages = [(own, advantage(own_return(state.episode, own, grpo.token_price), _value(free, forced)))]
    # A finder's forks go on without the planner's say, so their returns are only good as a baseline.
    for at, take in enumerate(free if own.role is not Role.FINDER else ()):
        others = _value(free[:at] + free[at + 1 :], forced[:at] + forced[at + 1 :])
        advantages.append((take.agent, advantage(take.net_return, others)))
    sampled = sum(take.sampled_tokens for take in free + forced)
    record = forks_of(state, "net return", [(take.move, take.agent, take.net_return) for take in free + forced])
    return ForkedTurn(state, [(agent, value / len(advantages)) for agent, value in advantages], sampled, record)


def _value(free: Sequence[Branch], forced: Sequence[Branch]) -> float:
    returns = {move: [take.net_return for take in (*free, *forced) if take.move is move] for move in Move}
    chance = fmean(take.move is Move.SEARCH for take in free)
    return state_value(returns[Move.SEARCH], returns[Move.STOP], chance)


def _other(move: Move) -> Move:
    return Move.STOP if move is Move.SEARCH else Move.SEARCH
