import asyncio
import copy
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest
from helpers import UNTRUNCATED, Script, call, environment_of, play_script

from rowcall.models.chat import load_chat_format
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.episode import Move, Role, Stop
from rowcall.rollout.fork import State, choices
from rowcall.rollout.play import play
from rowcall.rollout.policies.connect import connect
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.train.samples import to_sample


def every_state(episode):
    return [State(episode, agent.id, turn) for agent in episode.agents for turn in range(len(agent.turns))]


def test_a_rewound_episode_has_the_table_that_the_agent_had_then(towns):
    task, seen = towns.split("train")[0], {}

    class Uneven(Demonstrator):
        async def act(self, agent, seed, tool=""):
            await asyncio.sleep(0.004 * agent.id)
            return await super().act(agent, seed)

    async def watch(agent, table):
        seen[agent.id, len(agent.turns)] = table.snapshot()

    episode = asyncio.run(
        play(task, 0, Policies(Uneven(task), Uneven(task), watch), environment_of(towns, parallel=2), 0)
    )
    assert {(state.agent, state.turn): state.rewind().table() for state in every_state(episode)} == seen
    assert len(set(seen.values())) > 4


def test_a_fork_from_any_turn_can_reach_the_same_end_and_leaves_its_parent_alone(towns, demonstrations):
    episode, task = demonstrations[0], towns.tasks[demonstrations[0].task_id]
    untouched = copy.deepcopy(episode)
    for state in every_state(episode):
        fork = asyncio.run(state.fork(task, Demonstrator.policies(task), environment_of(towns, hits=1), seed=1))
        own, was = fork.agents[state.agent], episode.agents[state.agent]
        assert [(turn.reply, turn.results) for turn in own.turns] == [(turn.reply, turn.results) for turn in was.turns]
        assert [w for w in fork.writes if w.agent == own.id] == [w for w in episode.writes if w.agent == own.id]
        if own.role is Role.FILLER:
            assert fork.agents[0].stop is Stop.FROZEN and len(fork.writes) < len(episode.writes) + state.turn
        else:
            assert fork.score.success == 1
    assert episode == untouched


def test_a_fork_takes_the_table_as_it_was_defined_then(towns):
    tables = [call("create_table", key=["a"], columns=columns) for columns in (["b"], ["c"])]
    episode = play_script(towns, Script(planner=tables))
    assert [State(episode, 0, turn).rewind().columns for turn in range(3)] == [(), ("a", "b"), ("a", "c")]


def test_stopping_the_planner_is_exact_and_free(towns, demonstrations):
    episode, task = demonstrations[0], towns.tasks[demonstrations[0].task_id]
    state = State(episode, 0, 1)
    fork = asyncio.run(state.fork(task, Policies(None, None, state.steer(Move.STOP)), environment_of(towns), 0))
    assert (fork.score.item_f1, fork.tokens) == (pytest.approx(1 / 5), state.rewind().tokens)


@pytest.mark.parametrize("thinking", [False, True])
def test_a_models_forks_share_its_ids_differ_after_them_and_obey(towns, configure, thinking):
    config, task = configure(f"model.thinking={thinking}"), towns.split("train")[0]
    environment = environment_of(towns, **config.agents.model_dump())

    async def run():
        async with AsyncExitStack() as stack:
            model = await connect(config.model, UNTRUNCATED.model_copy(update={"temperature": 2}), stack)
            episode = await play(task, 0, Policies(Demonstrator(task), model), environment, 0)
            state = next(state for state in choices(episode, task) if state.agent)
            policies = Policies(model, model)
            moves = {move: replace(policies, guide=state.steer(move, searches=1)) for move in Move}
            episode = await play(task, 0, Policies(Demonstrator(task), model, moves[Move.SEARCH].guide), environment, 0)
            later = State(episode, state.agent, 1)
            forks = [
                await later.fork(task, replace(policies, guide=later.steer(Move.SEARCH, 1)), environment, n)
                for n in range(6)
            ]
            return episode.agents[state.agent], [fork.agents[state.agent] for fork in forks]

    parent, forks = asyncio.run(run())
    chat, shared = load_chat_format(config.model.name, thinking), replace(parent, turns=parent.turns[:1]).ids()
    for agent in forks:
        forced = agent.turns[1]
        assert agent.ids()[: len(shared)] == shared
        assert chat.tokenizer.decode(forced.prompt_ids).endswith('<tool_call>\n{"name": "search", "arguments":')
        assert forced.reply.calls and not to_sample(agent, {0, 1}).trained.any()
    assert len({tuple(agent.ids()) for agent in forks}) > 1
