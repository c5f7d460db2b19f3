"""A training stage's folder: its checkpoints, its metrics, and what may resume in it."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.configs.training import TrainConfig
from rowcall.models.checkpoint import adapter_files, find_checkpoint, read_manifest, step_checkpoints
from rowcall.models.durable import remove_folder, write_text
from rowcall.rollout.agents.roles import roles_of
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.journal import Journal
from rowcall.rollout.store.jsonl import write_jsonl
from rowcall.train.divergence import Metrics, recent
from rowcall.train.manifest import manifest_of
from rowcall.train.validation import validation_returns

KEPT_CHECKPOINTS = 2
_ENDED_UNDER = ".budgets.json"
# Settings that change where or how fast a stage runs, or for how long, but not what it has learned so far.
_FREE_ON_RESUME = frozenset({
    "eval", "rollout", "gain", "pack_tokens", "gradient_checkpointing", "save_steps",
    "steps", "minutes", "sampled_tokens", "context", "collapse", "max_logprob_gap",
})  # fmt: skip


class StageFolder:
    def __init__(self, name: Literal["sft", "grpo"], config: Config, dataset: Dataset) -> None:
        if config.model.api != "tokens":
            raise InputError("model.api: a chat endpoint cannot be trained. It can be the teacher or the partner.")
        if config.wandb and find_spec("wandb") is None:
            raise InputError('wandb: the package is not installed. Run `pip install -e ".[wandb]"` in the checkout.')
        self.name, self.path = name, config.out / name
        self.config = (_from_sft(config) if name == "grpo" else config).with_frozen_partner()
        self.adapter = self.path / "adapter"
        self.settings: TrainConfig = getattr(config, name)
        tasks = dataset.split("train")
        self._played = sorted({role for task in tasks for role in roles_of(config.agents, bool(task.answers))})
        if not any(role.among(config.roles) for role in self._played):
            raise InputError(f"roles={config.roles} has nothing to train: these tasks are played by one agent")

    def open(self, resume: bool) -> Path | None:
        """The checkpoint to continue from, if any."""
        if not resume:
            run_folder.require_unused(self.path, run_folder.RESUME_OR_MOVE)
        checkpoint = next(reversed(step_checkpoints(self.path)), None)
        if checkpoint:
            self._require_same(read_manifest(checkpoint).config)
        elif self.adapter.exists():
            raise InputError(f"{self.path} is finished, and has no checkpoint left to resume from")
        elif (
            self.path / run_folder.EPISODES
        ).exists():  # chosen under the earlier settings, and about to be used again
            self._require_same(load_config(self.path / run_folder.CONFIG))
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
        manifest_of(self.config, self.name, step, self._played).write(self.checkpoint(step))
        for old in set(step_checkpoints(self.path)[:-KEPT_CHECKPOINTS]) - {self.best()}:
            remove_folder(old)

    def discard_partial(self) -> None:
        for partial in set(self.path.glob("checkpoint-*")) - set(step_checkpoints(self.path)):
            if partial.name.removeprefix("checkpoint-").isdigit():
                remove_folder(partial)

    def checkpoint(self, step: int) -> Path:
        return self.path / f"checkpoint-{step}"

    def best(self) -> Path | None:
        """By validation where there was any, else by the training episodes that led up to it. Ties go to the latest."""
        validated, steps = validation_returns(self.path), self.metrics().records

        def merit(checkpoint: Path) -> float:
            if validated:
                return validated.get(checkpoint.name, float("-inf"))
            return recent(steps[: int(checkpoint.name.removeprefix("checkpoint-"))], "item_f1")

        return max(reversed(step_checkpoints(self.path)), key=merit, default=None)

    def publish(self) -> Path:
        """Copy the last checkpoint's adapter, or the best validated one, to a path that is the same in every run."""
        chosen = (validation_returns(self.path) and self.best()) or step_checkpoints(self.path)[-1]
        partial = self.path / ".adapter"
        partial.mkdir(exist_ok=True)
        for file in adapter_files(chosen):
            shutil.copy(file, partial)
        read_manifest(chosen).write(partial)
        remove_folder(self.adapter)
        partial.rename(self.adapter)
        write_text(self.path / _ENDED_UNDER, self._budgets())
        return self.adapter

    def _budgets(self) -> str:
        return self.config.grpo.model_dump_json(include={"steps", "minutes", "sampled_tokens"})

    def _require_same(self, saved: Config, going_on: bool = True) -> None:
        free = _FREE_ON_RESUME | ({"sft", "teacher"} if self.name == "grpo" else {"grpo"})
        if self.settings.sharding != "zero3":  # whose optimizer state is saved rank by rank
            free |= {"ranks"}
        if self.name == "sft" and step_checkpoints(self.path):  # it decides which conversations are in the steps
            free -= {"context"}
        free |= set() if going_on else {"ranks", "sharding", "context"}
        run_folder.require_same(self.path, saved, self.config, free)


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
