"""`gain fit`: a predictor of Δ(x) and of its cost, from what is public about a state. One linear model per role."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from rowcall.configs.errors import InputError
from rowcall.rewards.stats.bootstrap import Floats
from rowcall.rewards.stats.ridge import Linear, fit_ridge
from rowcall.rollout.gate.records import BASELINE, DRAWS, INPUTS, PREDICTIONS, PREDICTOR, Draws, Input, Prediction
from rowcall.rollout.gate.units import Units, development_and_test, read_by_unit
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import write_jsonl


@dataclass(frozen=True, slots=True)
class Head:
    level: Linear
    """The mean of the two arms' scores."""
    gain: Linear
    extra_tokens: Linear


@dataclass(frozen=True, slots=True)
class Predictor:
    features: list[str]
    hidden_size: int
    """0 if it does not read the hidden state."""
    heads: dict[str, Head]
    """By role, and under "" for any other."""
    version: Literal[1] = 1

    def predict(self, state: Input) -> Prediction:
        head, seen = self.heads.get(state.role, self.heads[""]), _vector(state, self.features, self.hidden_size)
        gain = float(np.clip(head.gain(seen), -1, 1))
        level = float(np.clip(head.level(seen), abs(gain) / 2, 1 - abs(gain) / 2))
        think, search = (min(1.0, max(0.0, level + side * gain / 2)) for side in (-1, 1))
        tokens = state.hidden_state_tokens if self.hidden_size else 0
        return Prediction(state.unit_id, "ok", gain, tokens, think, search, float(head.extra_tokens(seen)))


def fit_predictor(units: Units, inputs: Sequence[Input], hidden_state: bool) -> Predictor:
    names, size = list(inputs[0].features), len(inputs[0].hidden_state) if hidden_state else 0
    seen, gains = np.array([_vector(state, names, size) for state in inputs]), units.gains
    # The whole hidden state counts for about as much as a few of the other features.
    emphasis = np.array([1.0] * len(names) + [2 / size**0.5 for _ in range(size)])
    targets = (gains.think.mean + gains.search.mean) / 2, gains.gain, gains.extra_tokens
    heads = {}
    for role in sorted({"", *(state.role for state in inputs)}):
        own = [at for at, state in enumerate(inputs) if role in ("", state.role)]
        families = [units.families[at] for at in own]
        heads[role] = Head(*(fit_ridge(seen[own], target[own], families, emphasis) for target in targets))
    return Predictor(names, size, heads)


def fit_folder(folder: Path, hidden_state: bool) -> Path:
    """Fit on the development states alone, and forecast the test states."""
    development, test = development_and_test(read_by_unit(folder / DRAWS, Draws).values())
    if not development:
        raise InputError(f"{folder / DRAWS} has only test states. Collect on a data set with training tasks too.")
    inputs, units = read_by_unit(folder / INPUTS, Input), Units(development)
    states = units.join(inputs, folder / INPUTS)
    if not states[0].features or (hidden_state and not states[0].hidden_state):
        wanted = "with gain.hidden_state=true" if hidden_state else "with `rowcall gain collect`"
        raise InputError(f"{folder / INPUTS} lacks what the predictor reads. Collect it {wanted}.")
    predictor = fit_predictor(units, states, hidden_state)
    run_folder.write_json(folder / PREDICTOR, asdict(predictor))
    run_folder.write_json(folder / BASELINE, asdict(units.baseline()))
    write_jsonl(folder / PREDICTIONS, map(predictor.predict, Units(test).join(inputs, folder / INPUTS)))
    return folder / PREDICTOR


def _vector(state: Input, names: Sequence[str], hidden_size: int) -> Floats:
    if not state.features.keys() >= set(names) or (hidden_size and len(state.hidden_state) != hidden_size):
        raise InputError("the gain predictor was fitted on other features, or on another model's hidden state")
    return np.array([*map(state.features.__getitem__, names), *state.hidden_state[:hidden_size]], dtype=float)
