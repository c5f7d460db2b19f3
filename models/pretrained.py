"""Loading from the Hub or a folder. torch and transformers take seconds to import, so only a load pays for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from rowcall.configs.errors import InputError, first_line
from rowcall.models.memory import keep_freed_memory

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast


def load_tokenizer(name: str) -> "PreTrainedTokenizerFast":
    """Just as `tokenizer.json` has it. `AutoTokenizer` would take five times as long, importing torch."""
    from transformers import PreTrainedTokenizerFast

    with loading(name):
        return cast("PreTrainedTokenizerFast", PreTrainedTokenizerFast.from_pretrained(name))


def runs_in_bfloat16(name: str) -> bool:
    """Always on a GPU. A CPU needs instructions for it, and weights that lose nothing by it."""
    import torch
    from transformers import AutoConfig

    if torch.cuda.is_available():
        return True
    with loading(name):
        published = AutoConfig.from_pretrained(name).dtype
    return published == torch.bfloat16 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def load_model(name: str) -> Any:
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.utils.logging import disable_progress_bar

    dtype = torch.bfloat16 if runs_in_bfloat16(name) else torch.float32
    disable_progress_bar()
    with loading(name):
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    if not torch.cuda.is_available():
        keep_freed_memory()
    return model


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model {name}: {first_line(error)}") from error
