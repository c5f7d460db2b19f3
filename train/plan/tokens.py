"""A rough size for a step, from the agents' limits."""

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.model import ModelConfig
from rowcall.configs.section import Roles

ASSUMED_SUBAGENTS, ASSUMED_SEARCHES = 16, 2
_PROMPT_TOKENS, _CALL_TOKENS, _CHARS_PER_TOKEN = 600, 60, 4


def conversation_tokens(agents: AgentsConfig, model: ModelConfig) -> int:
    """A sub-agent that searches twice and then writes. A model that thinks uses a quarter of each reply's room."""
    reply = _CALL_TOKENS + model.thinking * model.max_tokens // 4
    read = ASSUMED_SEARCHES * agents.hits * agents.snippet_chars // _CHARS_PER_TOKEN
    return min(model.context, _PROMPT_TOKENS + read + (ASSUMED_SEARCHES + 1) * reply)


def trained_conversations(agents: AgentsConfig, roles: Roles) -> int:
    """In one episode."""
    subagents = min(ASSUMED_SUBAGENTS, agents.budget("subagents"))
    return {"planner": 1, "subagent": subagents, "both": 1 + subagents}[roles]
