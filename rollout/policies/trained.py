"""A trained model plays with the tools that it was trained with, unless its config says otherwise."""

from pathlib import Path

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.errors import InputError
from rowcall.configs.model import ModelConfig
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import MANIFEST, read_manifest
from rowcall.models.export.package import AGENTS
from rowcall.rollout.policies.exports import read_export


def as_trained(config: Config) -> Config:
    agents = config.agents
    if agents.rows_per_filler is not None:
        return config
    recorded = (_trained_with(model) for model in (config.model, config.partner) if model)
    sizes = [own.batch_size for own in recorded if own and own.system == agents.system]
    if len({size > 1 for size in sizes}) > 1:
        raise InputError(
            f"the model was trained with agents.rows_per_filler={sizes[0]} and its partner with {sizes[1]}, "
            "so they know different tools. Set it to choose."
        )
    if not sizes or sizes[0] == agents.batch_size:
        return config
    return config.model_copy(update={"agents": agents.model_copy(update={"rows_per_filler": sizes[0]})})


def _trained_with(model: ModelConfig) -> AgentsConfig | None:
    folder = model.adapter or Path(model.name)
    if (folder / MANIFEST).is_file():
        return read_manifest(folder, checked=()).config.agents
    return read_export(folder).limits if (folder / AGENTS).is_file() else None
