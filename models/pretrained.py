"""Loading from the Hub or a folder. torch and transformers take seconds to import, so only a load pays for them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rowcall.configs.errors import InputError, first_line
from rowcall.models.memory import keep_freed_memory

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast


def folder_on_disk(name: str) -> Path | None:
    """The model's own, or its snapshot in the Hub's cache. The Hub is not asked."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # it is not a name that the Hub could have
        if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
            return Path(config).parent
    return None


def load_tokenizer(name: str) -> "PreTrainedTokenizerFast":
    """Just as `tokenizer.json` has it. `AutoTokenizer` would take five times as long, importing torch.

    For Qwen3.5, `AutoTokenizer`, and so vLLM, splits words by a rule of its own, whatever the file says.
    """
    from transformers import PreTrainedTokenizerFast
    from transformers.models.qwen3_5.tokenization_qwen3_5 import Qwen3_5Tokenizer
    from transformers.utils.hub import cached_file

    with loading(name):
        optional: Any = {
            "_raise_exceptions_for_missing_entries": False,
            "_raise_exceptions_for_connection_errors": False,
        }
        config = cached_file(name, "config.json", **optional)
        is_qwen3_5 = config and json.loads(Path(config).read_bytes()).get("model_type", "").startswith("qwen3_5")
        kind = Qwen3_5Tokenizer if is_qwen3_5 else PreTrainedTokenizerFast
        return cast("PreTrainedTokenizerFast", kind.from_pretrained(name))


def runs_in_bfloat16(name: str) -> bool:
    """Always on a GPU. A CPU needs instructions for it, and weights that lose nothing by it."""
    import torch

    if torch.cuda.is_available():
        return True
    return model_config(name).dtype == torch.bfloat16 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def model_config(name: str) -> Any:
    from transformers import AutoConfig

    with loading(name):
        return AutoConfig.from_pretrained(name)


def is_multimodal(config: Any) -> bool:
    return "vision_config" in config.sub_configs


def auto_class(config: Any) -> Any:
    """A multimodal checkpoint keeps its published layout, which its adapters must share.

    As a causal LM it would have other module names, and vLLM would load its adapters and apply none of their weights.
    """
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    return AutoModelForImageTextToText if is_multimodal(config) else AutoModelForCausalLM


def load_model(name: str) -> Any:
    import torch
    from transformers.utils.logging import disable_progress_bar

    dtype = torch.bfloat16 if runs_in_bfloat16(name) else torch.float32
    disable_progress_bar()
    with loading(name):
        model = auto_class(model_config(name)).from_pretrained(name, dtype=dtype)
    _drop_vision_tower(model)
    if not torch.cuda.is_available():
        keep_freed_memory()
    return model


def _drop_vision_tower(model: Any) -> None:
    for tower in {"visual", "vision_tower"} & dict(model.base_model.named_children()).keys():
        setattr(model.base_model, tower, None)
        left = {type(module).__name__ for module in model.modules()}
        model._no_split_modules = sorted(left.intersection(model._no_split_modules))  # FSDP looks for each of these


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model {name}: {first_line(error)}") from error
