"""An evaluation's plots: `plots.png` shows them all, and `plots.pdf` has a page for each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from textwrap import fill
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rowcall.models.durable import replacing
from rowcall.rewards.stats.bootstrap import Estimate
from rowcall.rollout.evaluation.formats import one_line
from rowcall.rollout.evaluation.report import SIZES, Report, Subset

_STYLE: dict[Any, object] = {
    "text.parse_math": False,  # or a name with two dollars in it would be a formula
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MARKERS = "osD^vP*"


def write_plots(report: Report, folder: Path) -> None:
    plots: list[Callable[[Axes], None]] = [partial(_scores, report), partial(_against_tokens, report)]
    sizes = [band for band in SIZES if any(band in own for own in report.by_size.values())]
    kinds = sorted({kind for own in report.by_kind.values() for kind in own})
    for title, names, subsets in (("Gold rows", sizes, report.by_size), ("Kind of task", kinds, report.by_kind)):
        plots += [partial(_by_subset, report, title, names, subsets)] if names else []
    height = max(3.2, 0.3 * len(report.models), 0.1 * len(report.models) * len(kinds))
    with rc_context(_STYLE):
        with replacing(folder / "plots.pdf") as file, PdfPages(file) as pages:
            for plot in plots:
                pages.savefig(_figure(report, [plot], height))
        with replacing(folder / "plots.png") as file:
            _figure(report, plots, height).savefig(file, format="png", dpi=130)


def _figure(report: Report, plots: Sequence[Callable[[Axes], None]], height: float) -> Figure:
    rows, columns = (len(plots) + 1) // 2, min(2, len(plots))
    figure = Figure(figsize=(4.5 * columns + 1.5, height * rows), layout="constrained")
    for place, plot in enumerate(plots, start=1):
        plot(figure.add_subplot(rows, columns, place))
    marks = [Line2D([], [], linestyle="", color=_colour(at), marker=_marker(at)) for at in range(len(report.models))]
    figure.legend(marks, map(_label, report.models), loc="outside right upper", frameon=False)
    return figure


def _scores(report: Report, axes: Axes) -> None:
    for at, summary in enumerate(report.models.values()):
        _point(axes, at, summary.item_f1, at, across=True)
    _name_rows(axes, list(report.models))
    axes.set(title=f"{report.tasks} {report.split} tasks, with 95% intervals", xlabel="Item-F1")


def _against_tokens(report: Report, axes: Axes) -> None:
    for at, summary in enumerate(report.models.values()):
        _point(axes, at, summary.item_f1, summary.tokens, across=False)
    axes.set(xlabel="Tokens for each episode", ylabel="Item-F1", xlim=(0, None))
    axes.locator_params(axis="x", nbins=5)


def _by_subset(
    report: Report, title: str, names: Sequence[str], subsets: Mapping[str, Mapping[str, Subset]], axes: Axes
) -> None:
    for at, model in enumerate(report.models):
        shift = 0.7 * ((at + 0.5) / len(report.models) - 0.5)
        for name, own in subsets.get(model, {}).items():
            _point(axes, at, own.item_f1, names.index(name) + shift, across=True)
    _name_rows(axes, names)
    for between in range(1, len(names)):
        axes.axhline(between - 0.5, color="0.8", linewidth=0.6)
    axes.set(xlabel="Item-F1", ylabel=title)


def _point(axes: Axes, model: int, score: Estimate, place: float, across: bool) -> None:
    """A score with its interval, which lies `across` the plot or upright."""
    for values, marker in (([score.low, score.high], ""), ([score.mean], _marker(model))):
        known = [value for value in values if value is not None]
        points = known, [place] * len(known)
        axes.plot(*(points if across else reversed(points)), color=_colour(model), marker=marker)


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), map(_label, names))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="x", color="0.9")


def _label(name: str) -> str:
    return fill(one_line(name), 24, max_lines=3, placeholder="…")


def _colour(model: int) -> str:
    return f"C{model % 10}"


def _marker(model: int) -> str:
    return _MARKERS[model % len(_MARKERS)]
