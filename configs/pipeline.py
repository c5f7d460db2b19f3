"""A pipeline: several runs in one file, where a later run can use an earlier one's adapter."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from rowcall.configs.errors import InputError
from rowcall.configs.load import build_config, inherited, merged, overridden, read_settings
from rowcall.configs.schema import Config


def load_runs(source: str, overrides: Sequence[str] = (), defaults: dict[str, Any] | None = None) -> list[Config]:
    """The runs of a pipeline, or a config's one run. An override reaches all of them, unless it starts with `runs.`."""
    settings = (defaults or {}) | read_settings(source)
    if "runs" not in settings:
        return [build_config(settings, overrides, source)]
    own = [override for override in overrides if override.startswith(("runs.", "out="))]
    common = overridden(settings, own)
    runs, out = common.pop("runs"), common.pop("out", None)
    if not (out and runs and isinstance(runs, dict) and all(isinstance(run, dict) for run in runs.values())):
        raise InputError(f"{source}: a pipeline needs `out`, and `runs` with settings under each run's name")
    configs: dict[str, Config] = {}
    for name, run in runs.items():
        folder = {"out": Path(str(out)) / str(name)}
        recipe = inherited({"extends": run["extends"]}, Path(source)) if "extends" in run else {}
        settings = merged(merged(recipe, common), {key: run[key] for key in run if key != "extends"}) | folder
        settings = overridden(settings, [override for override in overrides if override not in own])
        configs[name] = build_config(_linked(settings, configs, runs), (), f"{source}, run {name}")
    return list(configs.values())


def final_adapter(config: Config) -> Path | None:
    trained = [stage for stage in ("grpo", "sft") if stage in config.stages]
    return config.out / trained[0] / "adapter" if trained else config.model.adapter


def taught_before(config: Config, runs: Sequence[Config]) -> Config | None:
    """An earlier run whose teacher plays the very episodes that this one's would."""
    earlier, own = takewhile(lambda run: run is not config, runs), _teaching(config)
    return next((run for run in earlier if _teaching(run) == own), None) if own else None


def _teaching(config: Config) -> object:
    """All that decides which episodes a teacher gives SFT, if one does."""
    if "sft" not in config.stages or not config.teacher or config.sft.episodes or config.sft.conversations:
        return None
    whole = dict.fromkeys(("data", "mix", "teacher", "judge", "seed", "agents", "search", "skills", "sampling"), True)
    settings: dict[str, Any] = whole | {"sft": {"tasks", "teacher_trials", "min_item_f1"}}
    return config.as_taught().model_dump(include=settings, exclude={"teacher": {"serve"}, "judge": {"serve"}})


def _linked(settings: dict[str, Any], earlier: dict[str, Config], runs: dict[str, Any]) -> dict[str, Any]:
    for key in ("model", "partner", "teacher"):
        model = settings.get(key)
        if isinstance(model, dict) and isinstance(name := model.get("adapter"), str) and name in runs:
            if name not in earlier:
                raise InputError(f"{key}.adapter names the run {name}, which has not run by then")
            trained = {"name": earlier[name].model.name, "adapter": final_adapter(earlier[name])}
            settings = merged(settings, {key: trained})
    return settings
