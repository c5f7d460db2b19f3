"""What `rowcall score` prints."""

from typing import Any

from rowcall.rewards.scorer.score import HEADLINES
from rowcall.scripts.terminal import print_notes, print_rows


def print_scores(result: dict[str, Any]) -> None:
    if "results" in result:
        means = [(name, result[name], result["max_n"][name]) for name in HEADLINES]
        print_rows(f"{len(result['results'])} responses to {result['tasks']} tasks", ("", "Avg@N", "Max@N"), means)
    else:
        rows = [
            (unit, *(result[f"{unit}_{name}"] for name in ("precision", "recall", "f1")))
            for unit in ("item", "row", "column")
        ]
        print_rows(f"Success: {result['success']:.0f}", ("", "Precision", "Recall", "F1"), rows)
    if result["entity"] is not None:
        print(f"Core entity accuracy: {result['entity']:.3f}")
    print_notes(result["notes"])
