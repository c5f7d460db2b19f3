"""The model to train: frozen weights under a LoRA adapter that every engine can serve."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from torch.nn import Linear
from transformers import set_seed
from transformers.pytorch_utils import Conv1D

from rowcall.configs.errors import InputError, suggest
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import adapted_layers
from rowcall.models.pretrained import load_model, loading

_ROUTED = re.compile(r"\.experts\.|\.(?:gate|router|shared_expert_gate)$")


def load_trainable(config: Config) -> Any:
    """The model with its adapter, or with a new one."""
    model, lora = config.model, config.lora
    set_seed(config.seed)
    if model.adapter:
        return _with_adapter(model.name, model.adapter)
    base = load_model(model.name)
    targets = lora_targets(base, lora.target_modules)
    with loading(model.name):
        return get_peft_model(
            base, LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=targets, task_type="CAUSAL_LM")
        )


def lora_targets(model: Any, wanted: Sequence[str] = ()) -> list[str] | str:
    """The language model's linear layers, or the wanted ones. Routers and routed experts stay frozen."""
    inner = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    names = [
        f".{name}"
        for name, layer in model.named_modules()
        if layer in inner and isinstance(layer, Linear | Conv1D) and not _ROUTED.search(name)
    ]
    leaves = sorted({name.rpartition(".")[2] for name in names})
    has_experts = any(name.endswith(".experts") for name, _ in model.named_modules())
    targets = set()
    for target in wanted or leaves:
        if not (found := [name for name in names if name.endswith(f".{target}")]):
            where = " outside its routed experts" if has_experts else ""
            raise InputError(f"lora.target_modules: the model has no {target}{where}. {suggest(target, leaves)}")
        # peft would take a bare `down_proj` to mean every expert's too.
        qualified = has_experts and "." not in target
        targets |= {".".join(name.split(".")[-2:]) for name in found} if qualified else {target}
    if all(".language_model." in name for name in names):
        # So that peft refuses the adapter on the text-only class, and does not ignore it
        return rf"(?=.*language_model)(.*\.)?({'|'.join(map(re.escape, sorted(targets)))})"
    return sorted(targets)


def _with_adapter(name: str, folder: Path) -> Any:
    """peft passes over weights that it has no place for, and would train on from an adapter that does nothing."""
    stored, base = adapted_layers(folder), load_model(name)
    try:
        model = PeftModel.from_pretrained(base, folder, is_trainable=True, torch_device="cpu")
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{folder} does not fit {name}: {' '.join(str(error).split())[:300]}") from None
    if lost := stored - {path for path, layer in base.named_modules() if isinstance(layer, LoraLayer)}:
        raise InputError(f"{folder} does not fit {name}, which has no {min(lost)}")
    return model
