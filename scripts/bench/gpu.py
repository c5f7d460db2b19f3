"""`rowcall bench gpu`: a packed training pass on a random-weight Qwen3 shape, beside what `plan` expects of it."""

from dataclasses import dataclass
from statistics import median

from rowcall.configs.model import ModelConfig
from rowcall.scripts.bench.spread import Spread
from rowcall.scripts.streams import libraries_on_stderr
from rowcall.scripts.terminal import print_rows
from rowcall.train.plan.measured import Benched, keep_bench
from rowcall.train.plan.memory import training_memory
from rowcall.train.plan.rates import training_flops
from rowcall.train.plan.shapes import read_shape
from rowcall.train.plan.workload import Conversations


@dataclass(frozen=True, slots=True)
class Pass:
    device: str
    tokens: int
    tokens_per_second: Spread
    peak_gb: float | None
    planned_gb: float

    def print(self) -> None:
        row = (self.device, self.tokens, self.tokens_per_second, self.peak_gb or "", self.planned_gb)
        print_rows("Forward and backward", ("Device", "Tokens", "Tokens a second", "Peak GB", "Planned GB"), [row])


def bench_gpu(model: str, tokens: int, repeats: int) -> Pass:
    with libraries_on_stderr():
        from rowcall.scripts.bench.shaped import RANK, SETTINGS, time_passes

        shape = read_shape(model)
        device, seconds, peak = time_passes(shape, tokens, repeats)
    conversation = Conversations(1, 1, 0, 0, read=tokens - tokens // 4, written=tokens // 4)
    flops = training_flops(shape, conversation, checkpointing=True) / median(seconds)
    keep_bench(
        Benched(ModelConfig(name=model).name, device, flops)
    )  # for `plan`, under the name that a config gives it
    planned = training_memory(shape, SETTINGS, RANK, tokens).total
    return Pass(device, tokens, Spread.of(tokens / own for own in seconds), peak, planned)
