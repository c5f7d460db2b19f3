"""`rowcall bench`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from rowcall.scripts.commands.options import Json, NewOut, Overrides, new_folder, read_config, show

app = Typer(no_args_is_help=True, help="Run the experiments behind the figures in the docs.")
Seeds = Annotated[int, Option(min=1, help="Runs of each kind.")]
Repeats = Annotated[int, Option(min=1, help="Measurements of each kind.")]
OwnConfig = Annotated[str | None, Option(help="Your own model and data, in place of the tiny Qwen3.")]
Jobs = Annotated[int, Option(min=1, help="Runs at once.")]


@app.command()
def learn(
    overrides: Overrides = None,
    data: Annotated[
        Path | None, Option(help="Race SmolLM2 on this data set, from the wikitables recipe's SFT.")
    ] = None,
    ablate: Annotated[bool, Option("--ablate", help="Also run Rowcall without each of its parts.")] = False,
    planner: Annotated[bool, Option("--planner", help="Train the planner alone.")] = False,
    config: OwnConfig = None,
    hasty: Annotated[bool, Option("--hasty", help="First teach that model's planner to stop too soon.")] = False,
    own: Annotated[list[str] | None, Option(help="Settings for Rowcall to try, as 'a=1 b=2'. Repeat it.")] = None,
    stock: Annotated[list[str] | None, Option(help="The same for the stock trainer, as many times.")] = None,
    gain: Annotated[float, Option(min=0.001, help="The target is this much Item-F1 over the start.")] = 0.06,
    seconds: Annotated[float | None, Option(min=1, help="Of each of Rowcall's runs: 40, or 1200 with --data.")] = None,
    patience: Annotated[
        float | None, Option(min=1, help="The stock trainer gets 6 times that, or 3 with --data.")
    ] = None,
    marks: Annotated[int, Option(min=1, help="Points on each curve.")] = 5,
    out: NewOut = None,
    seeds: Seeds = 3,
    as_json: Json = False,
) -> None:
    """Time GRPO to a fixed held-out Item-F1, against TRL's stock AsyncGRPOTrainer."""
    from rowcall.scripts.bench.learn import Race, Rules, bench_learn
    from rowcall.scripts.bench.tracks import lay_track

    out = (out or new_folder("bench-learn")).resolve()
    track = lay_track(out, data, config, overrides or (), planner, hasty, own or (), stock or ())
    rules = Rules(gain, seconds or (1200 if data else 40), patience or (3 if data else 6), marks, seeds, ablate)
    show(bench_learn(track, rules), as_json, Race.print)


@app.command()
def ceiling(
    data: Annotated[Path, Option(help="A data set, or a folder of WideSearch or DeepWideSearch as published.")],
    overrides: Overrides = None,
    tasks: Annotated[int | None, Option(min=1, help="Play only the first of its tasks.")] = None,
    as_json: Json = False,
) -> None:
    """Play a perfect player over pages made from the gold tables: the agents' best Item-F1, and tokens a cell."""
    from rowcall.scripts.bench.ceiling import Ceiling, bench_ceiling

    show(bench_ceiling(data, tasks, overrides or ()), as_json, Ceiling.print)


@app.command()
def update(
    run: Annotated[Path | None, Argument(help="A run folder with GRPO episodes. By default, a tiny Qwen3's.")] = None,
    out: NewOut = None,
    repeats: Repeats = 3,
    as_json: Json = False,
) -> None:
    """Time one and the same gradient in Rowcall, TRL's GRPOTrainer and its AsyncGRPOTrainer."""
    from rowcall.scripts.bench.update import Updates, bench_update, record_tiny_run

    run = run or record_tiny_run((out or new_folder("bench-update")).resolve(), repeats)
    show(bench_update(run, repeats), as_json, Updates.print)


@app.command()
def rollout(
    overrides: Overrides = None,
    config: OwnConfig = None,
    out: NewOut = None,
    repeats: Repeats = 3,
    as_json: Json = False,
) -> None:
    """Count episodes a minute against a turn-synchronous loop, and the loop's own cost against an instant engine."""
    from rowcall.scripts.bench.by_heart import on_airports
    from rowcall.scripts.bench.rollout import Paces, bench_rollout

    folder = (out or new_folder("bench-rollout")).resolve()
    own = read_config(config, overrides) if config else on_airports(folder, overrides or ())
    show(bench_rollout(own, repeats), as_json, Paces.print)


@app.command()
def commands(out: NewOut = None, repeats: Repeats = 1, as_json: Json = False) -> None:
    """Time each command and the Python API on a small input and on one ten times larger, and index a million pages."""
    from rowcall.scripts.bench.commands import Timings, bench_commands

    show(bench_commands((out or new_folder("bench-commands")).resolve(), repeats), as_json, Timings.print)


@app.command()
def gpu(
    model: Annotated[str, Argument(help="Only its config is read.")] = "Qwen/Qwen3-4B",
    tokens: Annotated[int, Option(min=4, help="In one conversation.")] = 32768,
    repeats: Repeats = 3,
    as_json: Json = False,
) -> None:
    """Time a LoRA training pass on random weights of a model's shape, and compare its memory with the plan."""
    from rowcall.scripts.bench.gpu import Pass, bench_gpu

    show(bench_gpu(model, tokens, repeats), as_json, Pass.print)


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
def agents(
    data: Annotated[Path, Option(help="A data set from `rowcall data synth`.")],
    overrides: Overrides = None,
    out: NewOut = None,
    jobs: Jobs = 1,
    as_json: Json = False,
) -> None:
    """Compare ReAct, multi-agent ReAct, Table-as-Search and Web2BigTable, each after the same SFT."""
    from rowcall.scripts.bench.agents import Comparison, bench_agents

    show(bench_agents(data, out or new_folder("bench-agents"), jobs, overrides or ()), as_json, Comparison.print)


@app.command()
def score(
    data: Annotated[Path | None, Option(help="A data set folder.")] = None,
    responses: Annotated[Path | None, Option(help="Its answers to time. By default, made-up ones.")] = None,
    as_json: Json = False,
) -> None:
    """Time the scorer on one core, and see how its time grows with the rows."""
    from rowcall.scripts.bench.score import Speeds, bench_score

    show(bench_score(data, responses), as_json, Speeds.print)
