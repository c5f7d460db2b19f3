"""Compacting a full context. No model is asked: the table holds the findings, so a log of the calls is enough."""

from rowcall.rollout.episode import Agent, Recap, Turn
from rowcall.rollout.search.snippets import clip

_HEADING = "Your work so far, in brief:"
_CALL_CHARS, _LEAST_RESULT_CHARS = 200, 60


def recap(agent: Agent) -> Recap:
    """A third as long as the conversation that it replaces. Half of that goes to the newest results."""
    full = agent.latest()
    read = sum(len(result.text) for turn in full.turns[:-1] for result in turn.results)
    said = sum(len(call.arguments) for turn in full.turns for call in turn.reply.calls)
    room = max(4 * _CALL_CHARS, (len(full.prompt) + read + said) // 3)
    *earlier, last = agent.turns
    lines, left = [_line(last, room // 2)], room // 2
    for turn in reversed(earlier):
        line = _line(turn, max(_LEAST_RESULT_CHARS, room // 4 // len(earlier)))
        if (left := left - len(line)) < 0:
            break
        lines.append(line)
    return Recap(len(agent.turns), "\n".join([_HEADING, *reversed(lines)]))


def _line(turn: Turn, chars: int) -> str:
    calls = clip("; ".join(f"{call.name} {call.arguments}" for call in turn.reply.calls), _CALL_CHARS)
    return f"{calls} -> {' '.join(clip(result.text, chars // len(turn.results)) for result in turn.results)}"
