"""An adapter, packaged for a project that has only transformers and peft."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from rowcall.configs.errors import InputError
from rowcall.models.calls import ToolSchema
from rowcall.models.chat import load_chat_format
from rowcall.models.checkpoint import adapter_files, read_manifest


@dataclass(frozen=True, slots=True)
class Brief:
    """What one role was told in training."""

    instructions: str
    tools: Sequence[ToolSchema]
    example: str


def export_adapter(checkpoint: Path, out: Path, briefs: Mapping[str, Brief]) -> None:
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose another folder.")
    manifest = read_manifest(checkpoint)
    config, model = manifest.config, manifest.config.model
    chat = load_chat_format(model.name, model.thinking)
    roles = {
        role: asdict(brief) | {"system": chat.system_prompt(brief.instructions, brief.tools)}
        for role, brief in briefs.items()
    }
    agents = {
        "version": 1,
        "template_takes_tools": chat.native_tools,
        "enable_thinking": model.thinking,
        "stop_token_ids": chat.stop_ids,
        "max_new_tokens": model.max_tokens,
        "sampling": config.sampling.model_dump(),
        "roles": roles,
    }
    card = (Path(__file__).parent / "card.md").read_text(encoding="utf-8")
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        partial = Path(scratch) / "export"
        chat.tokenizer.save_pretrained(partial)
        for file in adapter_files(checkpoint):
            shutil.copyfile(file, partial / file.name)
        _require_trained(partial)
        # Older loaders look for the template in the tokenizer's config, and ignore chat_template.jinja.
        tokenizer_config = json.loads((partial / "tokenizer_config.json").read_bytes())
        _dump(tokenizer_config | {"chat_template": chat.tokenizer.chat_template}, partial / "tokenizer_config.json")
        _dump(agents, partial / "agents.json")
        facts = {
            "base": model.name,
            "roles": ", ".join(roles),
            "role": list(roles)[-1],
            "stage": manifest.stage.upper(),
        }
        (partial / "README.md").write_text(card.format(**facts, step=manifest.step), encoding="utf-8")
        partial.replace(out)


def _require_trained(folder: Path) -> None:
    from safetensors.torch import load_file

    tensors = load_file(folder / "adapter_model.safetensors")
    whole = all(tensor.numel() and tensor.isfinite().all() for tensor in tensors.values())
    if not whole or not any(tensor.any() for name, tensor in tensors.items() if "lora_B" in name):
        raise InputError("the checkpoint's adapter is empty, not finite, or does not change the base model")


def _dump(content: object, path: Path) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
