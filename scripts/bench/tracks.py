"""What `rowcall bench learn` races on: a start with something to learn, and the settings that each trainer may try."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random

import yaml

from rowcall.configs.errors import InputError
from rowcall.configs.load import build_config, load_config
from rowcall.configs.schema import Config
from rowcall.models.calls import Reply
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Turn
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import write_jsonl
from rowcall.rollout.trials import every_trial, play_scripted
from rowcall.scripts.bench.experiment import RECIPE, World, prepare
from rowcall.scripts.bench.towns import Careless, Flawed, make_towns
from rowcall.scripts.streams import libraries_on_stderr

ROWCALL, STOCK = "rowcall", "stock"
HASTE = 0.75
_CANDIDATES = Path(__file__).parent / "candidates.yaml"
_SEVEN_ROWS = World(partial(make_towns, rows=[7]), Careless.policies)
_ON_TOWNS = ("grpo.groups_per_step=1", "grpo.reuse=true", "eval.tasks=80")
_ENDLESS = "grpo.steps=1000000"
_HASTY_SFT = ("roles=planner", "sft.min_item_f1=0", "sft.episodes_per_step=4", "sft.learning_rate=1e-3")


@dataclass(frozen=True, slots=True)
class Track:
    start: Config
    candidates: dict[str, Sequence[str]]
    """For each side. One candidate is overrides with spaces between them."""

    def config(self, *overrides: str) -> Config:
        return build_config(self.start.model_dump(mode="json"), overrides, "a candidate")


class Hasty(Flawed):
    """A planner that mostly calls the table done as soon as it has its rows."""

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        turn = await self.careful.act(agent, seed)
        fills = any(call.name == "fill_cells" for call in turn.reply.calls)
        return Turn(Reply("Done."), "hasty") if fills and Random(seed).random() < HASTE else turn


def lay_track(
    out: Path,
    data: Path | None,
    source: str | None,
    overrides: Sequence[str],
    planner: bool,
    hasty: bool,
    own: Sequence[str],
    stock: Sequence[str],
) -> Track:
    """With `data`, the start is the recipe's SFT on it. With neither that nor a source, it is a tiny Qwen3."""
    if len(own) != len(stock):
        raise InputError("give --own and --stock equally often, so that both sides get the same tuning")
    if hasty and not (source and planner):
        raise InputError("--hasty needs --config and --planner")
    shipped, kind = yaml.safe_load(_CANDIDATES.read_bytes()), "data" if data else ""
    if data or source:
        settings = [*([f"data={data}"] if data else ()), *overrides, *["roles=planner"] * planner, f"out={out}"]
    else:
        kind = "planner" if planner else "subagent"
        settings = [*prepare(out, _SEVEN_ROWS, ()), *_ON_TOWNS, f"roles={kind}", *overrides, f"out={out / kind}"]
    candidates = {ROWCALL: own, STOCK: stock} if own else shipped.get(kind, {ROWCALL: [""], STOCK: [""]})
    start = load_config(source or ("wikitables" if data else RECIPE), [*settings, _ENDLESS])
    if data and not start.model.adapter:
        start = start.with_adapter(_fine_tuned(start))
    track = Track(start.with_frozen_partner(), candidates)
    if any(track.config(*one.split()).model.url for side in candidates.values() for one in side):
        raise InputError("model.url: each run of the race starts an engine of its own. Set it to null.")
    return replace(track, start=track.start.with_adapter(_teach_haste(track, out / "hasty"))) if hasty else track


def _fine_tuned(config: Config) -> Path:
    if not (adapter := config.out / "sft" / "adapter").exists():
        with libraries_on_stderr():
            from rowcall.train.sft.trainer import run_sft

            run_sft(config, resume=True)
    return adapter


def _teach_haste(track: Track, folder: Path) -> Path:
    config = track.config(f"out={folder}", *_HASTY_SFT, f"sft.episodes={folder / run_folder.EPISODES}")
    dataset = Dataset(config.data)

    def policies(task: Task) -> Policies:
        return Policies(hasty := Hasty(Demonstrator(task, config.agents)), hasty)

    trials = every_trial(dataset.split("train", config.sft.tasks), 1)
    write_jsonl(folder / run_folder.EPISODES, play_scripted(policies, trials, dataset, config, "demonstrator"))
    return _fine_tuned(config)
