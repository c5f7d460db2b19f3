import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from helpers import environment_of, local_server

from rowcall.configs.errors import InputError
from rowcall.configs.model import ModelConfig, Sampling
from rowcall.models.chat import load_chat_format
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.episode import Stop
from rowcall.rollout.play import play
from rowcall.rollout.policies.connect import connect
from rowcall.train.samples import sft_samples

TABLE = json.dumps({"key": ["Town"], "columns": ["Colour"]})


def answer(**message):
    return web.json_response(
        {"choices": [{"message": message, "finish_reason": "stop"}], "usage": {"total_tokens": 50}}
    )


def calling(name, arguments):
    return answer(content=None, tool_calls=[{"id": "x", "function": {"name": name, "arguments": arguments}}])


@pytest.fixture
def play_against(towns, monkeypatch):
    monkeypatch.setenv("TEACHER_KEY", "sk-secret")

    async def run(responses):
        requests = []

        async def chat(request):
            assert request.headers["Authorization"] == "Bearer sk-secret"
            requests.append(await request.json())
            return responses[len(requests) - 1]

        async with local_server("/v1/chat/completions", chat) as url, AsyncExitStack() as stack:
            model = ModelConfig(name="big", url=f"{url}/v1", api="chat", api_key_env="TEACHER_KEY")
            policy = await connect(model, Sampling(), stack)
            return await play(towns.split("train")[0], 0, Policies(policy, policy), environment_of(towns), 0), requests

    return lambda *responses: asyncio.run(run(responses))


def test_a_chat_teachers_episode_becomes_the_students_tokens(play_against, random_qwen):
    responses = (
        web.Response(status=429),
        calling("create_table", "{"),
        calling("create_table", TABLE),
        answer(content="Done."),
    )
    episode, requests = play_against(*responses)
    *_, assistant, result = requests[-1]["messages"]
    assert result == {"role": "tool", "tool_call_id": assistant["tool_calls"][0]["id"], "content": "Created."}
    chat = load_chat_format(random_qwen, False)
    [sample] = sft_samples(episode, "planner", chat)
    expected = f'<tool_call>\n{{"name": "create_table", "arguments": {TABLE}}}\n</tool_call><|im_end|>Done.<|im_end|>'
    assert chat.tokenizer.decode(sample.ids[sample.trained]) == expected


def test_an_endpoints_context_overflow_is_a_stop_reason(play_against):
    episode, _ = play_against(web.json_response({"error": {"code": "context_length_exceeded"}}, status=400))
    assert episode.agents[0].stop is Stop.CONTEXT


def test_a_bad_key_stops_the_run_and_is_not_repeated(play_against):
    with pytest.raises(InputError, match=r"401 Wrong key \*\*\*$"):
        play_against(web.Response(status=401, text="Wrong key sk-secret"))
