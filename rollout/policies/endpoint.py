"""A model behind an OpenAI-compatible chat endpoint: a teacher, a frozen role or a baseline."""

import re
from dataclasses import dataclass
from typing import Any

from rowcall.configs.model import ModelConfig, Sampling
from rowcall.models.calls import Reply, parse_reply, read_call
from rowcall.models.chat import ControlEscaper
from rowcall.models.client import EngineClient, RefusedError
from rowcall.rollout.agents.loop import ContextFullError
from rowcall.rollout.agents.roles import spec_of
from rowcall.rollout.episode import Agent, Turn

_OVERFLOW = re.compile(r"context[ _](length|window|size)|prompt is too long|maximum model length", re.IGNORECASE)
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
        }
        if schemas := spec_of(agent).schemas:
            body["tools"] = schemas
        if tool:
            body["tool_choice"] = {"type": "function", "function": {"name": tool}}
        try:
            answer = await self.client.chat(body)
        except RefusedError as error:
            if _OVERFLOW.search(str(error)):
                raise ContextFullError from error
            raise
        choice = answer["choices"][0]
        total = (answer.get("usage") or {}).get("total_tokens", 0)
        tokens = max(0, total - sum(turn.tokens for turn in agent.turns))
        return Turn(_reply(choice["message"]), self.model.name, tokens, cut_off=choice["finish_reason"] == "length")


def _reply(message: dict[str, Any]) -> Reply:
    # vLLM's parser leaves every call in the text when one of them is broken.
    written = parse_reply(message.get("content") or "")
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    calls = tuple(read_call(function["name"], function["arguments"]) for function in functions)
    thinking = message.get("reasoning") or message.get("reasoning_content") or written.thinking
    return Reply(written.content, calls or written.calls, thinking)


def chat_messages(agent: Agent) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": spec_of(agent).instructions},
        {"role": "user", "content": _escape(agent.opening)},
    ]
    for number, turn in enumerate(agent.turns):
        assistant: dict[str, Any] = {"role": "assistant", "content": turn.reply.content}
        messages.append(assistant)
        if not turn.reply.calls:
            messages += [{"role": "user", "content": result.text} for result in turn.results]
            continue
        for at, (call, result) in enumerate(zip(turn.reply.calls, turn.results, strict=True)):
            call_id = f"call_{number}_{at}"
            # Servers parse the history's arguments again, and refuse a request with broken ones.
            function = {"name": call.name or "unreadable", "arguments": "{}" if call.error else call.arguments}
            assistant.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
            messages.append({"role": "tool", "tool_call_id": call_id, "content": _escape(result.text)})
    return messages
