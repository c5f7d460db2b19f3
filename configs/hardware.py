"""The machines of a job."""

from pydantic import (
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from rowcall.configs.section import Section


class HardwareConfig(Section):
    gpus: NonNegativeInt = 0
    """GPUs in each node, for `plan` and `launch`. With 0, models are served by the embedded engine and not by vLLM."""
    gpu_gb: PositiveFloat = 80
    """The memory of each."""
    nodes: PositiveInt = 1
    """More than one needs Slurm."""
    colocate: bool = False
    """Train on the same GPUs that serve, in the memory that `serve.memory` leaves."""
    host: str = "127.0.0.1"
    """The address that vLLM servers listen on."""
    collective_seconds: PositiveInt = 1800
    """How long a rank waits for the others in a forward or backward pass. Waiting for episodes has no limit."""
