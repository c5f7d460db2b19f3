"""A model behind an OpenAI-compatible chat endpoint: a teacher, a frozen role or a baseline."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from rowcall.configs.errors import ContextOverflowError
from rowcall.configs.model import ModelConfig, Sampling
from rowcall.models.calls import Call, Reply, ToolSchema, parse_reply, read_call
from rowcall.models.chat import ControlEscaper
from rowcall.models.client import EngineClient
from rowcall.models.providers import text_of
from rowcall.rollout.agents.loop import ContextFullError
from rowcall.rollout.agents.roles import spec_of
from rowcall.rollout.episode import Agent, Turn

_REASONING = re.compile("reasoning|thinking|thought|signature|extra_content|provider_specific_fields")
_escape = ControlEscaper()


@dataclass(frozen=True, slots=True)
class EndpointPolicy:
    client: EngineClient
    model: ModelConfig
    sampling: Sampling

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        body: dict[str, Any] = {
            "model": self.model.name,
            "messages": chat_messages(agent),
            "temperature": self.sampling.temperature,
            "top_p": self.sampling.top_p,
            "max_completion_tokens": self.model.max_tokens,
            "seed": seed % 2**31,
            "chat_template_kwargs": {"enable_thinking": self.model.thinking},
        }
        if self.sampling.top_k:
            body["top_k"] = self.sampling.top_k
        if schemas := spec_of(agent).schemas:
            body["tools"] = schemas
        if tool:
            body["tool_choice"] = {"type": "function", "function": {"name": tool}}
        try:
            answer = await self.client.chat(body)
        except ContextOverflowError as error:
            raise ContextFullError from error
        choice = answer["choices"][0]
        total = (answer.get("usage") or {}).get("total_tokens") or 0
        tokens = max(0, total - sum(turn.tokens for turn in agent.turns))
        cut_off = choice.get("finish_reason") in ("length", "model_length")
        return Turn(_reply(choice["message"], schemas), self.model.name, tokens, cut_off=cut_off)


def _reply(message: dict[str, Any], tools: list[ToolSchema]) -> Reply:
    content = message.get("content")
    # vLLM's parser leaves every call in the text when one of them is broken.
    written = parse_reply(text_of(content), tools)
    calls = tuple(map(_call, message.get("tool_calls") or ()))
    inline = text_of(content, "thinking") or written.thinking
    thinking = text_of(message.get("reasoning")) or text_of(message.get("reasoning_content")) or inline
    echo = {name: value for name, value in message.items() if _REASONING.search(name) and value is not None}
    if inline and not written.calls:
        echo["content"] = content
    return Reply(written.content, calls or written.calls, thinking, _packed(echo))


def _call(sent: dict[str, Any]) -> Call:
    function = sent.get("function") or {}
    echo = {name: value for name, value in sent.items() if (name == "id" or _REASONING.search(name)) and value}
    return replace(read_call(function.get("name") or "", function.get("arguments") or {}), echo=_packed(echo))


def _packed(fields: dict[str, Any]) -> str:
    return json.dumps(fields, ensure_ascii=False) if fields else ""


def chat_messages(agent: Agent) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": spec_of(agent).instructions},
        {"role": "user", "content": _escape(agent.opening)},
    ]
    for number, turn in enumerate(agent.turns):
        assistant = {"role": "assistant", "content": turn.reply.content, **json.loads(turn.reply.echo or "{}")}
        messages.append(assistant)
        if not turn.reply.calls:
            messages += [{"role": "user", "content": result.text} for result in turn.results]
            continue
        for at, (call, result) in enumerate(zip(turn.reply.calls, turn.results, strict=True)):
            echo = {"id": f"c{number:04}{at:04}", **json.loads(call.echo or "{}")}  # Mistral takes 9 letters or digits
            # Servers parse the history's arguments again, and refuse a request with broken ones.
            function = {"name": call.name or "unreadable", "arguments": "{}" if call.error else call.arguments}
            assistant.setdefault("tool_calls", []).append({**echo, "type": "function", "function": function})
            messages.append({"role": "tool", "tool_call_id": echo["id"], "content": _escape(result.text)})
    return messages
