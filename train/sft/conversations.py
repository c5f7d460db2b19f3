"""Conversations in OpenAI's message format, as samples in the student's own tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rowcall.configs.errors import InputError
from rowcall.models.calls import Reply, ToolSchema, parse_reply, read_call
from rowcall.models.chat import ChatFormat
from rowcall.rollout.store.jsonl import read_numbered
from rowcall.train.samples import Sample


@dataclass(frozen=True, slots=True)
class _Part:
    text: str


@dataclass(frozen=True, slots=True)
class _Function:
    name: str
    arguments: str | dict[str, Any]


@dataclass(frozen=True, slots=True)
class _ToolCall:
    function: _Function


@dataclass(frozen=True, slots=True)
class _Message:
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[_ToolCall] | None = None
    reasoning_content: str | None = None
    weight: Literal[0, 1] | None = None
    """0 keeps a reply in the context without training on it."""

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""

    def reply(self, tools: Sequence[ToolSchema]) -> Reply:
        written = parse_reply(self.text, tools)
        calls = tuple(read_call(call.function.name, call.function.arguments) for call in self.tool_calls or ())
        if broken := next((call for call in calls or written.calls if call.error), None):
            raise ValueError(broken.error)
        return Reply(written.content, calls or written.calls, self.reasoning_content or written.thinking)


@dataclass(frozen=True, slots=True)
class _Conversation:
    messages: list[_Message]
    tools: list[ToolSchema] | None = None


def read_conversations(path: Path, chat: ChatFormat) -> Iterator[Sample]:
    for place, conversation in read_numbered(path, _Conversation):
        try:
            pieces = list(_pieces(conversation, chat))
        except (ValueError, KeyError) as error:
            raise InputError(f"{place}: {f'a tool has no {error}' if isinstance(error, KeyError) else error}") from None
        ids = np.array([token for own, _ in pieces for token in own], dtype=np.int64)
        trained = np.array([is_trained for own, is_trained in pieces for _ in own], dtype=np.bool_)
        if not trained.any():
            raise InputError(f"{place}: there is no assistant's message to learn from")
        yield Sample(ids, trained, np.zeros(len(ids), dtype=np.float32))


def _pieces(conversation: _Conversation, chat: ChatFormat) -> Iterator[tuple[list[int], bool]]:
    tools = conversation.tools or ()
    runs = [list(own) for _, own in groupby(conversation.messages, key=lambda message: message.role == "assistant")]
    for number, (read, replies) in enumerate(zip(runs[::2], runs[1::2], strict=False)):
        allowed = ("user", "tool") if number else ("system", "developer", "user")
        if len(replies) > 1 or any(message.role not in allowed for message in read):
            raise ValueError("it must open with system and user messages, and then take turns with the assistant")
        if any(message.content is None and not message.tool_calls for message in (*read, *replies)):
            raise ValueError("a message has no content")
        if number:
            yield chat.between([(message.role, message.text) for message in read], chat.end_of_turn), False
        else:
            system, user = ("\n\n".join(m.text for m in read if (m.role == "user") == own) for own in (False, True))
            yield chat.opening(system, user, tools), False
        yield chat.write(replies[0].reply(tools), tools), replies[0].weight != 0
