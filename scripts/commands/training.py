"""The commands that play and train."""

from typing import Annotated

from typer import Option, Typer

import rowcall
from rowcall.scripts.commands.options import (
    Json,
    NewOut,
    Overrides,
    Resume,
    Source,
    new_folder,
    read_config,
    show,
    show_path,
)
from rowcall.scripts.streams import libraries_on_stderr

app = Typer()


@app.command()
def demo(overrides: Overrides = None, out: NewOut = None, as_json: Json = False) -> None:
    """Run the whole pipeline on a CPU: SFT, GRPO, evaluation and export of a 135M model."""
    from rowcall.scripts.demo import print_demo, run_demo

    config, outcome = run_demo(out or new_folder("demo"), overrides or ())
    item_f1 = {stage: own.item_f1.mean for stage, own in outcome.report.models.items()} if outcome.report else {}
    show({"item_f1": item_f1, "export": outcome.export}, as_json, lambda _: print_demo(config, outcome))


@app.command()
def rollout(source: Source, overrides: Overrides = None, resume: Resume = False, as_json: Json = False) -> None:
    """Play episodes and store them."""
    config = read_config(source, overrides)
    from rowcall.rollout.collect import run_rollout
    from rowcall.scripts.report import print_summaries

    summary = run_rollout(config, resume)
    title = f"{summary.episodes} episodes in {config.out / 'rollout'}"
    show(summary, as_json, lambda _: print_summaries({config.rollout.player: summary}, title))


@app.command()
def sft(
    source: Source,
    overrides: Overrides = None,
    resume: Resume = False,
    prepare: Annotated[bool, Option("--prepare", help="Only collect the episodes. Train later with --resume.")] = False,
    as_json: Json = False,
) -> None:
    """Train an adapter on the best episodes of a teacher, or of the scripted demonstrator."""
    if prepare:
        from rowcall.train.sft.demonstrations import prepare_sft

        return show_path("episodes", prepare_sft(read_config(source, overrides), resume), as_json)
    with libraries_on_stderr():
        adapter = rowcall.sft(rowcall.load_config(source, overrides or ()), resume)
    show_path("adapter", adapter, as_json)


@app.command()
def grpo(source: Source, overrides: Overrides = None, resume: Resume = False, as_json: Json = False) -> None:
    """Train on Item-F1 and the search gain, starting from the run's SFT adapter or from model.adapter."""
    with libraries_on_stderr():
        adapter = rowcall.grpo(rowcall.load_config(source, overrides or ()), resume)
    show_path("adapter", adapter, as_json)
