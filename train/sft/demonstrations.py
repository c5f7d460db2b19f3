"""What SFT learns from: the best episodes of a teacher or of the demonstrator, in steps."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Literal

from rowcall.configs.errors import InputError
from rowcall.configs.evaluation import RolloutConfig
from rowcall.configs.schema import Config
from rowcall.models.chat import load_chat_format
from rowcall.models.durable import replacing
from rowcall.rollout.collect import best_episodes, collect, reinstructed
from rowcall.rollout.episode import Episode
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import read_jsonl, write_jsonl
from rowcall.train.folder import StageFolder
from rowcall.train.mix import task_counts, training_sources
from rowcall.train.samples import Sample, Step, largest_pass, sft_samples
from rowcall.train.sft.conversations import read_conversations

MOST_LEFT_OUT = 0.1


def prepare_sft(config: Config, resume: bool) -> Path:
    """Choose the episodes now, so that the teacher's GPUs are free by the time training starts."""
    folder = StageFolder("sft", config)
    with run_folder.locked(folder.path):
        folder.open(resume)
        return choose_episodes(config)


def take_episodes(config: Config, earlier: Config) -> None:
    """Those that an earlier run has chosen, which are what this one would play for."""
    folder = StageFolder("sft", config)
    with run_folder.locked(folder.path):
        folder.open(resume=True)
        chosen = earlier.out / "sft" / run_folder.EPISODES
        with chosen.open("rb") as original, replacing(folder.path / run_folder.EPISODES) as copy:
            shutil.copyfileobj(original, copy)


def choose_episodes(config: Config) -> Path:
    """The file to learn from. Episodes are chosen once."""
    sft, folder = config.sft, config.out / "sft"
    if sft.conversations:
        return sft.conversations
    if (folder / run_folder.EPISODES).exists():
        return folder / run_folder.EPISODES
    sources = training_sources(config)
    if sft.episodes:
        episodes = list(read_jsonl(sft.episodes, Episode))
        training = {task.id for source in sources for task in source.dataset.split("train")}
        if stray := next((episode.task_id for episode in episodes if episode.task_id not in training), None):
            raise InputError(f"{sft.episodes}: {stray!r} is not a training task of {config.data}")
        best = best_episodes(episodes, sft.min_item_f1)[: sft.tasks]
    else:
        player: Literal["teacher", "demonstrator"] = "teacher" if config.teacher else "demonstrator"
        episodes, best = [], []
        for number, (source, tasks) in enumerate(zip(sources, task_counts(sources, sft.tasks), strict=True)):
            plan = RolloutConfig(player=player, tasks=tasks, trials=sft.teacher_trials if config.teacher else 1)
            own = config.model_copy(update={"data": source.dataset.folder})
            played = collect(own, plan, source.dataset, folder / (f"{player}-{number}" if number else player))
            episodes, best = episodes + played, best + best_episodes(played, sft.min_item_f1)
    if not best:
        raise InputError(f"none of the {len(episodes)} episodes reaches sft.min_item_f1={sft.min_item_f1}")
    write_jsonl(folder / run_folder.EPISODES, reinstructed(best, config.agents))
    return folder / run_folder.EPISODES


def read_steps(source: Path, config: Config) -> list[Step]:
    chat = load_chat_format(config.model.name, config.model.thinking)
    if config.sft.conversations:
        demonstrations = [[sample] for sample in read_conversations(source, chat)]
    else:
        demonstrations = [sft_samples(episode, config.roles, chat) for episode in read_jsonl(source, Episode)]
    lengths = [len(sample.ids) for samples in demonstrations for sample in samples]
    if too_long := sum(length > config.model.context for length in lengths):
        problem = f"{too_long} of {len(lengths)} conversations are over model.context, with up to {max(lengths)} tokens"
        if too_long > MOST_LEFT_OUT * len(lengths):
            raise InputError(f"{problem}. Raise it.")
        print(f"{problem}. They are left out.", file=sys.stderr)
        demonstrations = [
            [sample for sample in samples if len(sample.ids) <= config.model.context] for samples in demonstrations
        ]
    steps = plan_steps(demonstrations, config.sft.episodes_per_step, config.sft.epochs, config.seed)
    if not steps:
        raise InputError(f"{source} holds no valid turn for roles={config.roles}")
    if config.sft.smoke:
        largest = largest_pass(config.model.context, config.sft.pack_tokens)
        return [replace(step, samples=step.samples + largest) for step in steps[:2]]
    return steps


def plan_steps(
    demonstrations: Sequence[Sequence[Sample]], episodes_per_step: int, epochs: int, seed: int
) -> list[Step]:
    rng = Random(seed)
    order = [samples for _ in range(epochs) for samples in rng.sample(demonstrations, len(demonstrations))]
    steps = []
    for start in range(0, len(order), episodes_per_step):
        samples = [sample for demonstration in order[start : start + episodes_per_step] for sample in demonstration]
        steps.append(Step(samples, tokens=sum(int(sample.trained.sum()) for sample in samples)))
    return [step for step in steps if step.tokens]
