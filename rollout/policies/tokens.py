"""A model behind an engine, with token ids in and out."""

from dataclasses import dataclass, replace

from rowcall.configs.errors import InputError
from rowcall.configs.model import Sampling
from rowcall.models.chat import ChatFormat
from rowcall.models.client import Completion, EngineClient
from rowcall.rollout.agents.loop import ContextFullError
from rowcall.rollout.agents.roles import spec_of
from rowcall.rollout.episode import Agent, Turn
from rowcall.rollout.search.snippets import clip

MIN_RESULT_CHARS = 40


@dataclass(frozen=True, slots=True)
class TokenPolicy:
    client: EngineClient
    served_name: str
    chat: ChatFormat
    sampling: Sampling
    context: int
    max_tokens: int

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        history = agent.ids()
        new_ids = self._fit(agent, room=self.context - self.max_tokens - len(history))
        given = await self._open_call(history + new_ids, tool, seed) if tool else []
        completion = await self._complete(history + new_ids + given, self.max_tokens - len(given), seed)
        return Turn(
            reply=self.chat.read(given + completion.ids, spec_of(agent).schemas),
            policy=self.served_name,
            tokens=len(new_ids) + len(given) + len(completion.ids),
            prompt_ids=new_ids + given,
            sampled_ids=completion.ids,
            logprobs=completion.logprobs,
            cut_off=completion.cut_off,
        )

    async def _open_call(self, prompt: list[int], tool: str, seed: int) -> list[int]:
        """A model that thinks does so first, and leaves a quarter of the reply for the call."""
        if self.chat.end_of_thinking is None:
            return self.chat.open_call(tool)
        room = 3 * self.max_tokens // 4 - len(self.chat.open_call(tool))
        return self.chat.open_call(tool, (await self._complete(prompt, room, seed + 1, self.chat.end_of_thinking)).ids)

    async def _complete(self, prompt: list[int], room: int, seed: int, *stop_ids: int) -> Completion:
        if room < 1:
            raise InputError(f"max_tokens={self.max_tokens} leaves no room to finish a forced call. Raise it.")
        stops = [*self.chat.stop_ids, *stop_ids]
        return await self.client.complete(self.served_name, prompt, self.sampling, room, stops, seed % 2**63)

    def _fit(self, agent: Agent, room: int) -> list[int]:
        """The next ids to read, with the longest results cut until a whole reply still fits after them."""
        while len(ids := next_prompt_ids(self.chat, agent)) > room:
            results = agent.turns[-1].results if agent.turns else []
            chars = int(max((len(result.text) for result in results), default=0) * 0.9 * room / len(ids))
            # When it is the history that is long, a recap loses less than cutting what is newest.
            if chars < MIN_RESULT_CHARS or (len(agent.turns) > 1 and room < self.context / 4):
                raise ContextFullError
            results[:] = [replace(result, text=clip(result.text, chars)) for result in results]
        return ids


def next_prompt_ids(chat: ChatFormat, agent: Agent) -> list[int]:
    if not agent.turns:
        spec = spec_of(agent)
        return chat.opening(spec.instructions, agent.opening, spec.schemas)
    last = agent.turns[-1]
    return chat.results([result.text for result in last.results], last.sampled_ids[-1])


def in_tokens_of(chat: ChatFormat, agent: Agent) -> Agent:
    """Any player's conversation, as the model behind `chat` would have read and sampled it."""
    retold = replace(agent, turns=[])
    for turn in agent.turns:
        prompt_ids, sampled_ids = next_prompt_ids(chat, retold), chat.write(turn.reply, spec_of(agent).schemas)
        retold.turns.append(replace(turn, prompt_ids=prompt_ids, sampled_ids=sampled_ids, logprobs=[]))
    return retold
