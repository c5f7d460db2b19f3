"""A report as the tables and plots of a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rowcall.models.durable import replacing
from rowcall.rewards.stats.bootstrap import Estimate
from rowcall.rollout.evaluation.formats import Grid, as_csv, as_latex, as_markdown
from rowcall.rollout.evaluation.plots import write_plots
from rowcall.rollout.evaluation.report import Report, Subset

Value = str | float | Estimate


@dataclass(frozen=True, slots=True)
class _Table:
    columns: Mapping[str, str]
    """Each one's heading and format. Those that hold names have no format, and come first."""
    rows: Sequence[Sequence[Value]]

    def for_people(self) -> Grid:
        rows = ([format(*cell) for cell in zip(row, self.columns.values(), strict=True)] for row in self.rows)
        return [list(self.columns), *rows]

    def for_programs(self) -> Grid:
        """An interval's ends get columns of their own."""
        ends = (("", " low", " high") if isinstance(value, Estimate) else ("",) for value in self.rows[0])
        header = [name + end for name, own in zip(self.columns, ends, strict=True) for end in own]
        return [header, *([cell for value in row for cell in _plain(value)] for row in self.rows)]


def write_results(report: Report, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in _tables(report).items():
        if not table.rows:
            continue
        labels, grid = list(table.columns.values()).count(""), table.for_people()
        files = {"csv": as_csv(table.for_programs()), "md": as_markdown(grid, labels), "tex": as_latex(grid, labels)}
        for suffix, content in files.items():
            with replacing(folder / f"{name}.{suffix}") as file:
                file.write(content)
    write_plots(report, folder)


def _tables(report: Report) -> dict[str, _Table]:
    scores = dict.fromkeys(("Item-F1", "Row-F1", "Success", "Max@N", "Pass@N"), ".3f")
    return {
        "scores": _Table(
            {"Model": "", **scores, "Tokens": ",.0f", "Searches": ".1f"},
            [
                (label, s.item_f1, s.row_f1, s.success, s.max_n["item_f1"], s.pass_n, s.tokens, s.searches)
                for label, s in report.models.items()
            ],
        ),
        "gains": _Table(
            {"From": "", "To": "", "Item-F1 gain": "+.3f", "Utility gain": "+.3f"},
            [(gain.before, gain.after, gain.item_f1, gain.utility) for gain in report.gains],
        ),
        "sizes": _subsets("Gold rows", report.by_size),
        "kinds": _subsets("Kind", report.by_kind),
        "seeds": _Table(
            {"Model": "", "Seeds": "d", "Item-F1": ".3f", "SD": ".3f"},
            [(label, own.runs, own.mean, own.deviation) for label, own in report.seeds.items()],
        ),
    }


def _subsets(heading: str, models: Mapping[str, Mapping[str, Subset]]) -> _Table:
    rows = [(label, name, own.tasks, own.item_f1) for label, parts in models.items() for name, own in parts.items()]
    return _Table({"Model": "", heading: "", "Tasks": "d", "Item-F1": ".3f"}, rows)


def _plain(value: Value) -> list[str]:
    parts = (value.mean, value.low, value.high) if isinstance(value, Estimate) else (value,)
    return ["" if part is None else f"{part:.6f}" if isinstance(part, float) else str(part) for part in parts]
