"""The training processes of one stage: how they split the model, and how they agree on what to do next."""

import os
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import DistributedType

from rowcall.configs.errors import InputError, OutageError, StoppedError, ToldToStopError
from rowcall.configs.training import TrainConfig

T = TypeVar("T")
# srun turns SIGTERM into SIGKILL, but passes SIGUSR1 on.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_ZERO3 = {
    "zero_optimization": {"stage": 3, "stage3_gather_16bit_weights_on_model_save": True},
    "bf16": {"enabled": "auto"},
    "gradient_clipping": "auto",
    "gradient_accumulation_steps": "auto",
    "train_micro_batch_size_per_gpu": "auto",
}


class Ranks:
    def __init__(self, collective_seconds: int = 1800) -> None:
        self.count = _world_size()
        self.is_main = self.count == 1 or os.environ["RANK"] == "0"
        self.told_to_stop = False
        if self.count == 1:
            return
        if not dist.is_initialized():
            if torch.cuda.is_available():
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            dist.init_process_group(backend, timeout=timedelta(seconds=collective_seconds))
        # Episodes and evaluations take as long as they take, so ranks wait for them outside NCCL and its watchdog.
        self._patient = dist.new_group(backend="gloo", timeout=timedelta(days=30))

    def from_main(self, job: Callable[[], T]) -> T:
        """Run a job on the first rank, and give every rank its result or its error."""
        if self.count == 1:
            return job()
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = job()
            except (InputError, OutageError, StoppedError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, src=0, group=self._patient)
        result: T = outcome[0]
        if outcome[1]:
            raise outcome[1]
        return result

    def wait(self) -> None:
        if self.count > 1:
            dist.barrier(self._patient)

    def stop_if_told(self) -> None:
        """All ranks stop at the same step, whichever of them got the signal."""
        told = torch.tensor(int(self.told_to_stop))
        if self.count > 1:
            dist.all_reduce(told, group=self._patient)
        if told:
            raise ToldToStopError("told to stop")

    @contextmanager
    def listening(self) -> Iterator[None]:
        def hear(number: int, _: object) -> None:
            if self.told_to_stop and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.told_to_stop = True

        before = [signal.signal(number, hear) for number in _STOP_SIGNALS]
        try:
            yield
        finally:
            for number, handler in zip(_STOP_SIGNALS, before, strict=True):
                signal.signal(number, handler)


def sharding_arguments(settings: TrainConfig) -> dict[str, Any]:
    on_cpu = not torch.cuda.is_available()
    if _world_size() == 1 or settings.sharding == "none":
        return {"use_cpu": on_cpu}
    if settings.sharding == "zero3":
        warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated")  # at each of DeepSpeed's calls
        if on_cpu:  # where DeepSpeed would spend a minute compiling a faster all-reduce
            import deepspeed

            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
            _allow_zero3_on_cpu()
        return {"use_cpu": False, "deepspeed": _ZERO3, "ddp_backend": "gloo" if on_cpu else None}
    if on_cpu:
        _allow_fsdp_on_cpu()
    return {"use_cpu": on_cpu, "fsdp": True, "fsdp_config": {"version": 2}}


def _world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def _allow_zero3_on_cpu() -> None:
    """Under DeepSpeed, accelerate finds no backend for CPU ranks, and each would take itself for the only one."""
    PartialState._prepare_backend = lambda *_: ("gloo", DistributedType.MULTI_CPU)


def _allow_fsdp_on_cpu() -> None:
    """torch can shard over CPU ranks, but accelerate would silently give them DDP."""
    create = AcceleratorState.__init__

    def create_with_fsdp(state: Any, *args: Any, **kwargs: Any) -> None:
        create(state, *args, **kwargs)
        if plugin := kwargs.get("fsdp_plugin"):
            state.fsdp_plugin = plugin
            state.distributed_type = PartialState().distributed_type = DistributedType.FSDP

    AcceleratorState.__init__ = create_with_fsdp
