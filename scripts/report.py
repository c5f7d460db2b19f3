"""Results on the terminal. Text from models and pages is printed as text, never as markup."""

import json
from collections.abc import Mapping

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from rowcall.rewards.bootstrap import Estimate
from rowcall.rewards.table import Table
from rowcall.rollout.evaluate import Report
from rowcall.rollout.summary import Summary


def print_json(content: object) -> None:
    print(json.dumps(content, default=str))


def print_table(table: Table, title: str = "") -> None:
    grid = Grid(title=_plain(title), title_justify="left")
    for column in table.columns:
        grid.add_column(_plain(column), overflow="fold")
    for row in table.rows:
        grid.add_row(*(_plain("?" if cell is None else cell) for cell in row))
    Console().print(grid)


def print_summaries(summaries: Mapping[str, Summary], title: str) -> None:
    rows = tuple(
        (
            label,
            interval(summary.item_f1),
            f"{summary.row_f1.mean:.3f}",
            f"{summary.valid_calls:.0%}",
            f"{summary.tokens:,.0f}",
            str(summary.outages),
        )
        for label, summary in summaries.items()
    )
    print_table(Table(("", "Item-F1 [95%]", "Row-F1", "Valid calls", "Tokens", "Outages"), rows), title)


def print_report(report: Report) -> None:
    print_summaries(report.models, f"{report.tasks} {report.split} tasks")
    if report.gains:
        rows = tuple((gain.before, gain.after, interval(gain.item_f1, "+")) for gain in report.gains)
        print_table(Table(("From", "To", "Item-F1 gain [95%]"), rows), "Paired by task")


def interval(estimate: Estimate, sign: str = "") -> str:
    mean = f"{estimate.mean:{sign}.3f}"
    return mean if estimate.low is None else f"{mean} [{estimate.low:{sign}.3f}, {estimate.high:{sign}.3f}]"


def _plain(text: str) -> Text:
    return Text("".join(character if character.isprintable() else " " for character in text))
