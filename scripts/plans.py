"""Plans and checks on the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from tempfile import TemporaryDirectory

from rowcall.configs.pipeline import load_runs
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.airports import import_airports
from rowcall.scripts.terminal import duration, print_notes, print_rows
from rowcall.train.plan.estimate import estimate
from rowcall.train.plan.memory import Memory
from rowcall.train.plan.phases import Phase, Place

_COLUMNS = ("Phase", "Does", "GPUs", "Weights", "Optim.", "Activ.", "KV", "Total")
_TIME_COLUMNS = ("Phase", "Work", "Time", "GPU hours", "Bottleneck", "Best split")
_WORTH_CHANGING = 0.98


def plan_job(source: str, overrides: Sequence[str]) -> dict[str, list[Phase]]:
    """A recipe that leaves its data or its folder to the user can still be planned."""
    with TemporaryDirectory() as scratch:
        data = Path(scratch) / "airports"
        runs = load_runs(source, overrides, defaults={"data": data, "out": "run"})
        if source == "demo" and runs[0].data == data.resolve():
            Dataset.write(data, *import_airports())  # as `rowcall demo` does
        return {config.out.name: phases for config, phases in zip(runs, estimate(runs), strict=True)}


def print_plans(plans: Mapping[str, Sequence[Phase]]) -> None:
    for name, phases in plans.items():
        print_rows(f"{name}: estimated GB on each GPU", _COLUMNS, (row for phase in phases for row in _rows(phase)))
        print_notes(dict.fromkeys(note for phase in phases for note in _notes(phase)))
    timed = [(f"{name}: " * (len(plans) > 1) + phase.name, phase) for name in plans for phase in plans[name]]
    print_rows("Estimated time", _TIME_COLUMNS, (_time(name, phase) for name, phase in timed if phase.hours))
    print_notes(dict.fromkeys(note for _, phase in timed for note in phase.assumptions))
    if all(phase.hours for _, phase in timed):
        hours, gpu_hours = sum(own.hours or 0 for _, own in timed), sum(own.gpu_hours or 0 for _, own in timed)
        print(f"In all, about {duration(hours)}" + (f", or {gpu_hours:,.0f} GPU hours." if gpu_hours else "."))


def _time(name: str, phase: Phase) -> Sequence[str]:
    hours, best, advice = phase.hours or 0, phase.best_split, ""
    if best:
        settings = " ".join(f"{key}={value}" for key, value in best.settings.items())
        advice = f"{settings}: {duration(best.hours)}" if best.hours < _WORTH_CHANGING * hours else "this one"
    work = f"{phase.units:,} {'steps' if phase.training else 'episodes'}" if phase.units else ""
    return name, work, duration(hours), f"{phase.gpu_hours:.1f}" if phase.gpu_hours else "", phase.bottleneck, advice


def _rows(phase: Phase) -> Iterator[Sequence[str]]:
    for server in phase.servers:
        places = " | ".join(_name([place]) for place in server.replicas)
        yield phase.name, f"serves {server.model}", places, *_sizes(server.memory)
    if training := phase.training:
        how = "" if training.sharding == "none" else f" on {training.sharding}"
        yield phase.name, f"trains {training.model}{how}", _name(training.ranks), *_sizes(training.memory)


def _notes(phase: Phase) -> Iterator[str]:
    for server in phase.servers:
        if server.conversations:
            yield (
                f"{phase.name}, {server.plays[0]}: {server.parameters / 1e9:.2f}B parameters. The KV cache holds about "
                f"{server.conversations:,} usual conversations, or {server.full_contexts} of {server.context:,} tokens."
            )
    if training := phase.training:
        trained = f"{training.trained_parameters / 1e6:.0f}M trained parameters, " if training.memory else ""
        step = f"about {training.tokens_per_step:,} tokens a step, " if training.tokens_per_step else ""
        yield f"{phase.name}: {trained}{step}in passes of up to {training.tokens_per_pass:,}."


def _name(places: Sequence[Place]) -> str:
    names = [f"{place.node}:{gpu}" if place.node else str(gpu) for place in places for gpu in place.gpus]
    return "-".join(dict.fromkeys([names[0], names[-1]])) if names else f"CPU x {len(places)}"


def _sizes(memory: Memory | None) -> list[str]:
    return [f"{size:.1f}" if size else "" for size in (*astuple(memory), memory.total)] if memory else []
