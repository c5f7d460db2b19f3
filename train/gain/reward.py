"""Δ(x) as a reward: a search-or-stop turn's advantage is its own net return less the value of its state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from rowcall.configs.errors import OutageError
from rowcall.rewards.returns import rounded, state_value
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.concurrency import together
from rowcall.rollout.episode import Agent, Move, Role, Stop
from rowcall.rollout.fork import State
from rowcall.train.gain.forks import Forks, forks_of
from rowcall.train.returns import Credit

MEASURE = "net return"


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
    takes: list[tuple[Agent, float]]
    """The episode's own take of the turn and then the policy's other takes, each with its advantage."""
    sampled_tokens: int
    record: Callable[[], Forks]
    """Called once the step is made, when the takes know how they were trained on."""


async def fork_turn(
    state: State, own_return: float, root: Credit, policies: Policies, forks: int, seed: int
) -> ForkedTurn | None:
    """The policy takes the turn `forks` more times, and each take is paired with a fork forced the other way.

    None if a take ran out of time before it replied. The turn then keeps its agent's advantage.
    """

    async def branch(number: int, forced: Move | None) -> Branch | None:
        guided = replace(policies, guide=state.steer(forced) if forced else None)
        fork = await state.fork(root.task, guided, root.environment, own_seed := hash((seed, number, forced is None)))
        if fork.outage:
            raise OutageError(fork.outage)
        agent, credit = fork.agents[state.agent], root.fork(fork)
        if len(agent.turns) <= state.turn and agent.stop is not Stop.TOLD:
            return None
        shares = await credit.shares([agent], await credit.whole(), policies, own_seed)
        move = forced or agent.move(agent.turns[state.turn])
        return Branch(agent, move, shares[agent.id], fork.sampled_tokens - before)

    before = state.rewind().sampled_tokens
    free = [take for take in await together(branch(number, None) for number in range(forks)) if take]
    # Where every take agrees, the other move has no weight in the state's value, so it is not played.
    contested = free if len({take.move for take in free}) > 1 else []
    forced = [take for take in await together(branch(n, _other(own.move)) for n, own in enumerate(contested)) if take]
    if len(free) < forks or len(forced) < len(contested):
        return None

    own = state.episode.agents[state.agent]
    takes = [(own, rounded(own_return - _value(free, forced)))]
    # A finder's forks go on without the planner's say, so their returns are only good as a baseline.
    for at, take in enumerate(free if own.role is not Role.FINDER else ()):
        others = _value(free[:at] + free[at + 1 :], forced[:at] + forced[at + 1 :])
        takes.append((take.agent, rounded(take.net_return - others)))
    record = partial(forks_of, state, MEASURE, [(take.move, take.agent, take.net_return) for take in free + forced])
    return ForkedTurn(state, takes, sum(take.sampled_tokens for take in free + forced), record)


def _value(free: Sequence[Branch], forced: Sequence[Branch]) -> float:
    returns = {move: [take.net_return for take in (*free, *forced) if take.move is move] for move in Move}
    chance = fmean(take.move is Move.SEARCH for take in free)
    return state_value(returns[Move.SEARCH], returns[Move.STOP], chance)


def _other(move: Move) -> Move:
    return Move.STOP if move is Move.SEARCH else Move.SEARCH
