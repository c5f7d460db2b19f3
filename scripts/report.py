"""Evaluations on the terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rowcall.rollout.evaluation.blame import Cause
from rowcall.rollout.evaluation.report import Report
from rowcall.rollout.evaluation.summary import Summary
from rowcall.scripts.terminal import interval, print_notes, print_rows

if TYPE_CHECKING:
    from rowcall.scripts.launch.job import Outcome
    from rowcall.train.skills.learn import Learned


def print_summaries(summaries: Mapping[str, Summary], title: str) -> None:
    scores = [
        (label, interval(own.item_f1), own.row_f1.mean, own.success.mean, own.max_n["item_f1"], own.pass_n)
        for label, own in summaries.items()
    ]
    print_rows(title, ("", "Item-F1 [95%]", "Row-F1", "Success", "Max@N", "Pass@N"), scores)
    costs = [
        (
            label,
            f"{s.tokens:,.0f}",
            f"{s.searches:.1f}",
            f"{s.seconds:.1f}",
            f"{s.valid_calls:.0%}",
            f"{s.unsupported_cells:.0%}",
            s.outages,
        )
        for label, s in summaries.items()
    ]
    print_rows(
        "For each episode", ("", "Tokens", "Searches", "Seconds", "Valid calls", "Unsupported", "Outages"), costs
    )
    print_notes(
        f"{label}: agents.{name} ran out in {count} of {own.episodes} episodes."
        for label, own in summaries.items()
        for name, count in own.budgets_hit.items()
    )


def print_report(report: Report) -> None:
    print_summaries(report.models, f"{report.tasks} {report.split} tasks, N = {report.trials}")
    if causes := [cause for cause in Cause if any(cause in counts for counts in report.blame.values())]:
        rows = [(label, *(counts.get(cause, 0) for cause in causes)) for label, counts in report.blame.items()]
        print_rows("Missed cells", ("", *map(str.capitalize, causes)), rows)
    if report.gains:
        gains = [(g.before, g.after, interval(g.item_f1, "+"), interval(g.utility, "+")) for g in report.gains]
        print_rows("Paired by task", ("From", "To", "Item-F1 gain [95%]", "Utility gain [95%]"), gains)
    if report.seeds:
        seeds = [(label, own.runs, own.mean, own.deviation) for label, own in report.seeds.items()]
        print_rows("Item-F1 over seeds", ("", "Seeds", "Mean", "SD"), seeds)
    print_notes(report.notes)


def print_outcomes(outcomes: Sequence["Outcome"]) -> None:
    for outcome in outcomes:
        if outcome.report:
            print_report(outcome.report)
        print(f"Exported to {outcome.export}" if outcome.export else f"Finished {outcome.out}")


def print_learned(learned: "Learned") -> None:
    rows = [
        (number, trial.side, trial.skill.name, trial.before, trial.after, "kept" if trial.kept else "rejected")
        for number, done in enumerate(learned.rounds, start=1)
        for trial in done.trials
    ]
    print_rows("Validation Item-F1", ("Round", "Bank", "Skill", "Without", "With", ""), rows)
    print(f"Use them with skills.bank={learned.bank}")
