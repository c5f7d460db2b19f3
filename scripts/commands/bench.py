"""`rowcall bench`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from rowcall.scripts.commands.options import Json, NewOut, Overrides, new_folder, show

app = Typer(no_args_is_help=True, help="Run the experiments behind the figures in the docs.")
Seeds = Annotated[int, Option(min=1, help="Runs of each kind.")]
Jobs = Annotated[int, Option(min=1, help="Runs at once.")]


@app.command()
def grpo(
    overrides: Overrides = None, out: NewOut = None, seeds: Seeds = 3, jobs: Jobs = 1, as_json: Json = False
) -> None:
    """Measure what GRPO gains on a tiny Qwen3, for the planner and for sub-agents."""
    from rowcall.scripts.bench.grpo import Runs, bench_grpo

    show(bench_grpo(out or new_folder("bench-grpo"), seeds, jobs, overrides or ()), as_json, Runs.print)


@app.command()
def credit(
    overrides: Overrides = None, out: NewOut = None, seeds: Seeds = 3, jobs: Jobs = 1, as_json: Json = False
) -> None:
    """Compare cell credit with shared credit: the gradient's variance, and the score after training."""
    from rowcall.scripts.bench.credit import Credits, bench_credit

    show(bench_credit(out or new_folder("bench-credit"), seeds, jobs, overrides or ()), as_json, Credits.print)


@app.command()
def gain(
    overrides: Overrides = None, out: NewOut = None, seeds: Seeds = 3, jobs: Jobs = 1, as_json: Json = False
) -> None:
    """Compare training on the search gain with Item-F1 alone and with token penalties."""
    from rowcall.scripts.bench.gain import Arms, bench_gain

    show(bench_gain(out or new_folder("bench-gain"), seeds, jobs, overrides or ()), as_json, Arms.print)


@app.command()
def score(
    data: Annotated[Path | None, Option(help="A data set folder.")] = None,
    responses: Annotated[Path | None, Option(help="Its answers to time. By default, made-up ones.")] = None,
    as_json: Json = False,
) -> None:
    """Time the scorer on one core, and see how its time grows with the rows."""
    from rowcall.scripts.bench.score import Speeds, bench_score

    show(bench_score(data, responses), as_json, Speeds.print)
