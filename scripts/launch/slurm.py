"""Several nodes. The launcher runs on the first, and starts each process as a job step on its own node."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from rowcall.configs.errors import InputError
from rowcall.configs.hardware import HardwareConfig
from rowcall.configs.model import without_secrets
from rowcall.configs.schema import Config


def batch_script(runs: Sequence[Config], arguments: Sequence[str]) -> str:
    template = (Path(__file__).parent / "job.sbatch").read_text(encoding="utf-8")
    return template.format(
        nodes=max(run.hardware.nodes for run in runs),
        gpus=max(run.hardware.gpus for run in runs),
        folder=shlex.quote(str(Path.cwd())),
        command=shlex.join([sys.executable, "-m", "rowcall", "launch", *map(_storable, arguments), "--resume"]),
    )


def _storable(argument: str) -> str:
    """A script is kept, by its user and by Slurm, so it holds no more than a config would."""
    key, _, flags = argument.partition("=")
    if not key.endswith("serve.flags"):
        return argument
    kept = without_secrets(flag.strip() for flag in flags.split(","))
    return f"{key}={','.join(kept)}"


def node_names(hardware: HardwareConfig, dry_run: bool) -> list[str]:
    if hardware.nodes == 1:
        return []
    if not hardware.gpus:
        raise InputError("several nodes need hardware.gpus: the embedded engine listens only on loopback")
    if hardware.host in ("127.0.0.1", "localhost"):
        raise InputError("other nodes cannot reach a server on loopback. Set hardware.host=0.0.0.0 to open it to them.")
    if listed := os.environ.get("SLURM_JOB_NODELIST"):
        names = subprocess.check_output(["scontrol", "show", "hostnames", listed], text=True).split()
        if len(names) < hardware.nodes:
            raise InputError(f"hardware.nodes is {hardware.nodes}, but Slurm has given the job {len(names)}")
        return names
    if dry_run:
        return [f"node{number}" for number in range(hardware.nodes)]
    raise InputError("several nodes need a Slurm allocation. Add --slurm, and give the script it prints to sbatch.")


def on_node(node: str) -> list[str]:
    return ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={node}", "--overlap", "--whole", "--cpu-bind=none"]
