"""What a gain predictor may see: the agent's own conversation and the table. Neither holds gold."""

from math import log1p
from statistics import fmean

from rowcall.configs.errors import InputError
from rowcall.configs.model import ModelConfig
from rowcall.models.chat import load_chat_format
from rowcall.rewards.write_log import TableLog
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.episode import Agent, Move, Role
from rowcall.rollout.policies.tokens import next_prompt_ids
from rowcall.rollout.search.corpus import terms


def features(agent: Agent, table: TableLog) -> dict[str, float]:
    """Of the state before the agent's next turn."""
    assignment, turns, rows = agent.assignment, agent.turns, table.rows()
    if agent.role is Role.FILLER:
        pending = sum(len(set(table.pending(gap.row)) & set(gap.columns)) for gap in assignment.gaps)
    else:
        pending = sum(len(table.pending(row)) for row in rows)
    cells, first = max(1, len(rows) * len(table.columns)), not turns
    pages = [page for page, _ in evidence(turns[-1:])]
    earlier = {page for page, _ in evidence(turns[:-1])}
    scores = max((result.scores for turn in turns[-1:] for result in turn.results), default=()) or (0.0,)
    logprobs = [logprob for turn in turns[-1:] for logprob in turn.logprobs] or [0.0]
    read = set(terms(" ".join(text for _, text in evidence(turns))))
    return {
        "pending": pending,
        "pending_share": pending / cells,
        "pending_share_at_start": first * pending / cells,
        "rows": log1p(len(rows)),
        "first_turn": first,
        "searches": sum(agent.move(turn) is Move.SEARCH for turn in turns),
        "errors": sum(not turn.valid for turn in turns),
        "new_pages": sum(page not in earlier for page in pages),
        "pending_was_tried": _fillers_were_sent(agent) * pending / cells,
        "cells_per_turn": sum(agent.id in (0, write.agent) for write in table.writes) / cells / max(1, len(turns)),
        "top_score": log1p(max(0.0, scores[0])),
        "score_margin": (scores[0] - scores[1]) / (abs(scores[0]) or 1) if len(scores) > 1 else 0.0,
        "subject_read": _share_in(assignment.rows_named or assignment.task or agent.prompt, read),
        "columns_read": _share_in(" ".join(assignment.columns), read),
        "mean_logprob": fmean(logprobs),
        "least_logprob": min(logprobs),
    }


class HiddenStates:
    """The last layer at the end of the next prompt. Engines do not send it, so the model is loaded here too."""

    def __init__(self, model: ModelConfig) -> None:
        from rowcall.models.hidden import Encoder

        if model.api != "tokens":
            raise InputError(f"{model.name} is a chat endpoint, so its hidden state cannot be read")
        self._encoder, self._chat = Encoder(model), load_chat_format(model.name, model.thinking)
        self._context = model.context

    def read(self, agent: Agent) -> tuple[list[float], int]:
        """The state, and the tokens that it cost."""
        ids = (agent.latest().ids() + next_prompt_ids(self._chat, agent.latest()))[-self._context :]
        return self._encoder.last_state(ids), len(ids)


def _fillers_were_sent(agent: Agent) -> bool:
    return any(call.name == "fill_cells" for turn in agent.turns for call in turn.reply.calls)


def _share_in(text: str, read: set[str]) -> float:
    wanted = set(terms(text))
    return len(wanted & read) / len(wanted) if wanted else 0.0
