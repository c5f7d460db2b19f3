"""Plans and checks on the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple

from rowcall.scripts.terminal import print_notes, print_rows
from rowcall.train.plan.memory import Memory
from rowcall.train.plan.phases import Phase, Place
from rowcall.train.plan.tokens import ASSUMED_SEARCHES, ASSUMED_SUBAGENTS

_COLUMNS = ("Phase", "Does", "GPUs", "Weights", "Optim.", "Activ.", "KV", "Total")


def print_plans(plans: Mapping[str, Sequence[Phase]]) -> None:
    for name, phases in plans.items():
        print_rows(f"{name}: estimated GB on each GPU", _COLUMNS, (row for phase in phases for row in _rows(phase)))
        print_notes(dict.fromkeys(note for phase in phases for note in _notes(phase)))
    print(
        f"Token counts assume up to {ASSUMED_SUBAGENTS} sub-agents an episode, with {ASSUMED_SEARCHES} searches each."
    )


def _rows(phase: Phase) -> Iterator[Sequence[str]]:
    for server in phase.servers:
        places = " | ".join(_name([place]) for place in server.replicas)
        yield phase.name, f"serves {server.model}", places, *_sizes(server.memory)
    if training := phase.training:
        how = "" if training.sharding == "none" else f" on {training.sharding}"
        yield phase.name, f"trains {training.model}{how}", _name(training.ranks), *_sizes(training.memory)


def _notes(phase: Phase) -> Iterator[str]:
    for server in phase.servers:
        if server.memory:
            yield (
                f"{server.plays[0]}: {server.parameters / 1e9:.2f}B parameters. The KV cache holds about "
                f"{server.conversations:,} usual conversations, or {server.full_contexts} of {server.context:,} tokens."
            )
    if training := phase.training:
        trained = f"{training.trained_parameters / 1e6:.0f}M trained parameters, " if training.memory else ""
        yield (
            f"{phase.name}: {trained}about {training.tokens_per_step:,} tokens a step, "
            f"in passes of up to {training.tokens_per_pass:,}."
        )


def _name(places: Sequence[Place]) -> str:
    names = [f"{place.node}:{gpu}" if place.node else str(gpu) for place in places for gpu in place.gpus]
    return "-".join(dict.fromkeys([names[0], names[-1]])) if names else f"CPU x {len(places)}"


def _sizes(memory: Memory | None) -> list[str]:
    return [f"{size:.1f}" if size else "" for size in (*astuple(memory), memory.total)] if memory else []
