"""Checks of the machine, and of what a config names. They load no model and import no torch."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement

from rowcall.configs.errors import InputError, OutageError
from rowcall.configs.hardware import HardwareConfig
from rowcall.configs.model import JudgeConfig, ModelConfig
from rowcall.configs.pipeline import final_adapter
from rowcall.configs.schema import Config
from rowcall.configs.search import SearchConfig
from rowcall.models.checkpoint import adapter_files
from rowcall.models.client import EngineClient
from rowcall.rollout.data.dataset import Dataset, index_corpus
from rowcall.rollout.search.web.web import open_web
from rowcall.scripts.launch import supplies
from rowcall.scripts.launch.smoke import name_of_run
from rowcall.train.plan.estimate import estimate, share_left
from rowcall.train.plan.phases import Phase, plan
from rowcall.train.plan.shapes import read_shape
from rowcall.train.validation import validation_sets

LEAST_DRIVER = 580  # the first for CUDA 13, which the pinned torch and vLLM are built with
Plans = Sequence[Sequence[Phase]]


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str
    ok: bool
    detail: str


def examine(runs: Sequence[Config], plans: Plans | None = None, exact_versions: bool = True) -> list[Finding]:
    findings = []
    for subject, check in dict(_checks(runs, plans, exact_versions)).items():
        try:
            findings.append(Finding(subject, True, check()))
        except (InputError, OutageError) as error:
            findings.append(Finding(subject, False, str(error)))
    return findings


def require_healthy(runs: Sequence[Config], plans: Plans) -> None:
    """Other versions than the pinned ones are someone's choice, so only `doctor` objects to them."""
    findings = examine(runs, plans, exact_versions=False)
    if problems := [f"{finding.subject}: {finding.detail}" for finding in findings if not finding.ok]:
        raise InputError("; ".join(problems))


def _checks(
    runs: Sequence[Config], plans: Plans | None, exact_versions: bool
) -> Iterator[tuple[str, Callable[[], str]]]:
    extras = {""} | {extra for config in runs for extra in _extras(config)}
    for pinned in (Requirement(line) for line in requires("rowcall") or () if "==" in line.partition(";")[0]):
        needed = [extra for extra in extras if not pinned.marker or pinned.marker.evaluate({"extra": extra})]
        yield pinned.name, partial(_package, pinned, needed[0] if needed else None, exact_versions)
    yield (
        "GPUs",
        partial(_gpus, max((run.hardware for run in runs), key=lambda own: own.gpus, default=HardwareConfig())),
    )
    if any(config.hardware.gpus for config in runs):
        yield "compiler", supplies.compiler
    for model in dict.fromkeys(model for config in runs for model in _loaded(config)):
        yield f"weights of {model}", partial(supplies.weights, model)
    if runs:
        yield "disk", partial(_disk, runs, plans)
    coming = set()
    for config in runs:
        name = name_of_run(config)
        yield f"{name}: plan", partial(_fits, config)
        yield f"{name}: data", partial(_data, config)
        searches = {"search": config.search, "eval.search": config.eval.search if "eval" in config.stages else None}
        for key, search in (searches | {"validation.search": config.validation.search}).items():
            if search and search.engine != "corpus" and not search.replay:
                yield f"{name}: {key}", partial(_search, search)
        for key in ("model", "partner", "teacher", "judge"):
            if (model := getattr(config, key)) and model.url:
                yield f"{name}: {key}", partial(_endpoint, model)
            if (adapter := getattr(model, "adapter", None)) and adapter not in coming:
                yield f"{name}: {key}.adapter", lambda adapter=adapter: str(adapter_files(adapter)[1])  # type: ignore[misc]
        coming.add(final_adapter(config))


def _extras(config: Config) -> Iterator[str]:
    models = (config.model, config.partner, config.teacher, config.judge)
    if config.hardware.gpus and any(model and not model.url for model in models):
        yield "vllm"
    if "sft" in config.stages and config.sft.sharding == "zero3":
        yield "deepspeed"


def _loaded(config: Config) -> Iterator[str]:
    """The models whose weights the job reads."""
    teaches = "sft" in config.stages and not (config.sft.episodes or config.sft.conversations)
    plays = bool({"grpo", "eval"} & set(config.stages))
    if {"sft", "grpo", "export"} & set(config.stages) or not config.model.url:
        yield config.model.name
    others = ((config.teacher, teaches), (config.partner, plays), (config.judge, teaches or plays))
    yield from (model.name for model, needed in others if model and needed and not model.url)


def _disk(runs: Sequence[Config], plans: Plans | None) -> str:
    sizes = {
        config.out: sum(phase.disk_gb * share_left(phase, config) for phase in phases)
        for config, phases in zip(runs, plans or estimate(runs, splits=False), strict=True)
    }
    absent = {model for config in runs for model in _loaded(config) if supplies.missing_weights(model)}
    return supplies.disk(sizes, sum(2 * read_shape(model).parameters / 1e9 for model in absent))


def _package(pinned: Requirement, needed_as: str | None, exact: bool) -> str:
    try:
        found = version(pinned.name)
    except PackageNotFoundError:
        found = None
    if needed_as is not None and (found is None or (exact and found not in pinned.specifier)):
        extra = f"[{needed_as}]" if needed_as else ""
        raise InputError(f'needs {pinned.specifier}, and has {found or "none"}. Run `pip install -e ".{extra}"`.')
    return found or "not installed, and not needed here"


def _gpus(hardware: HardwareConfig) -> str:
    cards = _cards()
    if not hardware.gpus:
        return "; ".join(f"{name}, {size:.0f} GB, driver {driver}" for name, size, driver in cards) or "none"
    if len(cards) < hardware.gpus:
        raise InputError(f"hardware.gpus is {hardware.gpus}, but {len(cards)} can be seen")
    name, size, driver = min(cards[: hardware.gpus], key=lambda card: card[1])
    if size < 0.98 * hardware.gpu_gb:
        raise InputError(f"hardware.gpu_gb is {hardware.gpu_gb:g}, but {name} has {size:.0f} GB")
    if int(driver.partition(".")[0]) < LEAST_DRIVER and "compat" not in os.environ.get("LD_LIBRARY_PATH", ""):
        raise InputError(f"CUDA 13 needs driver {LEAST_DRIVER}, or cuda-compat on LD_LIBRARY_PATH. This is {driver}.")
    return f"{len(cards)} x {name}, driver {driver}"


def _cards() -> list[tuple[str, float, str]]:
    """The name, GB and driver of each GPU that this process may use."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not shutil.which("nvidia-smi") or visible == "":
        return []
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader,nounits"]
    answer = subprocess.run([*query, *(["-i", visible] if visible else ())], capture_output=True, text=True)
    rows = [line.split(", ") for line in answer.stdout.splitlines()] if answer.returncode == 0 else []
    return [(name, float(mebibytes) * 2**20 / 1e9, driver) for name, mebibytes, driver in rows if mebibytes.isdigit()]


def _fits(config: Config) -> str:
    return ", ".join(phase.name for phase in plan(config))


def _data(config: Config) -> str:
    dataset, splits = Dataset(config.data), {"train"} if {"sft", "grpo"} & set(config.stages) else set()
    splits |= {config.eval.split} if "eval" in config.stages and not config.eval.data else set()
    if "grpo" in config.stages and validation_sets(config) and not config.validation.data:
        splits.add("validation")
    found = [f"{len(dataset.split(split))} {split} tasks" for split in sorted(splits)]  # type: ignore[arg-type]
    for part in config.mix:
        Dataset(part.data).split("train")
    for folder in (config.data, *(part.data for part in config.mix)) if config.search.engine == "corpus" else ():
        index_corpus(folder)
    if "eval" in config.stages and (evaluated := config.as_evaluated()).search.engine == "corpus":
        Dataset(evaluated.data)
        index_corpus(evaluated.data)
    if "eval" in config.stages and (other := config.eval.data):
        found.append(f"{len(Dataset(other).split(config.eval.split))} {config.eval.split} tasks of {other.name}")
    return ", ".join(found)


def _search(search: SearchConfig) -> str:
    async def ask(scratch: str) -> str:
        async with open_web(search.model_copy(update={"retry_seconds": 5}), Path(scratch) / "cache") as web:
            return f"{search.engine} gives {len(await web.search('Oslo', 3))} results"

    with TemporaryDirectory() as scratch:
        return asyncio.run(ask(scratch))


def _endpoint(model: ModelConfig | JudgeConfig) -> str:
    async def ask() -> str:
        async with EngineClient.for_model(model, retry_seconds=2) as client:
            if model.api == "tokens":
                return f"{model.name} reads {await client.context(model.name, model.context)} tokens"
            # Many chat endpoints list no models, so only a request shows that the name and the key are right.
            await client.chat({"model": model.name, "messages": [{"role": "user", "content": "Reply with OK."}]})
            return f"{model.name} answers"

    return asyncio.run(ask())
