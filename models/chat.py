"""A conversation as token ids that only ever grow.

Chat templates rewrite earlier turns (Qwen3's drops old thinking), so the template is asked only for the opening and
for the text between two replies. What a model sampled is never rendered or encoded again.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, takewhile
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from rowcall.configs.errors import InputError
from rowcall.models.calls import TAGS, Reply, ToolSchema, open_call, parse_reply, render_reply
from rowcall.models.pretrained import load_tokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_REPLY = "REPLY-7f3a"  # marks where a reply ends in rendered text
_HOW_TO_CALL = 'Call one as <tool_call>{"name": ..., "arguments": {...}}</tool_call>'
_EXCHANGE = ({"role": "user", "content": "?"}, {"role": "assistant", "content": _REPLY})


class ControlEscaper:
    """Breaks up control strings with a space, so that text from pages and users stays text."""

    def __init__(self, controls: Iterable[str] = ()) -> None:
        self._pattern = re.compile("|".join([*map(re.escape, (*TAGS, *controls)), r"<\|\w+\|>"]))

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)


class ChatFormat:
    def __init__(self, tokenizer: "PreTrainedTokenizerFast", thinking: bool) -> None:
        if not tokenizer.chat_template:
            raise InputError(f"{tokenizer.name_or_path} has no chat template. Use the model's chat variant.")
        self.tokenizer = tokenizer
        self.thinking = thinking
        added = tokenizer.added_tokens_decoder.values()
        self._escape = ControlEscaper(
            token.content for token in added if token.special or token.content.startswith("<")
        )

        closing = self._render(_EXCHANGE, generate=False).partition(_REPLY)[2]
        self.end_of_turn: int = next(iter(self._encode(closing.strip())), tokenizer.eos_token_id)
        self.stop_ids = sorted({self.end_of_turn, tokenizer.eos_token_id, tokenizer.pad_token_id} - {None})

        probe = {"type": "function", "function": {"name": "probe", "description": "", "parameters": {}}}
        with_tools = self._render(_EXCHANGE[:1], tools=[probe])
        self.native_tools = "probe" in with_tools and '<tool_call>\n{"name"' in with_tools
        self._prompt_opens_thinking = with_tools.rstrip().endswith("<think>")
        self._reply_opens_thinking = thinking and "<think>" in tokenizer.chat_template and "<think>" not in with_tools
        thinks = self._prompt_opens_thinking or self._reply_opens_thinking
        self.end_of_thinking = self._encode("</think>")[-1] if thinks else None

    def system_prompt(self, instructions: str, tools: Sequence[ToolSchema]) -> str:
        """The system message. It lists the tools itself where the template cannot."""
        if self.native_tools or not tools:
            return instructions
        listing = "\n".join(map(_signature, tools))
        return f"{instructions}\nTools:\n{listing}\n{_HOW_TO_CALL}"

    def opening(self, instructions: str, prompt: str, tools: Sequence[ToolSchema]) -> list[int]:
        system = self.system_prompt(instructions, tools)
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": self._escape(prompt)})
        return self._encode(self._render(messages, tools if self.native_tools else None))

    def results(self, texts: Sequence[str], last_id: int) -> list[int]:
        return self.between([("tool", text) for text in texts], last_id)

    def between(self, said: Sequence[tuple[str, str]], last_id: int) -> list[int]:
        """The ids from a reply that ended in `last_id` to the next, with the role and text of each message."""
        messages = []
        for role, own in groupby(said, key=itemgetter(0)):
            texts = [self._escape(text) for _, text in own]
            if role == "tool" and not self.native_tools:
                role, texts = "user", ["\n".join(f"<tool_response>\n{text}\n</tool_response>" for text in texts)]
            messages += [{"role": role, "content": text} for text in texts]
        ids = self._encode(self._render([*_EXCHANGE, *messages]).partition(_REPLY)[2])
        return ids[1:] if ids[0] == last_id else ids

    def open_call(self, tool: str, thought: Sequence[int] = ()) -> list[int]:
        """The start of a reply that calls a tool, after whatever the model has thought."""
        opens = self._prompt_opens_thinking or self._decode(thought).lstrip().startswith("<think>")
        if not opens:
            return self._encode(open_call(tool))
        ends = {self.end_of_thinking, *self.stop_ids}
        return [*takewhile(lambda token: token not in ends, thought), *self._encode(f"</think>\n\n{open_call(tool)}")]

    def read(self, ids: Sequence[int]) -> Reply:
        text = self._decode(ids[:-1] if ids[-1] in self.stop_ids else ids)
        return parse_reply("<think>" + text if self._prompt_opens_thinking else text)

    def write(self, reply: Reply) -> list[int]:
        """The ids that this model would sample to give another player's reply."""
        calls = [replace(call, arguments=self._escape(call.arguments)) for call in reply.calls]
        text = render_reply(self._escape(reply.content), calls)
        if self.end_of_thinking is not None:
            opening = "<think>\n" if self._reply_opens_thinking else ""
            text = f"{opening}{self._escape(reply.thinking)}\n</think>\n\n{text}"
        return [*self._encode(text), self.end_of_turn]

    def _render(self, messages: Sequence[Any], tools: Sequence[Any] | None = None, generate: bool = True) -> str:
        return str(
            self.tokenizer.apply_chat_template(
                list(messages),
                tools=list(tools) if tools else None,
                tokenize=False,
                add_generation_prompt=generate,
                enable_thinking=self.thinking,
            )
        )

    def _decode(self, ids: Sequence[int]) -> str:
        text: str = self.tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False)
        return text

    def _encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return ids


@cache
def load_chat_format(model: str, thinking: bool) -> ChatFormat:
    return ChatFormat(load_tokenizer(model), thinking)


def _signature(tool: ToolSchema) -> str:
    function = tool["function"]
    parameters = {"properties": {}} | function.get("parameters", {})
    names = [name if name in parameters.get("required", ()) else f"{name}?" for name in parameters["properties"]]
    return f"{function['name']}({', '.join(names)}): {function.get('description', '')}"
