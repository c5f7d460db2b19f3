"""Folding an adapter into its base model one shard at a time, so that memory holds a shard and never the model."""

import json
import shutil
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from rowcall.configs.errors import InputError
from rowcall.models.lora import read_lora
from rowcall.models.pretrained import auto_class, loading, model_config

INDEX = "model.safetensors.index.json"
PROCESSORS = "*processor_config.json"
"""vLLM wants them beside a multimodal model."""
MAX_LOSS = 0.5
"""The share of the adapter's effect that rounding may replace with noise."""


def merge(base_name: str, adapter: Path, out: Path, float32: bool) -> float:
    """Returns how far the written weights are from base plus adapter, as a share of the adapter's effect."""
    with loading(base_name):
        wanted = ["config.json", "model*.safetensors", INDEX, PROCESSORS]
        base = (
            Path(base_name) if Path(base_name).is_dir() else Path(snapshot_download(base_name, allow_patterns=wanted))
        )
        layers = read_lora(adapter)
    config = json.loads((base / "config.json").read_bytes())
    if "quantization_config" in config:
        raise InputError(f"{base_name} is quantised, so an adapter cannot be merged into it")
    shard_of, size = {}, 0
    for shard in _shards(base):
        tensors = load_file(shard)
        for name, weight in tensors.items():
            dtype = torch.float32 if float32 and weight.is_floating_point() else weight.dtype
            if layer := layers.pop(name.removesuffix(".weight"), None):
                weight = weight.float().addmm(layer[1], layer[0])
            tensors[name], shard_of[name] = weight.to(dtype), shard.name
            size += tensors[name].nbytes
        save_file(tensors, out / shard.name, metadata={"format": "pt"})
        del tensors
    if layers:
        raise InputError(f"{base_name} has no safetensors weight for {min(layers)}, which the adapter changes")
    if (base / INDEX).exists():
        (out / INDEX).write_text(json.dumps({"metadata": {"total_size": size}, "weight_map": shard_of}, indent=2))
    for part in (config, config.get("text_config") or {}) if float32 else ():
        part |= {key: "float32" for key in ("dtype", "torch_dtype") if key in part}
    (out / "config.json").write_text(json.dumps(config, indent=2))
    for file in base.glob(PROCESSORS):
        shutil.copyfile(file, out / file.name)
    return _verify(base, adapter, out)


def _shards(folder: Path) -> list[Path]:
    if (folder / INDEX).exists():
        return [folder / name for name in sorted(set(json.loads((folder / INDEX).read_bytes())["weight_map"].values()))]
    return list(folder.glob("model.safetensors"))


def _verify(base: Path, adapter: Path, out: Path) -> float:
    """Read the export back, and compare each weight with what peft itself would make of the checkpoint."""
    settings = LoraConfig.from_pretrained(str(adapter))
    settings.base_model_name_or_path = str(base)  # or peft warns that it differs
    config = model_config(str(base))
    with torch.device("meta"):
        model = get_peft_model(auto_class(config).from_config(config), settings)
    scales = {name: layer.scaling["default"] for name, layer in model.named_modules() if isinstance(layer, LoraLayer)}
    trained, error, effect = load_file(adapter / "adapter_model.safetensors"), 0.0, 0.0
    for shard in _shards(base):
        with safe_open(shard, "pt") as before, safe_open(out / shard.name, "pt") as after:
            for name in before.keys():  # noqa: SIM118 - not a dict
                change = after.get_tensor(name).float() - before.get_tensor(name).float()
                if (stem := f"base_model.model.{name.removesuffix('.weight')}") in scales:
                    a, b = (trained[f"{stem}.lora_{side}.weight"].float() for side in "AB")
                    wanted = scales[stem] * b @ a
                    change, effect = change - wanted, effect + wanted.norm().item() ** 2
                error += change.norm().item() ** 2
    loss = (error / effect) ** 0.5 if effect else float("inf")
    if not loss <= MAX_LOSS:
        raise InputError(
            f"the adapter's change is too fine for the base model's precision: rounding would alter {loss:.0%} of it. "
            "Pass --float32, or export the adapter."
        )
    return float(loss)
