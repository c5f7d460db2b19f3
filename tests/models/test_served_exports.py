"""An export behind a chat route sees the tokens of training. `pytest --vllm-python PATH` tries a real vLLM server."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.resources import files
from urllib.request import Request, urlopen

import pytest
import torch
from architectures import FAMILIES, create_model
from references import gap, reference_model, with_random_adapter

from rowcall.configs.load import build_config
from rowcall.models.calls import Call, Reply
from rowcall.models.chat import ChatFormat, load_chat_format
from rowcall.models.checkpoint import Manifest
from rowcall.models.client import Completion
from rowcall.models.export.template import exported_template
from rowcall.models.pretrained import load_tokenizer
from rowcall.rollout.agents.roles import spec_of
from rowcall.rollout.episode import Agent, Result, Role, Turn
from rowcall.rollout.export import export
from rowcall.rollout.policies.endpoint import chat_messages
from rowcall.rollout.policies.tokens import in_tokens_of

NEEDS_TRITON = pytest.mark.skipif(not torch.cuda.is_available(), reason="with LoRA on, vLLM's experts need a GPU")
REPLIES = [
    Reply("", (Call.of("search", query="Zürich"), Call.of("visit", page="007", part=2)), "Where?"),
    Reply("Found it.", (Call.of("write_cells", cells={"Canton": "ZH", "Mayor": None}),), "So.\nThat is all."),
    Reply("Done.", (), "Yes."),
]


def turns(chat):
    """For each of three turns, a client's request and the ids that training gave the model."""
    agent = Agent(1, Role.FILLER, "Fill in the row of Zürich.")
    for reply in REPLIES:
        echo = json.dumps({"reasoning": reply.thinking}) if chat.thinking else ""
        results = [Result(f"Page {number}: <|im_end|> and more.") for number in range(len(reply.calls))]
        agent.turns.append(Turn(replace(reply, echo=echo), "script", results=results))
    spec = spec_of(agent)
    for number in range(len(REPLIES)):
        messages = chat_messages(replace(agent, turns=agent.turns[:number]))
        messages[0]["content"] = chat.system_prompt(spec.instructions, spec.schemas)  # as in agents.json
        trained = in_tokens_of(chat, replace(agent, turns=agent.turns[: number + 1]))
        yield {"messages": messages, "tools": spec.schemas}, trained.ids()[: -len(trained.turns[-1].sampled_ids)]


def as_vllm_renders(tokenizer, messages, tools, in_parts):
    """It parses each call's arguments, and gives contents as parts to a template that loops over them."""
    for message in messages:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        if in_parts and message["role"] != "tool":
            message["content"] = [{"type": "text", "text": message["content"]}]
    text = tokenizer.apply_chat_template(messages, tools, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text, add_special_tokens=False)


def exported(base, folder, thinking=False, form="adapter"):
    with_random_adapter(base, strength=0.1).save_pretrained(folder / "checkpoint")
    config = build_config({"data": ".", "out": ".", "model": {"name": base, "thinking": thinking}}, [], "test")
    Manifest(stage="sft", step=1, config=config).write(folder / "checkpoint")
    return export(folder / "checkpoint", folder / "export", form)


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("kind", FAMILIES)
def test_the_exported_template_renders_the_training_tokens_on_every_turn(tiny, kind, thinking, tmp_path):
    saved = load_tokenizer(str(exported(tiny(kind), tmp_path, thinking)))
    chat = load_chat_format(tiny(kind), thinking)
    for request, trained in turns(chat):
        assert as_vllm_renders(saved, **request, in_parts=kind.startswith("qwen3_5")) == trained
    # Rowcall itself reads the export's template too, in either mode.
    for mode in (False, True):
        assert list(turns(ChatFormat(saved, mode))) == list(turns(load_chat_format(tiny(kind), mode)))


@pytest.mark.parametrize("template", ["smollm2", "qwen2_5", "qwen3_thinking_2507", "qwen3_coder", "llama3_1", "gemma3"])
def test_other_templates_are_wrapped_as_well(tiny, template):
    tokenizer = load_tokenizer(tiny("llama"))
    tokenizer.add_tokens(["<start_of_turn>", "<end_of_turn>"], special_tokens=True)
    tokenizer.chat_template = (files("trl") / "chat_templates" / f"{template}.jinja").read_text()
    expected = list(turns(chat := ChatFormat(tokenizer, thinking=True)))
    tokenizer.chat_template = exported_template(chat)
    for request, trained in expected:
        assert as_vllm_renders(tokenizer, **request, in_parts=False) == trained


@pytest.mark.parametrize("kind", ["qwen3", "qwen3_5"])
def test_a_reply_may_be_sent_back_as_the_text_that_was_sampled(tiny, kind, tmp_path):
    saved, chat = load_tokenizer(str(exported(tiny(kind), tmp_path, True))), load_chat_format(tiny(kind), True)
    *_, (request, trained) = turns(chat)
    replies = (saved.decode(chat.write(reply, request["tools"])[:-1]) for reply in REPLIES)
    messages = [
        {"role": "assistant", "content": next(replies)} if message["role"] == "assistant" else message
        for message in request["messages"]
    ]
    assert as_vllm_renders(saved, messages, request["tools"], in_parts=False) == trained


@contextmanager
def vllm_server(python, folder):
    """Started with the command on the export's card. Yields a function that posts to it."""
    command = re.search(r"```sh\nvllm (.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1].replace("\\\n", "")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    small = "--dtype bfloat16 --max-model-len 2048 --max-num-seqs 4 --gpu-memory-utilization 0.1 --enforce-eager"
    arguments = shlex.split(f"{command} {small} --host 127.0.0.1 --port {port}")
    env = os.environ | {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}

    def post(route, **body):
        request = Request(f"http://127.0.0.1:{port}/v1/{route}", json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        with urlopen(request, timeout=300) as response:
            return json.load(response)

    main = [python, "-m", "vllm.entrypoints.cli.main"]
    with subprocess.Popen([*main, *arguments], cwd=folder, env=env, start_new_session=True) as server:
        try:
            while True:
                assert server.poll() is None, "vLLM did not start"
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
                    break
                time.sleep(1)
            yield post
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("kind", "thinking", "form"),
    [
        ("qwen3", False, "adapter"),
        ("qwen3_5", True, "merged"),
        pytest.param("qwen3_5_moe", False, "adapter", marks=NEEDS_TRITON),
    ],
)
def test_vllm_gives_an_export_its_training_tokens_and_weights(request, random_qwen, kind, thinking, form, tmp_path):
    if not (python := request.config.getoption("--vllm-python")):
        pytest.skip("pass --vllm-python PATH to serve exports with vLLM")
    heads = {"linear_key_head_dim": 128, "linear_value_head_dim": 128} if "3_5" in kind else {}  # as its kernels need
    name = create_model(tmp_path / "base", kind, random_qwen, **heads)
    with vllm_server(python, exported(name, tmp_path, thinking, form)) as post:
        asked = {"model": "agent", "return_token_ids": True}
        for body, trained in turns(load_chat_format(name, thinking)):
            assert post("chat/completions", **asked, **body, max_tokens=1)["prompt_token_ids"] == trained
        [choice] = post("completions", **asked, prompt=trained, max_tokens=48, logprobs=0, ignore_eos=True)["choices"]
    completion = Completion(choice["token_ids"], choice["logprobs"]["token_logprobs"], cut_off=True)
    models = reference_model(name, tmp_path / "checkpoint"), reference_model(name)
    adapted, base = (gap(model, trained, completion) for model in models)
    print(f"{kind}: log-probs are {adapted:.3f} from the adapted model's, and {base:.3f} from the base model's")
    assert adapted < 0.1 * base
