"""What a checkpoint records about how it was trained."""

from collections.abc import Sequence
from typing import Literal

from rowcall.configs.schema import Config
from rowcall.models.checkpoint import Manifest, adapter_fingerprints
from rowcall.rollout.agents.custom.toolbox import with_tool_schemas
from rowcall.rollout.agents.roles import all_prompts


def manifest_of(config: Config, stage: Literal["sft", "grpo"], step: int, played: Sequence[str]) -> Manifest:
    return Manifest(
        stage=stage,
        step=step,
        played=tuple(played),
        config=with_tool_schemas(config) if config.agents.tool_schemas is None else config,
        prompts=all_prompts(config.agents.prompts),
        adapters=adapter_fingerprints(config),
    )
