"""The command line and environment of each process in a job."""

import os
import shlex
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from rowcall.configs.hardware import HardwareConfig
from rowcall.configs.model import LAUNCH_KEY
from rowcall.configs.schema import Config
from rowcall.scripts.launch.slurm import on_node
from rowcall.train.plan.phases import Phase, Place, Server, Training

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    url: str = ""
    """A server's."""

    def __str__(self) -> str:
        return shlex.join(["env", *map("=".join, self.env.items()), *self.argv] if self.env else self.argv)


class Commands:
    def __init__(self, hardware: HardwareConfig, nodes: Sequence[str]) -> None:
        """`nodes` is empty for a job on this machine alone."""
        self._hardware, self._nodes, self._ports = hardware, nodes, _free_ports()

    def replicas(self, server: Server) -> list[Command]:
        return [self._replica(server, number, place) for number, place in enumerate(server.replicas)]

    def workers(self, phase: Phase, config: Config, source: Path, served: Mapping[str, Sequence[str]]) -> list[Command]:
        """`served` has the replicas' URLs for each of the config's models that the job serves."""
        settings = [
            setting
            for key, urls in served.items()
            for setting in (f"{key}.url={','.join(urls)}", f"{key}.api_key_env={LAUNCH_KEY}")
        ]
        if phase.concurrency and phase.concurrency < config.concurrency:
            settings.append(f"concurrency={phase.concurrency}")
        arguments = {
            "teach": ["sft", str(source), *settings, "--resume", "--prepare"],
            "eval": ["eval", "--config", str(source), *settings, "--resume"],
            "export": ["export", str(config.out), "--out", str(config.out / "export")],
        }.get(phase.name, [phase.name, str(source), *settings, "--resume"])
        argv = [sys.executable, "-m", "rowcall", *arguments]
        if phase.training:
            return list(self._ranks(phase.name, phase.training, argv))
        return [Command(phase.name, argv, {"CUDA_VISIBLE_DEVICES": ""})]

    def _replica(self, server: Server, number: int, place: Place) -> Command:
        name, port = f"{server.plays[0]}-server-{number}", str(next(self._ports))
        if not self._hardware.gpus:
            argv = [sys.executable, "-m", "rowcall.models.engine", server.model, port]
            return Command(name, argv, url=f"http://{_LOOPBACK}:{port}")
        host = self._hardware.host
        env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", "VLLM_NO_USAGE_STATS": "1", **self._visible(place.gpus)}
        env |= {} if self._nodes else {"VLLM_HOST_IP": _LOOPBACK}
        reached = self._address(place) if self._nodes or host in ("0.0.0.0", "::") else host
        argv = ["vllm", *vllm_arguments(server, host, port)]
        return self._placed(Command(name, argv, env, f"http://{reached}:{port}"), place)

    def _ranks(self, stage: str, training: Training, argv: Sequence[str]) -> Iterator[Command]:
        meeting = {"MASTER_ADDR": self._address(training.ranks[0]), "MASTER_PORT": str(next(self._ports))}
        if not self._nodes and sys.platform == "linux":
            meeting["GLOO_SOCKET_IFNAME"] = "lo"  # or it would listen on the network
        for rank, place in enumerate(training.ranks):
            beside = [other for other, its in enumerate(training.ranks) if its.node == place.node]
            env = self._visible([gpu for other in beside for gpu in training.ranks[other].gpus])
            if place.gpus:
                env["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"  # no two passes are the same size
            if len(training.ranks) > 1:
                position = {"RANK": rank, "WORLD_SIZE": len(training.ranks), "LOCAL_RANK": beside.index(rank)}
                threads = os.environ.get("OMP_NUM_THREADS", max(1, (os.cpu_count() or 1) // len(beside)))
                sizes = {"LOCAL_WORLD_SIZE": len(beside), "OMP_NUM_THREADS": threads}
                env |= meeting | {name: str(value) for name, value in (position | sizes).items()}
            yield self._placed(Command(f"{stage}-rank-{rank}", argv, env), place)

    def _visible(self, gpus: Sequence[int]) -> dict[str, str]:
        """GPUs are numbered among those that the launcher itself was given."""
        given = [] if self._nodes else os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        names = [given[gpu] if gpu < len(given) and given[gpu] else str(gpu) for gpu in gpus]
        return {"CUDA_VISIBLE_DEVICES": ",".join(names)} if names else {}

    def _address(self, place: Place) -> str:
        return self._nodes[place.node] if self._nodes else _LOOPBACK

    def _placed(self, command: Command, place: Place) -> Command:
        if not self._nodes:
            return command
        # Slurm sets a step's CUDA_VISIBLE_DEVICES itself, so ours are set inside the step.
        argv = [*on_node(self._nodes[place.node]), "env", *map("=".join, command.env.items()), *command.argv]
        return Command(command.name, argv, url=command.url)


def vllm_arguments(server: Server, host: str, port: str) -> list[str]:
    options = {
        "--host": host,
        "--port": port,
        "--dtype": "bfloat16",
        "--tensor-parallel-size": len(server.replicas[0].gpus),
        "--gpu-memory-utilization": server.share,
        "--max-model-len": server.context,
        "--logprobs-mode": "processed_logprobs",
        "--generation-config": "vllm",
    }
    lora = ["--enable-lora", "--max-lora-rank", str(server.adapter_rank), "--max-loras", str(server.adapters)]
    return [
        *("serve", server.model),
        *(str(word) for option in options.items() for word in option),
        *("--enable-prefix-caching", "--disable-uvicorn-access-log"),
        *(lora if server.adapters else ()),
        *server.flags,
    ]


def _free_ports() -> Iterator[int]:
    """From below the ephemeral range, which outgoing connections could take from while a server loads."""
    for port in Random().sample(range(20000, 32000), 12000):
        with suppress(OSError):
            socket.create_server((_LOOPBACK, port)).close()
            yield port
