"""LoRA SFT on the best episodes of a teacher or of the demonstrator."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

import datasets
from torch import Tensor
from trl import SFTConfig, SFTTrainer
from trl.trainer.async_grpo_trainer import unpad_tree

from rowcall.configs.errors import InputError
from rowcall.configs.schema import Config, RolloutConfig
from rowcall.models.chat import load_chat_format
from rowcall.rollout.collect import best_episodes, collect
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.records import store
from rowcall.rollout.records.jsonl import read_jsonl, write_jsonl
from rowcall.train.packing import PackedSteps, use_tree_attention
from rowcall.train.samples import Sample, Step, sft_samples
from rowcall.train.stage import Stage, load_trainable

WARM_UP = 0.05


class PackedSftTrainer(PackedSteps, SFTTrainer):
    def __init__(
        self, model: Any, tokenizer: Any, steps: Sequence[Step], pack_tokens: int, arguments: dict[str, Any]
    ) -> None:
        args = SFTConfig(
            **arguments,
            max_steps=len(steps),
            warmup_steps=round(WARM_UP * len(steps)),
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        unused = datasets.Dataset.from_dict({"input_ids": [[0]]})  # TRL insists on one
        super().__init__(model=model, args=args, train_dataset=unused, processing_class=tokenizer)
        use_tree_attention(model)
        self._steps, self.pack_tokens = steps, pack_tokens

    def get_train_dataloader(self) -> Iterator[dict[str, Step]]:
        for step in self._steps[self.state.global_step :]:
            yield {"step": step}

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], num_items_in_batch: Tensor, **_: Any) -> Tensor:
        tree = {name: inputs[name] for name in ("input_ids", "position_ids", "shift_labels")} | unpad_tree(inputs)
        # A token that several samples share is forwarded once, and counted for each of them.
        logprobs = model(**tree, fused_lm_head=True, use_cache=False).log_probs[0, inputs["token_index"][0]]
        loss: Tensor = -(logprobs * inputs["advantages"][0]).sum() / num_items_in_batch
        return loss * int(self.accelerator.num_processes)  # ranks' gradients are averaged


def run_sft(config: Config, resume: bool = False) -> Path:
    config = config.with_frozen_partner()
    dataset = Dataset(config.data)
    stage = Stage("sft", config, dataset, resume)
    chat = load_chat_format(config.model.name, config.model.thinking)
    if stage.state.is_main_process and not (stage.folder / store.EPISODES).exists():
        write_jsonl(stage.folder / store.EPISODES, _choose_episodes(config, dataset))
    stage.state.wait_for_everyone()
    lessons = [
        sft_samples(episode, config.roles, chat) for episode in read_jsonl(stage.folder / store.EPISODES, Episode)
    ]
    longest = max((len(sample.ids) for samples in lessons for sample in samples), default=0)
    if longest > config.model.context:
        raise InputError(
            f"one conversation has {longest} tokens, and model.context is {config.model.context}. Raise it."
        )
    steps = plan_steps(lessons, config.sft.episodes_per_step, config.sft.epochs, config.seed)
    if not steps:
        raise InputError(f"the episodes hold no valid turn for roles={config.roles}")
    if stage.first_step < len(steps):
        stage.train(
            PackedSftTrainer(load_trainable(config), chat.tokenizer, steps, config.sft.pack_tokens, stage.arguments())
        )
    return stage.finish()


def plan_steps(lessons: Sequence[Sequence[Sample]], episodes_per_step: int, epochs: int, seed: int) -> list[Step]:
    rng = Random(seed)
    order = [samples for _ in range(epochs) for samples in rng.sample(lessons, len(lessons))]
    steps = []
    for start in range(0, len(order), episodes_per_step):
        samples = [sample for lesson in order[start : start + episodes_per_step] for sample in lesson]
        steps.append(Step(samples, tokens=sum(int(sample.trained.sum()) for sample in samples)))
    return [step for step in steps if step.tokens]


def _choose_episodes(config: Config, dataset: Dataset) -> list[Episode]:
    sft = config.sft
    if sft.episodes:
        episodes = list(read_jsonl(sft.episodes, Episode))
        training = {task.id for task in dataset.split("train")}
        if stray := next((episode.task_id for episode in episodes if episode.task_id not in training), None):
            raise InputError(f"{sft.episodes}: {stray!r} is not a training task of {config.data}")
    elif config.teacher:
        episodes = collect(config, RolloutConfig(player="teacher", tasks=sft.tasks, trials=sft.teacher_trials), dataset)
    else:
        episodes = collect(config, RolloutConfig(player="demonstrator", tasks=sft.tasks), dataset)
    best = best_episodes(episodes, sft.min_item_f1)[: sft.tasks]
    if not best:
        raise InputError(f"none of the {len(episodes)} episodes reaches sft.min_item_f1={sft.min_item_f1}")
    return best
