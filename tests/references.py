"""Plain transformers models, to check the engine and the trainers against."""

import zlib

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file

from rowcall.models.pretrained import auto_class, model_config
from rowcall.train.adapter import lora_targets


def reference_model(name, adapter=None):
    model = auto_class(model_config(name)).from_pretrained(name, dtype=torch.float32)
    return PeftModel.from_pretrained(model, adapter) if adapter else model


def with_random_adapter(name, seed=0, strength=0.05, **options):
    torch.manual_seed(zlib.crc32(str(seed).encode()))
    base = reference_model(name)
    options = {"r": 8, "lora_alpha": 12, "target_modules": lora_targets(base)} | options
    model = get_peft_model(base, LoraConfig(**options, task_type="CAUSAL_LM"))
    for parameter_name, parameter in model.named_parameters():
        if "lora_B" in parameter_name:
            torch.nn.init.normal_(parameter, std=strength)
    return model


def token_logprobs(model, ids, temperature=1.0):
    """The log-prob of each id after the first, from a plain forward pass."""
    ids = torch.as_tensor(ids, device=model.device)
    logits = model(input_ids=ids[None]).logits[0, :-1].float() / temperature
    return logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0]


@torch.no_grad()
def gap(model, prompt, completion, temperature=1.0):
    """The mean distance between an engine's log-probs and a model's."""
    expected = token_logprobs(model, [*prompt, *completion.ids], temperature)[len(prompt) - 1 :]
    return (expected - torch.tensor(completion.logprobs)).abs().mean().item()


def weights(adapter):
    tensors = sorted(load_file(adapter / "adapter_model.safetensors").items())
    return torch.cat([tensor.flatten() for _, tensor in tensors])
