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


def load_model(name: str) -> Any:
    """A causal language model: in bfloat16 for a GPU, else in float32, which most CPUs run much faster."""
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.utils.logging import disable_progress_bar

    on_gpu = torch.cuda.is_available()
    disable_progress_bar()
    with loading(name):
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16 if on_gpu else torch.float32)
    if not on_gpu:
        keep_freed_memory()
    return model


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model {name}: {first_line(error)}") from error
