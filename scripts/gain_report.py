"""`gain report` on the terminal, and as plots."""

from pathlib import Path

from rowcall.configs.errors import InputError
from rowcall.scripts.terminal import interval, print_notes, print_rows
from rowcall.train.gain.findings import Policy
from rowcall.train.gain.report import GainReport


def print_gain_report(report: GainReport) -> None:
    found = report.population
    estimates = {
        "THINK": found.think,
        "SEARCH": found.search,
        "Mean gain": found.mean_gain,
        "Second moment": found.second_moment,
        "Gain variance": found.gain_variance,
        "Oracle bound": found.oracle_bound,
    }
    rows = [(name, interval(estimate, digits=4)) for name, estimate in estimates.items()]
    print_rows(f"{found.states} test states in {found.families} families", ("", "Estimate [95%]"), rows)
    _print_forecasts(report)
    policies = {name: own.policies for name, own in report.forecasts.items() if name == "given"}
    for name, rule in (policies | {"two probes": report.two_probes}).items():
        columns = ("λ", "Searches", "Utility", "Over THINK", "Over SEARCH", "Over random")
        print_rows(f"Acting on: {name}", columns, map(_policy_row, rule))
    free = [(f"{s.price:g}", *(interval(e, "+", 4) for e in (s.gain, s.cost, s.both))) for s in report.free_selector]
    print_rows("The free selector, over the better fixed policy", ("λ", "By gain", "By cost", "By both"), free)
    print_notes(report.notes)


def draw_plots(report: GainReport, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 4.2), layout="constrained")
    reliability, utility, learning = figure.subplots(1, 3)
    reliability.set(title="Reliability", xlabel="Forecast gain", ylabel="Measured gain")
    reliability.axline((0, 0), slope=1, color="0.7", linestyle="--", label="perfect")
    if report.reliability:
        reliability.plot(*zip(*report.reliability, strict=True), "o-", label="given")
    utility.set(title="Utility over the better fixed policy", xlabel="λ, for 1,000 tokens", ylabel="Utility")
    rules = {name: own.policies for name, own in report.forecasts.items()} | {"two probes": report.two_probes}
    colours = {name: f"C{number}" for number, name in enumerate(rules)}
    utility.locator_params(axis="x", nbins=4)
    for name, rule in rules.items():
        utility.plot(
            [p.price for p in rule],
            [min(p.over_think.mean, p.over_search.mean) for p in rule],
            "o-",
            label=name,
            color=colours[name],
        )
    learning.set(title="Learning curves", xlabel="Development states", ylabel="Gain R²")
    learning.axhline(0, color="0.7", linestyle="--", label="the mean")
    for name, points in report.learning_curves.items():
        learning.plot([size for size, _ in points], [r2 for _, r2 in points], "o-", label=name, color=colours[name])
    for axes in (reliability, utility, learning):
        axes.legend(frameon=False)
    try:
        figure.savefig(path, dpi=120)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _print_forecasts(report: GainReport) -> None:
    gains = [
        (
            name,
            interval(own.gain_r2),
            interval(report.r2_over[name], "+") if name in report.r2_over else "",
            f"{own.gain_risk.mean:.4f}",
        )
        for name, own in report.forecasts.items()
    ]
    print_rows("Forecasts of the gain", ("", "Gain R² [95%]", "Given less this", "Gain risk"), gains)
    briers = [
        (name, *(f"{part:.4f}" for part in (brier.mean.mean, brier.level, brier.gain, brier.noise)))
        for name, own in report.forecasts.items()
        if (brier := own.brier)
    ]
    print_rows("Forecasts of both arms", ("", "Brier", "Level part", "Gain part", "Noise"), briers)


def _policy_row(policy: Policy) -> tuple[str, ...]:
    leads = (interval(lead, "+") for lead in (policy.over_think, policy.over_search, policy.over_random))
    return f"{policy.price:g}", f"{policy.search_rate:.0%}", f"{policy.utility:.4f}", *leads
