"""A job's phases with their hours, the best split of the GPUs, and the time that is left."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.pipeline import taught_before
from rowcall.configs.schema import Config
from rowcall.train.plan import measured
from rowcall.train.plan.hours import Timer
from rowcall.train.plan.phases import Phase, Split, place, plan
from rowcall.train.plan.shapes import Shape, read_shape
from rowcall.train.plan.workload import Workloads


def estimate(runs: Sequence[Config], splits: bool = True) -> list[list[Phase]]:
    """The phases of each run. A teacher whose episodes an earlier run has chosen does not play again."""
    workloads, shape_of, plans = Workloads(), cache(read_shape), []
    for config in runs:
        phases = [phase for phase in plan(config) if phase.name != "teach" or not taught_before(config, runs)]
        timer = Timer(config, workloads, shape_of)
        try:
            for name in {name for phase in phases for names in timer.loaded(phase) for name in names}:
                shape_of(name)
        except InputError as error:  # a CPU job needs no sizes in order to run
            plans.append([replace(phase, assumptions=(f"There are no hours: {error}",)) for phase in phases])
            continue
        phases = [timer.timed(phase) for phase in phases]
        if splits and config.hardware.gpus:
            phases = [replace(phase, best_split=_best_split(phase, config, timer, shape_of)) for phase in phases]
        plans.append([_with_gpu_hours(_as_measured(phase, config), config) for phase in phases])
    return plans


def hours_left(phase: Phase, config: Config) -> float:
    """At the pace that it has kept so far, if it has begun."""
    hours, left = _as_measured(phase, config).hours or 0.0, share_left(phase, config)
    return hours if left == 1 else (hours - phase.fixed_hours) * left


def share_left(phase: Phase, config: Config) -> float:
    return max(0, 1 - measured.done(config, phase.name) / phase.units) if phase.units else 1


def _as_measured(phase: Phase, config: Config) -> Phase:
    if not (phase.hours and (seconds := measured.pace(config, phase.name))):
        return phase
    hours, unit = phase.fixed_hours + phase.units * seconds / 3600, "A step" if phase.training else "An episode"
    best = phase.best_split and replace(phase.best_split, hours=phase.best_split.hours * hours / phase.hours)
    note = f"{unit} of {phase.name} takes {seconds:.3g} s, as measured in {config.out}."
    return replace(phase, hours=hours, best_split=best, assumptions=(note,))


def _with_gpu_hours(phase: Phase, config: Config) -> Phase:
    """A job holds all of its GPUs, busy or not."""
    return replace(phase, gpu_hours=(phase.hours or 0) * config.hardware.gpus * config.hardware.nodes)


def _best_split(phase: Phase, config: Config, timer: Timer, shape_of: Callable[[str], Shape]) -> Split | None:
    splits = []
    for settings in _splits(phase, config):
        with suppress(InputError):  # it does not fit
            placed = place(phase.name, load_config(config, settings), shape_of)
            splits.append(Split(settings, timer.timed(placed).hours or 0))
    return min(splits, key=lambda split: split.hours, default=None)


def _splits(phase: Phase, config: Config) -> Iterator[dict[str, int]]:
    gpus = config.hardware.gpus * config.hardware.nodes
    if phase.name == "teach" and any("teacher" in server.plays for server in phase.servers):
        yield from ({"teacher.serve.gpus": each, "teacher.serve.replicas": 1} for each in (1, 2, 4, 8))
    elif phase.name == "sft":
        yield {"sft.ranks": gpus}
    elif phase.name == "grpo" and not config.hardware.colocate:
        sizes = {f"{server.plays[0]}.serve.replicas": len(server.replicas[0].gpus) for server in phase.servers}
        choices = [range(1, gpus // each + 1, config.hardware.nodes) for each in sizes.values()]
        for counts in product(*choices):
            if (ranks := gpus - sum(count * each for count, each in zip(counts, sizes.values(), strict=True))) > 0:
                yield dict(zip(sizes, counts, strict=True)) | {"grpo.ranks": ranks}
