"""An export's files. Another project needs only transformers to use them, and peft if they are not merged."""

import json
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, cast

from pydantic import BaseModel

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.errors import InputError
from rowcall.configs.model import Sampling
from rowcall.configs.schema import Config
from rowcall.models.calls import Syntax, ToolSchema
from rowcall.models.chat import ChatFormat, load_chat_format
from rowcall.models.checkpoint import ADAPTER_FILES, Manifest, adapted_layers, adapter_files, fingerprint
from rowcall.models.export.template import exported_template
from rowcall.models.families import lora_target_flags, max_lora_rank
from rowcall.models.pretrained import auto_class, is_multimodal, model_config

AGENTS, SKILLS = "agents.json", "skills"
Form = Literal["adapter", "merged", "merged-float32"]


@dataclass(frozen=True, slots=True)
class Brief:
    """What one role was told in training."""

    instructions: str
    tools: Sequence[ToolSchema]
    example: str
    system: str = ""
    """The instructions, with the tools too where the chat template cannot list them."""


class Agents(BaseModel):
    version: Literal[1] = 1
    template_takes_tools: bool
    call_syntax: Syntax = Syntax.JSON
    enable_thinking: bool
    stop_token_ids: list[int]
    max_new_tokens: int
    context: int = 32768
    sampling: Sampling
    limits: AgentsConfig = AgentsConfig()
    roles: dict[str, Brief]
    made_from: str = ""
    """Its form, and the fingerprint of the checkpoint's adapter."""


@contextmanager
def writing_export(
    checkpoint: Path, manifest: Manifest, out: Path, briefs: dict[str, Brief], form: Form, scores: str
) -> Iterator[Path]:
    """Yields the folder for more files. It then appears at `out` whole and verified, or not at all."""
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose another folder.")
    _require_trained(checkpoint)
    chat = load_chat_format(manifest.config.model.name, manifest.config.model.thinking)
    agents = _agents(manifest.config, chat, briefs, made_from(checkpoint, form))
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        partial = Path(scratch) / "export"
        _write_tokenizer(chat, agents, partial)
        check = _write_weights(checkpoint, manifest.config.model.name, agents, partial, form)
        (partial / AGENTS).write_text(agents.model_dump_json(indent=2) + "\n", encoding="utf-8")
        (partial / "README.md").write_text(_card(manifest, agents, partial, check, scores), encoding="utf-8")
        yield partial
        partial.replace(out)


def made_from(checkpoint: Path, form: Form) -> str:
    return f"{form} {fingerprint(adapter_files(checkpoint))}"


def _agents(config: Config, chat: ChatFormat, briefs: dict[str, Brief], source: str) -> Agents:
    return Agents(
        template_takes_tools=chat.native_tools,
        call_syntax=chat.syntax,
        enable_thinking=config.model.thinking,
        stop_token_ids=chat.stop_ids,
        max_new_tokens=config.model.max_tokens,
        context=config.model.context,
        sampling=config.sampling,
        limits=config.agents,
        roles={role: replace(b, system=chat.system_prompt(b.instructions, b.tools)) for role, b in briefs.items()},
        made_from=source,
    )


def _write_tokenizer(chat: ChatFormat, agents: Agents, out: Path) -> None:
    from transformers import AutoTokenizer  # which is what other projects will load it with

    tokenizer: Any = AutoTokenizer.from_pretrained(chat.tokenizer.name_or_path, trust_remote_code=False)
    tokenizer.chat_template = exported_template(chat)
    tokenizer.save_pretrained(out)
    # Older loaders look for the template in the tokenizer's config, and ignore chat_template.jinja.
    settings = json.loads((out / "tokenizer_config.json").read_bytes())
    settings = _for_transformers_4(settings)
    _dump(settings | {"chat_template": tokenizer.chat_template}, out / "tokenizer_config.json")
    saved = ChatFormat(cast(Any, AutoTokenizer.from_pretrained(out, trust_remote_code=False)), chat.thinking)
    for role, brief in agents.roles.items():
        opening = brief.instructions, brief.example, brief.tools
        results = ["one", "two"], chat.end_of_turn
        if (saved.opening(*opening), saved.results(*results)) != (chat.opening(*opening), chat.results(*results)):
            raise InputError(f"the saved tokenizer would not give the {role} the prompt that it was trained on")


def _for_transformers_4(settings: dict[str, Any]) -> dict[str, Any]:
    """The names that both major versions read. Version 4 takes `extra_special_tokens` for a mapping."""
    listed = isinstance(settings.get("extra_special_tokens"), list)
    renamed = {"extra_special_tokens": "additional_special_tokens"} if listed else {}
    if settings["tokenizer_class"] == "TokenizersBackend":
        settings = settings | {"tokenizer_class": "PreTrainedTokenizerFast"}
    return {renamed.get(key, key): value for key, value in settings.items()}


def _write_weights(checkpoint: Path, base: str, agents: Agents, out: Path, form: Form) -> str:
    """Returns what checking them against the checkpoint found."""
    if form == "adapter":
        for file in adapter_files(checkpoint):
            shutil.copyfile(file, out / file.name)
        if fingerprint(adapter_files(out)) != fingerprint(adapter_files(checkpoint)):
            raise InputError(f"{checkpoint} changed while it was being exported")
        return "The adapter's files are the checkpoint's."
    from rowcall.models.export.merge import merge

    loss = merge(base, checkpoint, out, float32=form == "merged-float32")
    sampling = agents.sampling  # vLLM and transformers take their defaults from this file
    sampled = {"do_sample": True, **sampling.model_dump(exclude_none=True)}
    defaults = {"do_sample": False} if sampling.temperature == 0 else sampled
    _dump(defaults | {"eos_token_id": agents.stop_token_ids}, out / "generation_config.json")
    return f"The weights differ from base plus adapter by {loss:.1%} of the adapter's effect, through rounding."


def _card(manifest: Manifest, agents: Agents, folder: Path, check: str, scores: str) -> str:
    base, adapter = manifest.config.model.name, (folder / ADAPTER_FILES[0]).exists()
    loader = auto_class(model_config(base)).__name__
    loading = f"from transformers import {loader}, AutoTokenizer\n\nmodel = {loader}.from_pretrained("
    if adapter:
        loading = f"from peft import PeftModel\n{loading}{json.dumps(base)})\nmodel = PeftModel.from_pretrained(model, "
    return (
        (Path(__file__).parent / "card.md")
        .read_text(encoding="utf-8")
        .format(
            base=base,
            library="peft" if adapter else "transformers",
            what="A LoRA adapter for" if adapter else "A LoRA adapter merged into",
            loading=f'{loading}".")',
            roles=", ".join(agents.roles),
            role=list(agents.roles)[-1],
            stage=manifest.stage.upper(),
            step=manifest.step,
            serve=_serve_command(base, agents, folder),
            check=check,
            scores=scores,
        )
    )


def _serve_command(base: str, agents: Agents, folder: Path) -> str:
    lines = ["vllm serve . --served-model-name agent"]
    if (adapter := folder / ADAPTER_FILES[0]).exists():  # vLLM would take the base model's template
        rank = max_lora_rank(json.loads(adapter.read_bytes())["r"])
        lines = [
            f"vllm serve {shlex.quote(base)} --chat-template chat_template.jinja",
            f"--enable-lora --max-lora-rank {rank} --lora-modules agent=.",
            *filter(None, [" ".join(lora_target_flags(adapted_layers(folder)))]),
        ]
    if is_multimodal(model_config(base)):
        lines[0] += " --language-model-only"
    parser = "hermes" if agents.call_syntax is Syntax.JSON else "qwen3_xml"
    lines.append(f"--enable-auto-tool-choice --tool-call-parser {parser}")
    # vLLM's parsers do not see the template's default.
    lines.append(f"--default-chat-template-kwargs '{json.dumps({'enable_thinking': agents.enable_thinking})}'")
    return " \\\n  ".join(lines)


def _require_trained(folder: Path) -> None:
    from safetensors.torch import load_file

    tensors = load_file(adapter_files(folder)[1])
    whole = all(tensor.numel() and tensor.isfinite().all() for tensor in tensors.values())
    if not whole or not any(tensor.any() for name, tensor in tensors.items() if "lora_B" in name):
        raise InputError("the checkpoint's adapter is empty, not finite, or does not change the base model")


def _dump(content: object, path: Path) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
