"""The chat template of an export, with which any server gives the model the tokens that it was trained on."""

from pathlib import Path

from rowcall.models.calls import Syntax
from rowcall.models.chat import DATE, REPLY, ChatFormat


def exported_template(chat: ChatFormat) -> str:
    """`chat.jinja` does in Jinja what `ChatFormat` does in Python, around the model's own template."""
    trained = {
        "thinking": chat.thinking,
        "thought_opening": {mode: ChatFormat(chat.tokenizer, mode).thought_opening for mode in (False, True)},
        "native_tools": chat.native_tools,
        "xml": chat.syntax is not Syntax.JSON,
        "python_literals": chat.syntax is Syntax.XML_PYTHON,
        "date": DATE,
        "mark": REPLY,
    }
    own = chat.tokenizer.get_chat_template(tools=[{}] if chat.native_tools else None)
    own = own.removesuffix("\n")  # as Jinja does at the end of a template
    wrapper = (Path(__file__).parent / "chat.jinja").read_text(encoding="utf-8")
    return wrapper.replace("SETTINGS", repr(trained)).replace("OWN_TEMPLATE", own)
