"""`rowcall plan`, `rowcall launch` and `rowcall doctor`."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer

from rowcall.scripts.commands.options import Json, Overrides, Resume, Source, show

app = Typer()


@app.command()
def plan(source: Source, overrides: Overrides = None, as_json: Json = False) -> None:
    """Show which GPU does what, its memory, and the hours of each phase, or why the job cannot fit."""
    from rowcall.scripts.plans import plan_job, print_plans

    show(plan_job(source, overrides or ()), as_json, print_plans)


@app.command()
def launch(
    source: Source,
    overrides: Overrides = None,
    resume: Resume = False,
    smoke: Annotated[bool, Option("--smoke", help="Try every phase briefly, at its largest, in OUT/.smoke.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the commands, and start nothing.")] = False,
    slurm: Annotated[bool, Option("--slurm", help="Print a script for sbatch, and start nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Run a recipe or a pipeline: start its servers and ranks, and take it through SFT, GRPO, evaluation and export."""
    from rowcall.configs.pipeline import load_runs
    from rowcall.scripts.launch import job
    from rowcall.scripts.launch.slurm import batch_script
    from rowcall.scripts.launch.smoke import smoke_runs
    from rowcall.scripts.report import print_outcomes

    runs = load_runs(source, overrides or ())
    runs = smoke_runs(runs) if smoke else runs
    if dry_run or slurm:
        commands = dict(job.dry_run(runs))
        listing = "\n\n".join("\n".join([f"# {phase}", *lines]) for phase, lines in commands.items())
        script = batch_script(runs, [source, *(overrides or ()), *["--smoke"] * smoke]).rstrip() if slurm else listing
        show({"script": script} if slurm else commands, as_json, lambda _: print(script))
    else:
        outcomes = job.launch(runs, resume, smoke)
        show(outcomes[0] if len(runs) == 1 else {"runs": outcomes}, as_json, lambda _: print_outcomes(outcomes))


@app.command()
def doctor(
    source: Annotated[str | None, Argument(metavar="[CONFIG]", help="Also check what this job needs.")] = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Check the package versions and the GPUs, and a config's data, weights, disk space, endpoints and keys."""
    from rowcall.configs.pipeline import load_runs
    from rowcall.scripts.launch.doctor import examine
    from rowcall.scripts.terminal import print_rows

    findings = examine(load_runs(source, overrides or ()) if source else ())
    rows = [(finding.subject, "ok" if finding.ok else "PROBLEM", finding.detail) for finding in findings]
    healthy = all(finding.ok for finding in findings)
    show({"ok": healthy, "checks": findings}, as_json, lambda _: print_rows("", ("Check", "", "Found"), rows))
    raise Exit(0 if healthy else 1)
