"""`rowcall gain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from rowcall.scripts.commands.options import Json, Overrides, Resume, Source, read_config, show, show_path

app = Typer(no_args_is_help=True, help="Measure and predict what one more search is worth.")


@app.command()
def collect(source: Source, overrides: Overrides = None, resume: Resume = False, as_json: Json = False) -> None:
    """Fork episodes into THINK and SEARCH continuations, and record their scores and costs."""
    config = read_config(source, overrides)
    from rowcall.train.gain.collect import collect_gain

    result = collect_gain(config, resume)
    counts = ", ".join(f"{count:,} {split}" for split, count in result.states.items())
    show(result, as_json, lambda _: print(f"{result.out}: {counts} states; {result.outages} tasks met an outage"))


@app.command()
def fit(
    folder: Annotated[Path, Argument(help="What `gain collect` wrote.")],
    hidden_state: Annotated[bool, Option("--hidden-state", help="Read the model's hidden state too.")] = False,
    as_json: Json = False,
) -> None:
    """Fit a predictor of the gain on the development states, and forecast the test states."""
    from rowcall.rollout.gate.predictor import fit_folder

    show_path("predictor", fit_folder(folder, hidden_state), as_json)


@app.command()
def report(
    draws: Annotated[Path, Argument(help="What `gain collect` wrote, or a file of draws.")],
    predictions: Annotated[Path | None, Option(help="Forecasts to score.")] = None,
    baseline: Annotated[Path | None, Option(help="The prior, which stands in for failed forecasts.")] = None,
    development: Annotated[Path | None, Option(help="Draws to calibrate on, and to fit baselines on.")] = None,
    extra_tokens: Annotated[float | None, Option(help="What searching costs on average, in tokens.")] = None,
    plots: Annotated[Path | None, Option(help="The image to draw. By default, report.png in the folder.")] = None,
    as_json: Json = False,
) -> None:
    """Report how much searching gains, how well that is forecast, and what acting on the forecast earns."""
    from rowcall.scripts.gain_report import draw_plots, print_gain_report
    from rowcall.train.gain.report import Sources, report_gain

    result = report_gain(Sources(draws, predictions, baseline, None, development, extra_tokens))
    if plots or draws.is_dir():
        draw_plots(result, plots or draws / "report.png")
    show(result, as_json, print_gain_report)
