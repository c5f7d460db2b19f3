"""Taking runs through their phases."""

import os
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from rowcall.configs.errors import InputError
from rowcall.configs.load import dump_config
from rowcall.configs.model import LAUNCH_KEY
from rowcall.configs.pipeline import taught_before
from rowcall.configs.schema import Config
from rowcall.models.durable import remove_folder, write_text
from rowcall.rollout.evaluation.evaluate import Report
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import read_json
from rowcall.scripts.launch.commands import Command, Commands
from rowcall.scripts.launch.doctor import require_healthy
from rowcall.scripts.launch.slurm import node_names
from rowcall.scripts.launch.smoke import fill_contexts, name_of_run
from rowcall.scripts.launch.supervisor import Supervisor
from rowcall.scripts.terminal import duration
from rowcall.train.folder import StageFolder, as_begun
from rowcall.train.plan.estimate import estimate, hours_left
from rowcall.train.plan.measured import SMOKE
from rowcall.train.plan.phases import Phase, Server, plan
from rowcall.train.sft.demonstrations import take_episodes

Queue = Sequence[tuple[Config, Phase]]
"""A job's phases in order, each with its run."""


@dataclass(frozen=True, slots=True)
class Outcome:
    out: Path
    report: Report | None
    export: Path | None


def launch(runs: Sequence[Config], resume: bool, smoke: bool = False) -> list[Outcome]:
    """A smoke test takes the runs that `smoke_runs` gives, and always starts afresh."""
    for config in runs if smoke else ():
        assert config.out.name == SMOKE
        with run_folder.locked(config.out.parent):
            remove_folder(config.out)
    runs = list(map(as_begun, runs))
    # Whatever can be refused is refused now, and not after days of training.
    for config in runs:
        plan(config)
        node_names(config.hardware, dry_run=False)
        for stage in () if resume else config.stages:
            run_folder.require_unused(config.out / stage, run_folder.RESUME_OR_MOVE)
    plans = estimate(runs, splits=False)
    require_healthy(runs, plans)
    queue = [(config, phase) for config, phases in zip(runs, plans, strict=True) for phase in phases]
    return [_launch(config, queue, taught_before(config, runs), smoke) for config in runs]


def dry_run(runs: Sequence[Config]) -> Iterator[tuple[str, list[str]]]:
    """Each phase's name and commands."""
    for config, phases in zip(runs, estimate(runs, splits=False), strict=True):
        for phase, servers, workers in _commands(config, phases, _next_logs(config), dry=True):
            yield f"{name_of_run(config)}: {phase.name}", [str(command) for command in (*servers, *workers)]


def _launch(config: Config, queue: Queue, teacher: Config | None, smoke: bool) -> Outcome:
    """`teacher` is an earlier run whose episodes this one learns from."""
    with run_folder.locked(config.out):
        if phases := _left_to_do(config, [phase for run, phase in queue if run is config]):
            logs, key = _next_logs(config), secrets.token_urlsafe()
            logs.mkdir(parents=True)
            write_text(logs / run_folder.CONFIG, dump_config(config))  # the user's file may be edited meanwhile
            if teacher and phases[0].name == "sft" and not (config.out / "sft" / run_folder.EPISODES).exists():
                take_episodes(config, teacher)
            path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])  # for vllm
            with Supervisor(logs, os.environ | {LAUNCH_KEY: key, "VLLM_API_KEY": key, "PATH": path}) as supervisor:
                for phase, servers, workers in _commands(config, phases, logs, dry=False):
                    print(f"{name_of_run(config)}: {phase.name}, with logs in {logs}", file=sys.stderr)
                    (report := partial(_print_time_left, queue[queue.index((config, phase)) :]))()
                    supervisor.serve(servers)
                    if smoke:
                        fill_contexts(phase.servers, [server.url for server in servers], key)
                    supervisor.run(workers, report)
    scores = read_json(config.out / "eval" / run_folder.REPORT, Report) if "eval" in config.stages else None
    return Outcome(config.out, scores, config.out / "export" if "export" in config.stages else None)


def _print_time_left(queue: Queue) -> None:
    if all(phase.hours for _, phase in queue):
        hours = [hours_left(phase, config) for config, phase in queue]
        with suppress(OSError):  # the terminal may have gone
            print(
                f"\rAbout {duration(hours[0])} left in this phase, and {duration(sum(hours))} in all.", file=sys.stderr
            )


def _commands(
    config: Config, phases: Sequence[Phase], logs: Path, dry: bool
) -> Iterator[tuple[Phase, list[Command], list[Command]]]:
    commands = Commands(config.hardware, node_names(config.hardware, dry))
    replicas: dict[Server, list[Command]] = {}
    for phase in phases:  # a server that the next phase needs too keeps running
        replicas = {server: replicas.get(server) or commands.replicas(server) for server in phase.servers}
        served = {key: [replica.url for replica in replicas[server]] for server in replicas for key in server.plays}
        servers = [replica for own in replicas.values() for replica in own]
        yield phase, servers, commands.workers(phase, config, logs / run_folder.CONFIG, served)


def _left_to_do(config: Config, phases: list[Phase]) -> list[Phase]:
    """The phases from the first unfinished one on. Finished ones must have had the same settings."""
    out = config.out

    def finished(phase: Phase) -> bool:
        if phase.name in ("sft", "grpo"):
            return StageFolder(phase.name, config).finished()
        results = {"teach": out / "sft" / run_folder.EPISODES, "eval": out / "eval" / run_folder.REPORT}
        return results.get(phase.name, out / "export").exists()

    left = next((phases[at:] for at, phase in enumerate(phases) if not finished(phase)), [])
    for later in ("eval", "export") if any(phase.training for phase in left) else ():
        if run_folder.holds_results(out / later):
            raise InputError(f"{out / later} is of the adapter as it is now. Move it away to train further.")
    return [phase for phase in left if phase.name != "export" or not finished(phase)]


def _next_logs(config: Config) -> Path:
    return next(folder for number in count(1) if not (folder := config.out / "logs" / str(number)).exists())
