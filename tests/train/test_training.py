import asyncio
import json
import shutil
from collections import Counter
from dataclasses import replace
from functools import partial
from statistics import fmean

import pytest
import torch
from helpers import Script, environment_of, metrics, play_script, rowcall, step_episodes
from references import reference_model, token_logprobs, weights, with_random_adapter
from safetensors.torch import load_file

from rowcall.configs.errors import InputError
from rowcall.configs.load import dump_config
from rowcall.configs.training import GrpoConfig
from rowcall.models.chat import load_chat_format
from rowcall.models.checkpoint import MANIFEST, read_manifest
from rowcall.rollout.collect import best_episodes, run_rollout
from rowcall.rollout.episode import Episode, Role
from rowcall.rollout.policies.tokens import in_tokens_of
from rowcall.rollout.store.jsonl import read_jsonl
from rowcall.scripts.bench.gradients import timed_gradient
from rowcall.scripts.bench.towns import Careless
from rowcall.train.folder import StageFolder
from rowcall.train.returns import Objective, Return
from rowcall.train.rl.groups import Method, Rewarded, play_rewarded, trained_turns
from rowcall.train.rl.steps import grpo_step, net_of_copies
from rowcall.train.rl.trainer import GrpoTrainer, run_grpo
from rowcall.train.samples import to_sample
from rowcall.train.sft.trainer import run_sft
from rowcall.train.stage import trainer_arguments


def as_sampled(episode, chat, model):
    """A scripted episode, with the ids and log-probs that it would have if the model had sampled it."""
    agents = [in_tokens_of(chat, agent) for agent in episode.agents]
    for agent in agents:
        logprobs, end = [0.0, *token_logprobs(model, agent.ids()).tolist()], 0
        for turn in agent.turns:
            end += len(turn.prompt_ids) + len(turn.sampled_ids)
            turn.logprobs = logprobs[end - len(turn.sampled_ids) : end]
    return replace(episode, agents=agents)


def rewarded(episode, shares=None):
    return Rewarded(episode, episode.score and Return(episode.score.item_f1, episode.score.item_f1, {}), shares or {})


def step_of(group, roles, grpo):
    return grpo_step([list(trained_turns(group, roles, "rloo"))], len(group), grpo)


@pytest.mark.parametrize("roles", ["planner", "subagent"])
def test_a_grpo_step_makes_the_better_episode_likelier(towns, qwen, configure, tmp_path, roles):
    """Fails if the advantage's sign is flipped anywhere between Item-F1 and the optimizer."""
    task, chat, model = towns.split("train")[0], load_chat_format(qwen, False), with_random_adapter(qwen, strength=0.0)
    careless = Careless.policies(task).planner
    worse, better = (
        as_sampled(play_script(towns, player, task, hits=2), chat, model) for player in (careless, careless.careful)
    )
    assert better.score.item_f1 > worse.score.item_f1

    @torch.no_grad()
    def preference():
        def logprob(episode):
            samples = [to_sample(agent) for agent in episode.agents if agent.role.among(roles)]
            return sum(token_logprobs(model, s.ids)[s.trained[1:]].sum() for s in samples)

        return (logprob(better) - logprob(worse)).item()

    config, before = configure(f"roles={roles}", "grpo.token_price=0", "grpo.credit=shared"), preference()
    group = [rewarded(worse), rewarded(better)]
    trainer = GrpoTrainer(model, config, trainer_arguments(tmp_path, config.grpo, seed=0))
    trainer.training_step(model, {"step": step_of(group, roles, config.grpo)})
    trainer.create_optimizer().step()
    assert preference() > before + 0.1


def test_ties_and_outages_give_no_gradient_but_ties_count_in_the_denominator(qwen, demonstrations):
    episode = as_sampled(demonstrations[0], load_chat_format(qwen, False), reference_model(qwen))
    group = [*[rewarded(episode, {1: 0.3})] * 3, rewarded(replace(episode, score=None, outage="down"))]
    step = step_of(group, "both", GrpoConfig(average="tokens"))
    assert (step.samples, step.denominator) == ([], None)
    assert step.tokens == 3 * sum(len(turn.sampled_ids) for turn in episode.turns())
    assert len(step_of(group, "both", GrpoConfig(kl=0.1)).samples) == len(episode.agents)


def differing_in_one_filler(towns, chat, model):
    """A group in which everyone does the same, but for the last filler of its first episode."""
    task = towns.split("train")[0]
    demonstrator = Careless.policies(task).planner.careful

    class Slipping:
        async def act(self, agent, seed, tool=""):
            slips = agent.assignment.row == task.gold.rows[-1][:1] and agent.turns
            return await (Script() if slips else demonstrator).act(agent, seed)

    players = (Slipping(), demonstrator, demonstrator)
    return [rewarded(as_sampled(play_script(towns, player, task), chat, model)) for player in players]


def test_what_all_of_a_group_did_alike_is_not_forwarded_and_the_gradient_is_the_same(towns, qwen, configure, tmp_path):
    config, model = configure("grpo.credit=shared"), with_random_adapter(qwen)
    group = differing_in_one_filler(towns, load_chat_format(qwen, False), model)
    netted = step_of(group, "subagent", config.grpo)
    every = [to_sample(agent, turns, value) for agent, turns, value, _ in trained_turns(group, "subagent", "rloo")]
    assert (len(every), len(netted.samples)) == (15, 2)
    trainer = GrpoTrainer(model, config, trainer_arguments(tmp_path, config.grpo, seed=0))
    own, whole = (
        timed_gradient(model, partial(trainer.training_step, model, {"step": step}))
        for step in (netted, replace(netted, samples=every))
    )
    assert own.distance_from(whole) < (0.1 if torch.cuda.is_available() else 1e-3)


def test_copies_from_other_policies_are_kept_apart(qwen, demonstrations):
    sample = to_sample(as_sampled(demonstrations[0], load_chat_format(qwen, False), reference_model(qwen)).agents[0])
    [netted] = net_of_copies([sample, replace(sample, advantage=-1)])
    assert (netted.advantage, netted.weight) == (0, 2)
    assert len(net_of_copies([sample, replace(sample, advantage=-1, sampler="older")])) == 2


def test_the_best_episode_is_the_highest_scoring_and_then_the_cheapest(demonstrations):
    good = demonstrations[0]
    poor = replace(good, score=replace(good.score, item_f1=0.6))
    costly = replace(good, agents=[replace(good.agents[0], turns=[replace(good.agents[0].turns[0], tokens=9)])])
    failed = replace(demonstrations[1], score=replace(good.score, item_f1=0.1))
    assert best_episodes([poor, costly, good, failed], min_item_f1=0.5) == [good]


def test_resumed_sft_ends_with_the_weights_of_an_unbroken_run(configure):
    config = configure()
    unbroken, logged = weights(run_sft(config)), metrics(config.out / "sft")
    shutil.rmtree(config.out / "sft" / "adapter")
    (config.out / "sft" / "checkpoint-6" / MANIFEST).unlink()  # as if killed while saving
    (config.out / "sft" / "checkpoint-6" / "adapter_model.safetensors").write_bytes(b"half")

    with pytest.raises(InputError, match="Pass --resume"):
        run_sft(config)
    with pytest.raises(InputError, match=r"made with sft\.learning_rate=0\.001"):
        run_sft(configure("sft.learning_rate=0.5"), resume=True)
    assert (weights(run_sft(config, resume=True)) - unbroken).abs().mean() < (
        1e-4 if torch.cuda.is_available() else 1e-7
    )
    assert [step["learning_rate"] for step in metrics(config.out / "sft")] == [step["learning_rate"] for step in logged]


def test_grpo_starts_from_sft_trains_one_role_and_resumes_where_it_stopped(configure, towns):
    settings = ["roles=subagent", "grpo.max_staleness=1", "grpo.temperature=1.6"]  # hot, so that groups seldom tie
    config = configure(*settings, "grpo.steps=2")
    folder, sft = config.out / "grpo", run_sft(config)
    halfway = weights(run_grpo(config))
    assert 0 < (halfway - weights(sft)).norm() < 0.2 * weights(sft).norm()

    adapter = run_grpo(configure(*settings, "grpo.steps=4"), resume=True)
    assert read_manifest(adapter).step == 4
    assert 0 < (weights(adapter) - halfway).norm() < 0.2 * halfway.norm()
    assert [step["step"] for step in metrics(folder)] == [1, 2, 3, 4]
    assert max(step["staleness"] for step in metrics(folder)) == 1
    optimizer = torch.load(folder / "checkpoint-4" / "optimizer.pt")
    assert optimizer["state"][0]["step"] == sum(step["tied_groups"] < 1 for step in metrics(folder)) > 2

    episodes = [episode for step in range(1, 5) for episode in step_episodes(folder, step)]
    assert len({episode.task_id for episode in episodes}) == 8
    assert {towns.tasks[episode.task_id].split for episode in episodes} == {"train"}
    players = {(a.role is Role.PLANNER, t.policy.split("-")[0]) for e in episodes for a in e.agents for t in a.turns}
    assert players == {(True, "adapter"), (False, "policy")}


def test_a_run_of_ties_changes_nothing_and_stops_on_time(configure, random_qwen):
    overrides = [f"model.name={random_qwen}", "model.url=null", "model.max_tokens=4", "grpo.token_price=0"]
    config = configure(*overrides, "grpo.steps=100000", "grpo.minutes=0.001")
    adapter = run_grpo(config)

    def finished(*changes):
        return StageFolder("grpo", configure(*overrides, "grpo.steps=100000", *changes)).finished()

    assert finished("grpo.minutes=0.001") and not finished("grpo.minutes=5")
    with pytest.raises(InputError, match=r"made with agents\.hits=1"):
        finished("grpo.minutes=0.001", "agents.hits=2")
    assert {step["tied_groups"] for step in metrics(config.out / "grpo")} == {1}
    assert not any(t.any() for name, t in load_file(adapter / "adapter_model.safetensors").items() if "lora_B" in name)


def test_sft_learns_from_the_best_episodes_of_a_teacher(configure, qwen, engine):
    teacher = [f"teacher.name={qwen}", f"teacher.url={engine}", "teacher.max_tokens=96"]
    config = configure(*teacher, "sft.tasks=3", "sft.teacher_trials=2", "sft.min_item_f1=0.01")
    run_sft(config)
    episodes = list(read_jsonl(config.out / "sft" / "episodes.jsonl", Episode))
    assert 0 < len(episodes) == len({episode.task_id for episode in episodes})
    assert {turn.policy for episode in episodes for turn in episode.turns()} == {qwen}


def test_episodes_chosen_under_other_settings_are_not_resumed_from(configure):
    with pytest.raises(InputError, match="Raise it"):
        run_sft(configure("model.context=100"))
    with pytest.raises(InputError, match=r"sft\.tasks=6"):
        run_sft(configure("sft.tasks=2"), resume=True)
    assert read_manifest(run_sft(configure(), resume=True)).step == 6


def test_sft_refuses_episodes_of_held_out_tasks(configure):
    config = configure("rollout.player=demonstrator", "rollout.split=test")
    run_rollout(config)
    with pytest.raises(InputError, match="is not a training task"):
        run_sft(configure(f"sft.episodes={config.out / 'rollout' / 'episodes.jsonl'}"))


def test_wandb_gets_the_run_when_asked(configure, tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    config = configure("wandb=towns", "sft.tasks=2")
    (tmp_path / "config.yaml").write_text(dump_config(config))
    result = rowcall("sft", tmp_path / "config.yaml", "--json")
    assert json.loads(result.stdout) == {"adapter": str(config.out / "sft" / "adapter")}
    [log] = (config.out / "sft").glob("wandb/offline-run-*/*.wandb")
    assert b"packing_ratio" in log.read_bytes()


def test_grpo_trains_on_forks_and_dispatches_and_ends_with_its_best_checkpoint(configure, towns):
    settings = [
        *("grpo.fork_share=0.2", "grpo.forks=2", "grpo.dispatch_groups=2", "grpo.dispatch_tasks=1"),
        *("grpo.keep_best=true", "grpo.save_steps=1", "grpo.temperature=1.4", "grpo.keep_checkpoints=1"),
    ]
    folder = run_grpo(configure(*settings, "grpo.steps=1")).parent
    start, result = map(json.loads, (folder / "validation.jsonl").read_text().splitlines())
    played = list(read_jsonl(folder / "validation" / "checkpoint-1" / "episodes.jsonl", Episode))
    assert [episode.task_id for episode in played] == [task.id for task in towns.split("validation")]
    assert result["net_return"] == pytest.approx(fmean(e.score.item_f1 - 0.1 * e.tokens / 1000 for e in played))
    [first] = metrics(folder)
    assert (first["validation/start/reward"], first["validation/reward"]) == (start["net_return"], result["net_return"])
    assert first["forked_turns"] > 0 and first["sampling/sampling_logp_difference/mean"] < 0.02
    assert first["sampled_tokens"] > sum(episode.sampled_tokens for episode in step_episodes(folder, 1))
    assert len(step_episodes(folder, 1)) == 2 * 3 + 1

    def resume_with_scores(steps, *scores):
        lines = (
            json.dumps(own | {"net_return": score}) + "\n" for own, score in zip((start, result), scores, strict=True)
        )
        (folder / "validation.jsonl").write_text("".join(lines))
        return run_grpo(configure(*settings, f"grpo.steps={steps}"), resume=True)

    assert read_manifest(adapter := resume_with_scores(1, 2, 1)).step == 0
    assert not any(t.any() for name, t in load_file(adapter / "adapter_model.safetensors").items() if "lora_B" in name)
    adapter = resume_with_scores(4, 1, 2)
    assert sorted(path.name[-1] for path in folder.glob("checkpoint-*")) == ["1", "4"]
    assert [torch.equal(weights(adapter), weights(folder / f"checkpoint-{step}")) for step in (1, 4)] == [True, False]
    assert all("validation/item_f1" in step for step in metrics(folder))


def test_syncs_leave_the_base_weights_as_they_were(qwen, configure, tmp_path):
    model, config = with_random_adapter(qwen).bfloat16(), configure()
    trainer = GrpoTrainer(model, config, trainer_arguments(tmp_path, config.grpo, seed=0))
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    for _ in range(100):
        trainer.save_model(str(tmp_path / "policy"))
    assert all(torch.equal(weight, before[name]) for name, weight in model.named_parameters())


@pytest.mark.parametrize("roles", ["planner", "subagent"])
def test_a_frozen_partners_turn_is_sampled_once_for_siblings_in_the_same_state(towns, roles):
    task, asked, group = towns.split("train")[0], Counter(), {}

    class Counted(Careless):
        async def act(self, agent, seed, tool=""):
            asked[agent.role.among(roles)] += 1
            await asyncio.sleep(0)
            return replace(await super().act(agent, seed), tokens=10, sampled_ids=[1])

    async def play_group(grpo):
        policies, environment = Counted.policies(task), environment_of(towns, hits=2)
        played = await asyncio.gather(
            *(
                play_rewarded(task, n, policies, environment, Method(roles, Objective(), grpo), 0, group)
                for n in range(8)
            )
        )
        return [own.episode for own in played]

    episodes = asyncio.run(play_group(GrpoConfig()))
    turns = [(agent, turn) for episode in episodes for agent in episode.agents for turn in agent.turns]
    frozen = [turn for agent, turn in turns if not agent.role.among(roles)]
    assert asked[False] == sum(not turn.reused for turn in frozen) < 0.6 * len(frozen)
    assert asked[True] == len(turns) - len(frozen) and sum(e.sampled_tokens for e in episodes) == asked.total()
    assert sum(episode.tokens for episode in episodes) == 10 * len(turns)
    assert len({episode.score.item_f1 for episode in episodes}) > 1
    assert not any(
        turn.reused for episode in asyncio.run(play_group(GrpoConfig(reuse=False))) for turn in episode.turns()
    )
