"""Loading from the Hub or a folder. torch and transformers take seconds to import, so only a load pays for them."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from rowcall.configs.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def load_tokenizer(name: str) -> "PreTrainedTokenizerFast":
    from transformers import AutoTokenizer

    with _loading(name):
        return cast("PreTrainedTokenizerFast", AutoTokenizer.from_pretrained(name))


def load_model(name: str) -> Any:
    """A causal language model: in bfloat16 for a GPU, else in float32, which most CPUs run much faster."""
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.utils.logging import disable_progress_bar

    on_gpu = torch.cuda.is_available()
    disable_progress_bar()
    with _loading(name):
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16 if on_gpu else torch.float32)
    if not on_gpu:
        _keep_freed_memory()
    return model


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model {name}: {str(error).strip().splitlines()[0]}") from error


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and every forward pass then faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.malloc_trim(0)  # what an earlier stage freed
