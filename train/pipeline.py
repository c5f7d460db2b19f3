"""A whole recipe: SFT, GRPO, an evaluation of every stage, and the export."""

from dataclasses import dataclass
from pathlib import Path

from accelerate import PartialState

from rowcall.configs.errors import InputError
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import read_manifest
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.evaluation.evaluate import Report, evaluate
from rowcall.rollout.export import export
from rowcall.rollout.records import store
from rowcall.train.grpo import run_grpo
from rowcall.train.sft import run_sft


@dataclass(frozen=True, slots=True)
class Outcome:
    report: Report
    export: Path


def run_pipeline(config: Config, resume: bool = False) -> Outcome:
    # Whatever can be refused is refused now, and not after hours of training.
    Dataset(config.data).split(config.eval.split)
    store.require_unused(config.out / "export", "The run is finished. Choose another out.")
    if not resume:
        for stage in ("sft", "grpo", "eval"):
            store.require_unused(config.out / stage, "Pass --resume to continue it, or choose another out.")
    if PartialState().num_processes > 1:
        raise InputError("`rowcall launch` runs as one process. On several ranks, run `sft` and `grpo` in turn.")

    sft = run_sft(config, resume)
    grpo = run_grpo(config, resume, extend=False)
    # Every stage is evaluated beside the partner that GRPO had, so only the trained role differs.
    start = config.model_copy(update={"partner": read_manifest(grpo).config.partner})
    players = {"base": start, "sft": start.with_adapter(sft), "grpo": start.with_adapter(grpo)}
    return Outcome(evaluate(config, players, config.out / "eval"), export(grpo, config.out / "export"))
