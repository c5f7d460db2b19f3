"""Tiny random models, each saved as its family is published: its config, weight names and chat template."""

from importlib.resources import files

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from rowcall.models.pretrained import load_tokenizer

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED_EXPERT = EXPERTS | {"shared_expert_intermediate_size": 64}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
ROPE = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
QWEN3_5 = HYBRID | {"rope_parameters": ROPE | {"mrope_section": [2, 1, 1], "mrope_interleaved": True}}
VISION = {
    "depth": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_heads": 2,
    "out_hidden_size": 64,
    "patch_size": 2,
}

# By `model_type`: the chat template, and the settings beside the sizes.
FAMILIES = {
    "qwen3": ("qwen3", {}),
    "qwen3_moe": ("qwen3", EXPERTS),
    "qwen3_5": ("qwen3_5_think", QWEN3_5 | {"tie_word_embeddings": True}),
    "qwen3_5_moe": ("qwen3_6", QWEN3_5 | SHARED_EXPERT),
    "llama": ("llama3_2", {"tie_word_embeddings": True}),
}
OTHERS = {
    "qwen2": ("qwen2_5", {}),
    "qwen3_next": ("qwen3", HYBRID | SHARED_EXPERT),
    "lfm2": ("smollm2", {"layer_types": ["conv", "full_attention"], "head_dim": 16}),
    "mistral": ("smollm2", {"sliding_window": 16}),
    "gemma2": ("smollm2", {"sliding_window": 16}),
    "gpt_oss": ("smollm2", {"sliding_window": 16, "num_local_experts": 4, "num_experts_per_tok": 2}),
    "bloom": ("smollm2", {}),
    "mamba": ("smollm2", {}),
}


def create_model(folder, kind, tokenizer_from, **changes):
    template, settings = (FAMILIES | OTHERS)[kind]
    tokenizer = load_tokenizer(tokenizer_from)
    tokenizer.chat_template = (files("trl") / "chat_templates" / f"{template}.jinja").read_text()
    if kind == "llama":
        tokenizer.add_tokens(["<|start_header_id|>", "<|end_header_id|>"], special_tokens=True)
        tokenizer.add_special_tokens({"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"})
    tokenizer.save_pretrained(folder)
    ids = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    settings = SIZES | ids | settings | changes
    torch.manual_seed(0)
    if not kind.startswith("qwen3_5"):
        AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings)).save_pretrained(folder)
        return str(folder)
    tied = settings.get("tie_word_embeddings", False)
    config = AutoConfig.for_model(kind, text_config=settings, vision_config=VISION, tie_word_embeddings=tied)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder, save_original_format=False)
    weights = load_file(folder / "model.safetensors") | {"mtp.norm.weight": torch.ones(64)}
    for name in (name for name in weights if name.endswith("A_log")):
        weights[name] = weights[name] - 5  # a long memory, so that a state from the wrong branch shows
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "preprocessor_config.json").write_text('{"processor_class": "Qwen3VLProcessor"}')
    return str(folder)
