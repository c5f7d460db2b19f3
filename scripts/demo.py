"""`rowcall demo`: the `demo` recipe on airports, and one of the tables that the trained model filled."""

from collections.abc import Sequence
from pathlib import Path

from rowcall.configs.load import load_config
from rowcall.rollout import store
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluate import player_folder
from rowcall.rollout.importers.airports import import_airports
from rowcall.rollout.jsonl import read_jsonl
from rowcall.scripts.report import print_json, print_report, print_table
from rowcall.scripts.streams import libraries_on_stderr


def run_demo(out: Path, overrides: Sequence[str], as_json: bool) -> None:
    config = load_config("demo", [f"data={out / 'data'}", f"out={out}", *overrides])
    store.require_unused(config.out)
    dataset = Dataset.write(config.data, *import_airports())

    with libraries_on_stderr():
        from rowcall.train.pipeline import run_pipeline

        outcome = run_pipeline(config)
    if as_json:
        item_f1 = {stage: summary.item_f1.mean for stage, summary in outcome.report.models.items()}
        print_json({"item_f1": item_f1, "export": outcome.export})
        return
    first = next(read_jsonl(player_folder(config.out / "eval", "grpo") / store.EPISODES, Episode))
    print(dataset.tasks[first.task_id].question)
    print_table(first.table())
    print_report(outcome.report)
    print(f"Exported to {outcome.export}")
