"""Where OpenAI-compatible chat endpoints differ: in the parameters that they take, and in how they fail."""

import re
from collections.abc import Set
from typing import Any

from rowcall.configs.errors import ContextOverflowError, DeclinedError, RefusedError, TransientError

Body = dict[str, Any]

_EXTENSIONS = ("chat_template_kwargs", "top_k", "seed")
_IN_MESSAGES = ("reasoning", "reasoning_content")
_OPTIONAL = (*_EXTENSIONS, "top_p", "temperature", "max_completion_tokens", *_IN_MESSAGES)
"""What a request can do without, the least missed first."""
_BAD_REQUEST = (400, 413, 422, 451)
_OVERFLOW = re.compile(
    r"context[ _-](length|window|size|limit)|(prompt|input|request|messages?)( is| was| are)?[ _]too[ _](long|large)"
    r"|maximum (model|allowed|prompt|input|sequence) length|too many (input )?tokens|token limit|reduce the length"
    r"|(input|prompt|total)[ _](token|length|message)s?\b.{0,80}(exceed|too long|longer than|should be|must be)"
    r"|exceeds? (the )?max(imum)? (number of |message |input )?(tokens|length)|max_new_tokens",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content[ _](filter|policy|management)|moderation|flagged|inappropriate", re.IGNORECASE)
# Gemini and Anthropic say these with status 400, though no other task would fare better.
_ACCOUNT = re.compile(
    r"api[ _-]?key|credit balance|insufficient[ _](quota|balance)|(invalid|unknown) model"
    r"|model[ _]not[ _](found|exist)|not a valid model",
    re.IGNORECASE,
)
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource", "network_error")


def failure(status: int, cause: str, retry_after: float = 0.0) -> Exception:
    if (status in (408, 429) and "insufficient_quota" not in cause) or status >= 500:
        return TransientError(cause, retry_after)
    return RefusedError(cause, status)


def checked(reply: Any) -> Body:
    """Gateways report a provider's failure under status 200."""
    match reply:
        case {"error": {"code": int(status)} as error} | {"choices": [{"error": {"code": int(status)} as error}, *_]}:
            raise failure(status if 400 <= status < 600 else 502, f"{status} {error}")
        case {"choices": [{"finish_reason": str(reason)}, *_]} if reason.startswith("content_filter"):
            raise RefusedError(f"200, with finish_reason {reason}", 400)
        case {"choices": [{"message": dict()} as choice, *_]} if choice.get("finish_reason") not in _BROKEN_OFF:
            return dict(reply)
    raise TransientError(f"it sent no chat reply: {str(reply)[:500]}")


def classified(error: RefusedError) -> Exception:
    """A refusal of this one conversation ends its episode. Any other stops the run."""
    if error.status in (*_BAD_REQUEST, 403) and _FILTERED.search(error.cause):
        return DeclinedError(str(error))
    if error.status in _BAD_REQUEST and (error.status == 413 or _OVERFLOW.search(error.cause)):
        return ContextOverflowError(str(error))
    return DeclinedError(str(error)) if error.status in _BAD_REQUEST and not _ACCOUNT.search(error.cause) else error


def optional_parameters(body: Body) -> set[str]:
    return set(_OPTIONAL) & {name for part in (body, *body["messages"]) for name in part}


def suspects(error: RefusedError, untested: Set[str]) -> set[str]:
    """What to leave out of the next try: a parameter that the refusal names, or else those that few providers know."""
    if type(classified(error)) is not DeclinedError or _FILTERED.search(error.cause):
        return set()
    named = [name for name in _OPTIONAL if name in untested and re.search(rf"\b{name}\b", error.cause)]
    return set(named[:1]) or {name for name in _EXTENSIONS if name in untested}


def without(body: Body, names: Set[str]) -> Body:
    def kept(part: Body) -> Body:
        return {name: value for name, value in part.items() if name not in names}

    sent = kept(body) | {"messages": [kept(message) for message in body["messages"]]}
    if "max_completion_tokens" in names & body.keys():  # the limit is never given up, only sent under its older name
        sent["max_tokens"] = body["max_completion_tokens"]
    return sent


def text_of(content: object, kind: str = "text") -> str:
    """A message's content is text or a list of parts. Mistral's `thinking` parts hold such a list in turn."""
    if not isinstance(content, list):
        return content if isinstance(content, str) and kind == "text" else ""
    return "".join(text_of(part.get(kind)) if isinstance(part, dict) else text_of(part, kind) for part in content)
