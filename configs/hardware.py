"""The machines of a job, and what its plan assumes."""

from pydantic import (
    Field,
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
    gpu_tflops: PositiveFloat = 312
    """Its peak in dense bfloat16, for `plan`'s hours. An A100 has 312, and an H100 SXM 989."""
    gpu_gb_per_second: PositiveFloat = 2039
    """Its memory bandwidth. An A100 SXM has 2,039 with 80 GB and 1,555 with 40, and an H100 SXM 3,350."""
    nodes: PositiveInt = 1
    """More than one needs Slurm."""
    colocate: bool = False
    """Train on the same GPUs that serve, in the memory that `serve.memory` leaves."""
    host: str = "127.0.0.1"
    """The address that vLLM servers listen on."""
    collective_seconds: PositiveInt = 1800
    """How long a rank waits for the others in a forward or backward pass. Waiting for episodes has no limit."""


class AssumedData(Section):
    """What `plan` takes the data to be like, where it cannot read it."""

    rows: PositiveInt = 30
    """Of a task's table."""
    eval_rows: PositiveInt | None = None
    """Of one in `eval.data`. By default, as many."""
    columns: PositiveInt = 6
    """With the key."""
    deep_share: float = Field(default=0, ge=0, lt=1)
    """Of the training tasks, those that ask for one short answer."""
    page_chars: PositiveInt = 4500
    """The length of a page."""
