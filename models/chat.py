"""A conversation as token ids that only ever grow.

Chat templates rewrite earlier turns (Qwen3's drops old thinking), so the template is asked only for the opening and
for the text between two replies. What a model sampled is never rendered or encoded again.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, takewhile
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from rowcall.configs.errors import InputError
from rowcall.models.calls import TAGS, Reply, Syntax, ToolSchema, open_call, parse_reply, render_reply
from rowcall.models.pretrained import load_tokenizer
from rowcall.models.xml_calls import escape_tags

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

REPLY = "REPLY-7f3a"  # marks where a reply ends in rendered text
DATE = "26 Jul 2024"  # Llama 3.1's default. Llama 3.2's template would put today's date in every prompt
_HOW_TO_CALL = 'Call one as <tool_call>{"name": ..., "arguments": {...}}</tool_call>'
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_EXCHANGE = ({"role": "user", "content": "?"}, {"role": "assistant", "content": REPLY})


class ControlEscaper:
    """Breaks up control strings with a space, so that text from pages and users stays text."""

    def __init__(self, controls: Iterable[str] = (), xml: bool = True) -> None:
        self._pattern = re.compile("|".join([*map(re.escape, (*TAGS, *controls)), r"<\|\w+\|>"]))
        self._xml = xml

    def __call__(self, text: str) -> str:
        text = self._pattern.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)
        return escape_tags(text) if self._xml else text


class ChatFormat:
    def __init__(self, tokenizer: "PreTrainedTokenizerFast", thinking: bool) -> None:
        if not tokenizer.chat_template:
            raise InputError(f"{tokenizer.name_or_path} has no chat template. Use the model's chat variant.")
        self.tokenizer = tokenizer
        self.thinking = thinking

        closing = self._render(_EXCHANGE, generate=False).partition(REPLY)[2]
        self.end_of_turn: int = next(iter(self._encode(closing.strip())), tokenizer.eos_token_id)
        self.stop_ids = sorted({self.end_of_turn, tokenizer.eos_token_id, tokenizer.pad_token_id} - {None})

        probe = {"type": "function", "function": {"name": "probe", "description": "", "parameters": {}}}
        with_tools = self._render(_EXCHANGE[:1], tools=[probe])
        native = self._native_syntax(with_tools) if "probe" in with_tools else None
        self.native_tools, self.syntax = native is not None, native or Syntax.JSON

        added = tokenizer.added_tokens_decoder.values()
        controls = (token.content for token in added if token.special or token.content.startswith("<"))
        self._escape = ControlEscaper(controls, xml=self.syntax is not Syntax.JSON)

        self._prompt_opens_thinking = with_tools.rstrip().endswith("<think>")
        reply_opens_thinking = thinking and "<think>" in tokenizer.chat_template and "<think>" not in with_tools
        self.thought_opening = "" if self._prompt_opens_thinking else "<think>\n" if reply_opens_thinking else None
        """What a reply has before its thinking. None if it does not think."""
        self.end_of_thinking = None if self.thought_opening is None else self._encode("</think>")[-1]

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
        ids = self._encode(self._render([*_EXCHANGE, *messages]).partition(REPLY)[2])
        return ids[1:] if ids[0] == last_id else ids

    def open_call(self, tool: str, thought: Sequence[int] = ()) -> list[int]:
        """The start of a reply that calls a tool, after whatever the model has thought."""
        opens = self._prompt_opens_thinking or self._decode(thought).lstrip().startswith("<think>")
        call = open_call(tool, self.syntax)
        if not opens:
            return self._encode(call)
        ends = {self.end_of_thinking, *self.stop_ids}
        return [*takewhile(lambda token: token not in ends, thought), *self._encode(f"</think>\n\n{call}")]

    def read(self, ids: Sequence[int], tools: Sequence[ToolSchema] = ()) -> Reply:
        text = self._decode(ids[:-1] if ids[-1] in self.stop_ids else ids)
        return parse_reply("<think>" + text if self._prompt_opens_thinking else text, tools, self.syntax)

    def write(self, reply: Reply, tools: Sequence[ToolSchema] = ()) -> list[int]:
        """The ids that this model would sample to give another player's reply."""
        calls = [
            replace(own, name=self._escape(own.name), arguments=self._escape(own.arguments)) for own in reply.calls
        ]
        if self.syntax is not Syntax.JSON:  # values lose JSON's escapes, behind which a tag could have hidden
            calls = [own if own.error else replace(own, arguments=self._escape_json(own.arguments)) for own in calls]
        text = render_reply(self._escape(reply.content), calls, tools, self.syntax)
        if self.thought_opening is not None:
            text = f"{self.thought_opening}{self._escape(reply.thinking)}\n</think>\n\n{text}"
        return [*self._encode(text), self.end_of_turn]

    def _escape_json(self, text: str) -> str:
        def escaped(string: re.Match[str]) -> str:
            return json.dumps(self._escape(json.loads(string[0])), ensure_ascii=False)

        return _JSON_STRING.sub(escaped, text)

    def _native_syntax(self, with_tools: str) -> Syntax | None:
        """The one that the template asks for, if Rowcall has it. Llama's allows only one call in a turn."""
        if '<tool_call>\n{"name"' in with_tools:
            return Syntax.JSON
        if "<tool_call>\n<function=" not in with_tools:
            return None
        call = {"type": "function", "function": {"name": "probe", "arguments": {"flag": True}}}
        written = self._render([_EXCHANGE[0], {"role": "assistant", "content": "", "tool_calls": [call]}])
        return Syntax.XML_PYTHON if "\nTrue\n" in written else Syntax.XML

    def _render(self, messages: Sequence[Any], tools: Sequence[Any] | None = None, generate: bool = True) -> str:
        return str(
            self.tokenizer.apply_chat_template(
                list(messages),
                tools=list(tools) if tools else None,
                tokenize=False,
                add_generation_prompt=generate,
                enable_thinking=self.thinking,
                date_string=DATE,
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
