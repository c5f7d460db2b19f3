"""A rough size for a step, from the agents' limits."""

from rowcall.configs.schema import Config

ASSUMED_SUBAGENTS, ASSUMED_SEARCHES = 16, 2
_PROMPT_TOKENS, _CALL_TOKENS, _CHARS_PER_TOKEN = 600, 60, 4


def conversation_tokens(config: Config) -> int:
    """A sub-agent that searches twice and then writes. A model that thinks uses a quarter of each reply's room."""
    agents, model = config.agents, config.model
    reply = _CALL_TOKENS + model.thinking * model.max_tokens // 4
    read = ASSUMED_SEARCHES * agents.hits * agents.snippet_chars // _CHARS_PER_TOKEN
    return min(model.context, _PROMPT_TOKENS + read + (ASSUMED_SEARCHES + 1) * reply)


def tokens_in(episodes: int, config: Config) -> int:
    """In the conversations of the roles that are trained, before packing."""
    subagents = min(ASSUMED_SUBAGENTS, config.agents.subagents)
    conversations = {"planner": 1, "subagent": subagents, "both": 1 + subagents}[config.roles]
    return episodes * conversations * conversation_tokens(config)
