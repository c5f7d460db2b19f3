"""LoRA SFT on TRL's `SFTTrainer`, with packed steps."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import datasets
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from rowcall.configs.errors import InputError
from rowcall.configs.schema import Config
from rowcall.models.pretrained import load_tokenizer
from rowcall.rollout.store.jsonl import read_json
from rowcall.train.adapter import load_trainable
from rowcall.train.folder import StageFolder
from rowcall.train.integrity import TRAINER_STATE
from rowcall.train.packing import PackedSteps, forward_row
from rowcall.train.ranks import Ranks
from rowcall.train.samples import Step
from rowcall.train.sft.demonstrations import choose_episodes, read_steps
from rowcall.train.stage import open_stage

WARM_UP = 0.05


class PackedSftTrainer(PackedSteps, SFTTrainer):
    def __init__(
        self,
        load: Callable[[], Any],
        tokenizer: Any,
        steps: Sequence[Step],
        pack_tokens: int,
        arguments: dict[str, Any],
        ranks: Ranks | None = None,
    ) -> None:
        args = SFTConfig(
            **arguments,
            max_steps=len(steps),
            warmup_steps=round(WARM_UP * len(steps)),
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        model = load()  # only after the arguments exist does ZeRO-3 split the weights as they load
        unused = datasets.Dataset.from_dict({"input_ids": [[0]]})  # TRL insists on one
        super().__init__(model=model, args=args, train_dataset=unused, processing_class=tokenizer)
        self._steps, self.pack_tokens, self._ranks = steps, pack_tokens, ranks or Ranks()

    def get_train_dataloader(self) -> Iterator[dict[str, Step]]:
        for step in self._steps[self.state.global_step :]:
            self._ranks.stop_if_told()
            yield {"step": step}

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], num_items_in_batch: Tensor, **_: Any) -> Tensor:
        logprobs = forward_row(model, inputs, bool(self.packs)).log_probs[0, inputs["token_index"][0]]
        loss: Tensor = -(logprobs * inputs["advantages"][0]).sum() / num_items_in_batch
        return loss * int(self.accelerator.num_processes)  # ranks' gradients are averaged


def run_sft(config: Config, resume: bool = False) -> Path:
    with open_stage(StageFolder("sft", config), resume) as stage:
        steps = read_steps(source := stage.ranks.from_main(lambda: choose_episodes(config)), config)
        planned = stage.checkpoint and read_json(stage.checkpoint / TRAINER_STATE, dict[str, Any])["max_steps"]
        if planned and planned != len(steps):
            raise InputError(f"{source} now gives {len(steps)} steps, but gave {planned} when training began")
        if stage.first_step < len(steps):
            tokenizer, pack_tokens = load_tokenizer(config.model.name), config.sft.pack_tokens
            stage.train(
                PackedSftTrainer(
                    lambda: load_trainable(config), tokenizer, steps, pack_tokens, stage.arguments(), stage.ranks
                )
            )
        return stage.finish()
