"""A training stage's folder: its checkpoints, its metrics, and what may resume in it."""

import shutil
import sys
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.configs.training import TrainConfig
from rowcall.models.checkpoint import MANIFEST, adapter_files, find_checkpoint, read_manifest, step_checkpoints
from rowcall.models.durable import remove_folder, write_text
from rowcall.rollout.agents.roles import roles_of
from rowcall.rollout.policies.trained import as_trained
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.journal import Journal
from rowcall.rollout.store.jsonl import write_jsonl
from rowcall.train.divergence import Metrics, recent
from rowcall.train.integrity import INPUTS, damaged_file, inputs_of, require_same_inputs
from rowcall.train.manifest import manifest_of
from rowcall.train.mix import training_sources
from rowcall.train.validation import START, Result, forget_validation, validation_journal

_ENDED_UNDER = ".budgets.json"
# Settings that change where or how fast a stage runs, or for how long, but not what it has learned so far.
_FREE_ON_RESUME = frozenset({
    "eval", "rollout", "gain", "pack_tokens", "gradient_checkpointing", "save_steps", "keep_checkpoints",
    "steps", "decay_steps", "minutes", "sampled_tokens", "context", "collapse", "max_logprob_gap",
})  # fmt: skip


class StageFolder:
    def __init__(self, name: Literal["sft", "grpo"], config: Config) -> None:
        if config.model.api != "tokens":
            raise InputError("model.api: a chat endpoint cannot be trained. It can be the teacher or the partner.")
        if config.wandb and find_spec("wandb") is None:
            raise InputError('wandb: the package is not installed. Run `pip install -e ".[wandb]"` in the checkout.')
        self.name, self.path = name, config.out / name
        config = run_folder.as_begun(config, self.path)
        config = as_trained(_from_sft(as_begun(config))) if name == "grpo" else config
        self.config = config = config.with_frozen_partner()
        self.adapter = self.path / "adapter"
        self.settings: TrainConfig = getattr(config, name)
        tasks = [task for source in training_sources(config) for task in source.dataset.split("train")]
        self._played = sorted({role for task in tasks for role in roles_of(config.agents, bool(task.answers))})
        if not any(role.among(config.roles) for role in self._played):
            raise InputError(f"roles={config.roles} has nothing to train: these tasks are played by one agent")

    def open(self, resume: bool) -> Path | None:
        """The checkpoint to continue from, if any."""
        if not resume:
            run_folder.require_unused(self.path, run_folder.RESUME_OR_MOVE)
        checkpoint, damaged = self._last_whole()
        if checkpoint:
            self._require_same(read_manifest(checkpoint).config)
            require_same_inputs(checkpoint, self._inputs)
        elif self.adapter.exists():
            raise InputError(f"{self.path} is finished, and has no checkpoint left to resume from")
        elif (self.path / run_folder.EPISODES).exists():
            # They were chosen under the earlier settings, and are about to be used again.
            self._require_same(load_config(self.path / run_folder.CONFIG))
        for file in damaged:
            print(f"{file} is missing or damaged, so training goes on from {checkpoint}", file=sys.stderr)
            self._set_aside(self.path / file.relative_to(self.path).parts[0])
        self.discard_partial()
        run_folder.describe_stage(self.path, self.config)
        return checkpoint

    def finished(self) -> bool:
        """A stage that a budget has ended counts as finished, until its budgets are changed."""
        if not self.adapter.exists():
            return False
        self._require_same(read_manifest(self.adapter).config, going_on=False)
        ended = self.path / _ENDED_UNDER
        return self.name == "sft" or (ended.exists() and ended.read_text(encoding="utf-8") == self._budgets())

    def metrics(self, steps: int | None = None) -> Journal[Metrics]:
        """With `steps`, later ones are forgotten, because they are about to be taken again."""
        path = self.path / run_folder.METRICS
        if steps is not None and path.exists():
            write_jsonl(path, self.metrics().records[:steps])
        return Journal(path, dict)

    def seal(self, step: int) -> None:
        """Mark a checkpoint as whole, and only then delete older ones."""
        run_folder.write_json(self.checkpoint(step) / INPUTS, self._inputs)
        manifest_of(self.config, self.name, step, self._played).write(self.checkpoint(step))
        self._prune()

    def keep_start(self, save: Callable[[Path], object]) -> None:
        """The adapter before any step is a candidate too, so that a run never ends worse than it began."""
        if not self._validates():
            save(self.path / START)
            manifest_of(self.config, self.name, 0, self._played).write(self.path / START)

    def unvalidated(self) -> list[Path]:
        done = self._validation_returns()
        return [own for own in self._candidates() if own.name not in done] if self._validates() else []

    def add_validation(self, result: Result) -> int:
        """It also joins the metrics of its step, which is returned. The start's joins those of the first."""
        step, steps = read_manifest(self.path / result.checkpoint).step, self.metrics().records
        prefix = "validation" if step else "validation/start"
        if steps:
            at = max(step, 1) - 1
            steps[at] = {**steps[at], **{f"{prefix}/{name}": value for name, value in result.metrics().items()}}
            write_jsonl(self.path / run_folder.METRICS, steps)
        validation_journal(self.path).add(result)
        self._prune()
        return step

    def discard_partial(self) -> None:
        for partial in set(self.path.glob("checkpoint-*")) - set(step_checkpoints(self.path)):
            if partial.name.removeprefix("checkpoint-").isdigit():
                remove_folder(partial)

    def checkpoint(self, step: int) -> Path:
        return self.path / f"checkpoint-{step}"

    def best(self) -> Path | None:
        """By validation where there was any, else by the training episodes that led up to it. Ties go to the latest."""
        validated, steps = self._validation_returns(), self.metrics().records

        def merit(checkpoint: Path) -> float:
            if validated:
                return validated.get(checkpoint.name, float("-inf"))
            return recent(steps[: read_manifest(checkpoint).step], "item_f1")

        return max(reversed(self._candidates()), key=merit, default=None)

    def publish(self) -> Path:
        """Copy the last checkpoint's adapter, or the best validated one, to a path that is the same in every run."""
        chosen = (self._validation_returns() and self.best()) or step_checkpoints(self.path)[-1]
        partial = self.path / ".adapter"
        partial.mkdir(exist_ok=True)
        for file in adapter_files(chosen):
            shutil.copy(file, partial)
        read_manifest(chosen).write(partial)
        remove_folder(self.adapter)
        partial.rename(self.adapter)
        write_text(self.path / _ENDED_UNDER, self._budgets())
        return self.adapter

    @cached_property
    def _inputs(self) -> dict[str, str]:
        examples = (self.path / run_folder.EPISODES, self.config.sft.conversations) if self.name == "sft" else ()
        return inputs_of(self.config, *examples)

    def _last_whole(self) -> tuple[Path | None, list[Path]]:
        """With the damaged files of the checkpoints after it."""
        damaged: list[Path] = []
        for checkpoint in reversed(step_checkpoints(self.path)):
            if (file := damaged_file(checkpoint)) is None:
                return checkpoint, damaged
            damaged.append(file)
        if damaged:
            raise InputError(f"{damaged[0]} is missing or damaged, and there is no whole checkpoint to resume from")
        return None, []

    def _set_aside(self, checkpoint: Path) -> None:
        """Its step will be taken again, and give other weights."""
        checkpoint.rename(mkdtemp(prefix=f"damaged-{checkpoint.name}-", dir=self.path))
        forget_validation(checkpoint)

    def _validates(self) -> bool:
        return (self.path / START / MANIFEST).exists()

    def _candidates(self) -> list[Path]:
        return [self.path / START] * self._validates() + step_checkpoints(self.path)

    def _validation_returns(self) -> dict[str, float]:
        return {result.checkpoint: result.net_return for result in validation_journal(self.path).records}

    def _prune(self) -> None:
        old = step_checkpoints(self.path)[: -self.settings.keep_checkpoints]
        for checkpoint in set(old) - {self.best(), *self.unvalidated()}:
            remove_folder(checkpoint)

    def _budgets(self) -> str:
        return self.config.grpo.model_dump_json(include={"steps", "minutes", "sampled_tokens"})

    def _require_same(self, saved: Config, going_on: bool = True) -> None:
        free = _FREE_ON_RESUME | ({"sft", "teacher"} if self.name == "grpo" else {"grpo", "rewards", "validation"})
        if self.settings.sharding != "zero3":  # whose optimizer state is saved rank by rank
            free |= {"ranks"}
        if self.name == "sft" and step_checkpoints(self.path):  # it decides which conversations are in the steps
            free -= {"context"}
        free |= set() if going_on else {"ranks", "sharding", "context"}
        run_folder.require_same(self.path, saved, self.config, free)


def as_begun(config: Config) -> Config:
    """A GRPO stage goes on under its own value of each setting that is left to its default, which may have changed."""
    if (checkpoint := next(iter(step_checkpoints(config.out / "grpo")), None)) is None:
        return config
    kept = read_manifest(checkpoint).config.grpo.model_dump(
        exclude=config.grpo.model_fields_set | _FREE_ON_RESUME | {"ranks"}
    )
    return config.model_copy(update={"grpo": config.grpo.model_copy(update=kept)})


def _from_sft(config: Config) -> Config:
    """GRPO continues from the run's own SFT stage, unless it is given an adapter that SFT did not start from."""
    folder = config.out / "sft"
    if not run_folder.holds_results(folder):
        return config
    adapter = find_checkpoint(folder)
    if adapter is None:
        raise InputError(f"{folder} is not finished. Run `rowcall sft --resume` first.")
    start = read_manifest(adapter).config.model
    if start.name != config.model.name:
        raise InputError(f"{adapter} was trained on {start.name}, not on {config.model.name}")
    return config.with_adapter(adapter) if config.model.adapter in (None, start.adapter) else config
