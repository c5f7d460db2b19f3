"""`rowcall demo`: the `demo` recipe on airports, and one of the tables that the trained model filled."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.rewards.markdown import PENDING
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.evaluate import player_folder
from rowcall.rollout.importers.airports import import_airports
from rowcall.rollout.records import store
from rowcall.rollout.records.jsonl import read_jsonl
from rowcall.scripts.report import print_outcome
from rowcall.scripts.streams import libraries_on_stderr
from rowcall.scripts.terminal import print_rows

if TYPE_CHECKING:
    from rowcall.train.pipeline import Outcome


def run_demo(out: Path, overrides: Sequence[str]) -> tuple[Config, "Outcome"]:
    config = load_config("demo", [f"data={out / 'data'}", f"out={out}", *overrides])
    store.require_unused(config.out)
    Dataset.write(config.data, *import_airports())

    with libraries_on_stderr():
        from rowcall.train.pipeline import run_pipeline

        outcome = run_pipeline(config)
    return config, outcome


def print_demo(config: Config, outcome: "Outcome") -> None:
    first = next(read_jsonl(player_folder(config.out / "eval", "grpo") / store.EPISODES, Episode))
    table = first.table()
    print(first.agents[0].prompt)
    print_rows("", table.columns, ([cell or PENDING for cell in row] for row in table.rows))
    print_outcome(outcome)
