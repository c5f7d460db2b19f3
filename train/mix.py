"""The data sets that a run trains on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rowcall.configs.schema import Config
from rowcall.rollout.data.dataset import Dataset


@dataclass(frozen=True, slots=True)
class Source:
    dataset: Dataset
    weight: float


def source_weights(config: Config) -> dict[Path, float]:
    """`data` comes first, with a weight of 1 unless the mix gives it another."""
    return {config.data: 1.0} | {part.data: part.weight for part in config.mix}


def training_sources(config: Config) -> list[Source]:
    return [Source(Dataset(folder), weight) for folder, weight in source_weights(config).items()]


def task_counts(sources: Sequence[Source], total: int | None) -> list[int]:
    """As many training tasks as the weights allow without repeating any, up to a total."""
    whole = sum(source.weight for source in sources)
    most = min(len(source.dataset.split("train")) * whole / source.weight for source in sources)
    return [max(1, round(min(most, total or most) * source.weight / whole)) for source in sources]
