import asyncio
import subprocess
import sys
import zlib
from contextlib import asynccontextmanager

import torch
from aiohttp import web
from aiohttp.test_utils import TestServer
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from rowcall.configs.schema import AgentsConfig, Sampling
from rowcall.models.calls import Call, parse_reply, render_reply
from rowcall.rollout.agents.planner import Team
from rowcall.rollout.episode import Turn
from rowcall.rollout.play import play

UNTRUNCATED = Sampling(temperature=1, top_p=1, top_k=0)


def call(name, **arguments):
    return render_reply("", [Call.of(name, **arguments)])


class Script:
    """Says each role's lines in turn, and then "Done."."""

    def __init__(self, **lines):
        self.lines = lines

    async def act(self, agent, seed):
        await asyncio.sleep(0)
        lines = self.lines.get(agent.role, [])
        line = lines[len(agent.turns)] if len(agent.turns) < len(lines) else "Done."
        return Turn(parse_reply(line), "script")


def play_script(dataset, script, task=None, **limits):
    task = task or dataset.split("train")[0]
    return asyncio.run(play(task, 0, Team(script, script), dataset.corpus, AgentsConfig(**limits), seed=0))


@asynccontextmanager
async def local_server(path, handler):
    app = web.Application()
    app.router.add_post(path, handler)
    async with TestServer(app, host="127.0.0.1") as server:
        yield str(server.make_url("")).rstrip("/")


def reference_model(name, adapter=None):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return PeftModel.from_pretrained(model, adapter) if adapter else model


def with_random_adapter(name, seed=0, strength=0.05, **options):
    torch.manual_seed(zlib.crc32(str(seed).encode()))
    config = LoraConfig(**{"r": 8, "lora_alpha": 12, "target_modules": "all-linear"} | options, task_type="CAUSAL_LM")
    model = get_peft_model(reference_model(name), config)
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


def rowcall(*arguments, **options):
    command = [sys.executable, "-m", "rowcall", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
