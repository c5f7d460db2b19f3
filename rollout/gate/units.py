"""Measured states, read from their records."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from rowcall.configs.errors import InputError
from rowcall.rewards.gain import Draw, Gains, Measured
from rowcall.rewards.stats.bootstrap import Bootstrap
from rowcall.rollout.gate.records import Baseline, Draws, Input, Prediction, Resources
from rowcall.rollout.store.jsonl import read_jsonl

Record = TypeVar("Record", Draws, Input, Prediction)


class Units:
    def __init__(self, draws: Sequence[Draws]) -> None:
        self.draws = draws
        self.gains = Gains([Measured(_arm(d, "reuse"), _arm(d, "new"), d.identical_requests) for d in draws])
        self.strata = [record.stratum for record in draws]
        self.families = [str(d.task_id if d.support_component is None else d.support_component) for d in draws]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.families, self.strata)

    def baseline(self) -> Baseline:
        gains = self.gains
        think, search, tokens = (
            float(self.bootstrap.weights @ values)
            for values in (gains.think.mean, gains.search.mean, gains.extra_tokens)
        )
        return Baseline(search - think, {"THINK": think, "SEARCH": search}, tokens)

    def join(self, records: dict[str, Record], path: Path) -> list[Record]:
        if missing := [record.unit_id for record in self.draws if record.unit_id not in records]:
            raise InputError(f"{path} has no record of {len(missing)} of the units, such as {missing[0]}")
        return [records[record.unit_id] for record in self.draws]


def read_by_unit(path: Path, kind: type[Record]) -> dict[str, Record]:
    records = list(read_jsonl(path, kind))
    for unit, count in Counter(record.unit_id for record in records).most_common(1):
        if count > 1:
            raise InputError(f"{path} has {count} records of the unit {unit}")
    return {record.unit_id: record for record in records}


def development_and_test(draws: Iterable[Draws]) -> tuple[list[Draws], list[Draws]]:
    records = list(draws)
    return [d for d in records if d.split != "test"], [d for d in records if d.split == "test"]


def _arm(record: Draws, name: str) -> list[Draw]:
    rewards = getattr(record.rewards, name)
    resources = getattr(record.reported_resources, name, [Resources()] * len(rewards))
    cases = getattr(record.reward_cases, name, [None] * len(rewards))
    return [
        Draw(reward, used.usage.total_tokens, None if used.known_nonanswer else case)
        for reward, used, case in zip(rewards, resources, cases, strict=True)
    ]
