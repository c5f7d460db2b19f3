"""`rowcall demo`: the `demo` recipe on airports, and one of the tables that the trained model filled."""

from collections.abc import Sequence
from pathlib import Path

from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.rewards.scorer.markdown import PENDING
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.airports import import_airports
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.evaluate import candidate_folder
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import read_jsonl
from rowcall.scripts.launch.job import Outcome, launch
from rowcall.scripts.report import print_outcomes
from rowcall.scripts.terminal import print_rows


def run_demo(out: Path, overrides: Sequence[str]) -> tuple[Config, Outcome]:
    config = load_config("demo", [f"data={out / 'data'}", f"out={out}", *overrides])
    run_folder.require_unused(config.out)
    Dataset.write(config.data, *import_airports())
    return config, launch([config], resume=False)[0]


def print_demo(config: Config, outcome: Outcome) -> None:
    if outcome.report:
        folder = candidate_folder(config.out / "eval", list(outcome.report.models)[-1])
        first = next(read_jsonl(folder / run_folder.EPISODES, Episode))
        print(first.agents[0].prompt)
        print_rows("", first.table().columns, ([cell or PENDING for cell in row] for row in first.table().rows))
    print_outcomes([outcome])
