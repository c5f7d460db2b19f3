"""Searching only where the predicted gain is worth its tokens."""

import asyncio
from pathlib import Path

from rowcall.configs.schema import Config
from rowcall.rewards.returns import net_return
from rowcall.rewards.write_log import TableLog
from rowcall.rollout.episode import Agent, Move
from rowcall.rollout.gate.features import HiddenStates, features
from rowcall.rollout.gate.predictor import Predictor
from rowcall.rollout.gate.records import PREDICTOR, Input
from rowcall.rollout.store.jsonl import read_json


def predictor_file(path: Path) -> Path:
    return path / PREDICTOR if path.is_dir() else path


class Gate:
    """A guide for the roles that the model plays and the predictor was fitted on."""

    def __init__(self, path: Path, config: Config) -> None:
        self._predictor = read_json(predictor_file(path), Predictor)
        self._hidden = HiddenStates(config.model) if self._predictor.hidden_size else None
        self._config = config

    async def __call__(self, agent: Agent, table: TableLog) -> Move | None:
        known = agent.role in self._predictor.heads and agent.role.among(self._config.roles)
        if not (known and agent.chooses(len(agent.turns))):
            return None
        seen = features(agent, table)
        if not agent.role.leads and seen["searches"] >= self._config.gain.searches:
            return Move.STOP  # or it could search until no turn is left to write in
        hidden, tokens = await asyncio.to_thread(self._hidden.read, agent) if self._hidden else ([], 0)
        agent.gate_tokens += tokens
        forecast = self._predictor.predict(Input("", "", {}, agent.role, seen, hidden))
        worth = net_return(forecast.delta or 0.0, forecast.extra_tokens or 0.0, self._config.eval.token_price)
        return Move.SEARCH if worth > 0 else Move.STOP
