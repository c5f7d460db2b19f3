"""What a checkpoint records about how it was trained."""

from collections.abc import Sequence
from typing import Literal

from rowcall.configs.schema import Config
from rowcall.models.checkpoint import Manifest


def manifest_of(config: Config, stage: Literal["sft", "grpo"], step: int, played: Sequence[str]) -> Manifest:
    return Manifest(stage=stage, step=step, played=tuple(played), config=config)
