"""An agent's conversation, token for token, marked with what was trained on."""

from collections.abc import Iterator

from rowcall.configs.errors import InputError
from rowcall.models.chat import load_chat_format
from rowcall.rollout.episode import Agent, Turn
from rowcall.rollout.policies.tokens import in_tokens_of
from rowcall.rollout.store import run_folder
from rowcall.scripts.viewer.records import Stored

Run = tuple[int, str, str]
"""A turn's number, a mark, and text: what the agent `read`, `sampled` without being trained on, or was `trained` on."""


def tokens(stored: Stored, agent: Agent) -> Iterator[Run]:
    if (config := stored.config) is None:
        raise InputError(f"{stored.stage} has no {run_folder.CONFIG} to name its model")
    own = agent.role.among(config.roles)
    imitated = stored.stage.name == "sft" and (stored.stage / run_folder.METRICS).is_file()
    model = config.model if own or imitated else config.partner or config.model
    if model.api != "tokens":
        raise InputError("a chat endpoint played this agent, so its tokens are not known")
    chat = load_chat_format(model.name, model.thinking)

    def forwarded(turn: Turn) -> bool:
        return turn.training is not None and turn.training.forwarded is not None and not stored.is_ahead

    for first, conversation in agent.conversations():
        if imitated or not all(turn.sampled_ids for turn in conversation.turns):
            conversation = in_tokens_of(chat, conversation)
        valid = [number for number, turn in enumerate(conversation.turns) if turn.valid]
        sample = conversation.turns[: max(valid, default=-1) + 1]
        fits = sum(len(turn.prompt_ids) + len(turn.sampled_ids) for turn in sample) <= model.context
        for number, turn in enumerate(conversation.turns, first):
            trained = own and fits and turn.valid and not turn.forced if imitated else forwarded(turn)
            yield number, "read", str(chat.tokenizer.decode(turn.prompt_ids))
            yield number, "trained" if trained else "sampled", str(chat.tokenizer.decode(turn.sampled_ids))
