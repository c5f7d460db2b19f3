import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from helpers import environment_of, local_server

from rowcall.configs.errors import DeclinedError, InputError, OutageError, TransientError
from rowcall.configs.load import build_config
from rowcall.configs.model import ModelConfig, Sampling
from rowcall.models import network
from rowcall.models.chat import load_chat_format
from rowcall.models.client import EngineClient
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.episode import Episode, Stop
from rowcall.rollout.play import play
from rowcall.rollout.policies.connect import connect
from rowcall.rollout.store.jsonl import dump, parse_json
from rowcall.rollout.trials import every_trial, play_scripted
from rowcall.train.samples import sft_samples

TABLE = json.dumps({"key": ["Town"], "columns": ["Colour"]})


def answer(**message):
    return web.json_response(
        {"choices": [{"message": message, "finish_reason": "stop"}], "usage": {"total_tokens": 50}}
    )


def calling(name, arguments, on_call=None, **message):
    call = {"id": "x", "function": {"name": name, "arguments": arguments}, **(on_call or {})}
    return answer(**{"content": None, "tool_calls": [call], **message})


def refusal(message, status=400):
    return lambda _: web.json_response({"error": {"message": message}}, status=status)


@pytest.fixture
def play_against(towns, monkeypatch):
    monkeypatch.setenv("TEACHER_KEY", "sk-secret")

    async def run(responses, base="/v1", route="/v1", **settings):
        requests = []

        async def chat(request):
            assert request.headers["Authorization"] == "Bearer sk-secret"
            requests.append(await request.json())
            reply = responses[min(len(requests), len(responses)) - 1]
            return reply(requests[-1]) if callable(reply) else reply

        async with local_server(f"{route}/chat/completions", chat) as url, AsyncExitStack() as stack:
            model = ModelConfig(name="big", url=url + base, api="chat", api_key_env="TEACHER_KEY", **settings)
            policy = await connect(model, Sampling(), stack)
            return await play(towns.split("train")[0], 0, Policies(policy, policy), environment_of(towns), 0), requests

    return lambda *responses, **settings: asyncio.run(run(responses, **settings))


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


THOUGHT = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Now."}]


@pytest.mark.parametrize(
    ("in_message", "on_call"),
    [
        ({}, {}),
        ({"reasoning_content": "Hm."}, {}),
        ({"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "AA=="}]}, {}),
        ({}, {"extra_content": {"google": {"thought_signature": "AA=="}}}),
        ({"content": THOUGHT}, {}),
        ({"content": "<think>Hm.</think>Now."}, {}),
    ],
)
def test_reasoning_goes_back_as_it_came_and_survives_storage(play_against, in_message, on_call):
    episode, requests = play_against(calling("create_table", TABLE, on_call, **in_message), answer(content="Done."))
    call = {"id": "x", "type": "function", "function": {"name": "create_table", "arguments": TABLE}, **on_call}
    assert requests[1]["messages"][2] == {"role": "assistant", "content": "", "tool_calls": [call], **in_message}
    reply = parse_json(dump(episode).decode(), Episode, "").agents[0].turns[0].reply
    assert reply == episode.agents[0].turns[0].reply and reply.thinking == ("Hm." if in_message else "")


@pytest.mark.parametrize(
    ("content", "read"),
    [(THOUGHT, "Now."), ("Done \ud83d", "Done ?"), ("Your key is sk-secret", "Your key is ***")],
    ids=["parts", "half an emoji", "the key"],
)
def test_any_content_is_read_as_text_that_can_be_stored(play_against, content, read):
    episode, _ = play_against(answer(content=content))
    assert json.loads(dump(episode))["answer"] == read


@pytest.mark.parametrize(
    "message",
    [
        "context_length_exceeded",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
        "Your text exceeds the maximum allowed length",
        "'max_completion_tokens' is too large: the maximum context length is 8",
        "Range of input length should be [1, 8]",
    ],
)
def test_an_endpoints_context_overflow_is_a_stop_reason(play_against, message):
    episode, requests = play_against(refusal(message))
    assert (episode.agents[0].stop, len(requests)) == (Stop.CONTEXT, 1)


@pytest.mark.parametrize(
    "reply",
    [
        refusal("Blocked by our content policy: 'a seed catalogue'"),
        refusal("Your input was flagged", 403),
        refusal("Unheard of."),
        lambda _: web.json_response({"choices": [{"message": {"content": ""}, "finish_reason": "content_filter"}]}),
        lambda _: web.json_response({"error": {"code": 400, "message": "No."}}),
    ],
)
def test_a_refused_conversation_is_left_unscored_and_stops_nothing(play_against, reply):
    episode, _ = play_against(reply)
    assert episode.score is None and "answered" in episode.outage


@pytest.mark.parametrize("reply", [refusal("API key not valid."), refusal("insufficient_quota", 429), refusal("", 404)])
def test_a_refusal_that_every_task_would_meet_stops_the_run(play_against, reply):
    with pytest.raises(InputError, match="answered 4"):
        play_against(reply)


@pytest.mark.parametrize(
    "failed",
    [{"choices": [{"message": {"content": ""}, "finish_reason": "error"}]}, {"error": {"code": 502}}, {"choices": []}],
)
def test_a_failure_under_status_200_is_tried_again(play_against, failed):
    episode, _ = play_against(web.json_response(failed), answer(content="Done."))
    assert episode.answer == "Done."


@pytest.mark.parametrize("names_it", [True, False])
def test_only_refused_parameters_are_dropped_and_only_once(play_against, capsys, names_it):
    refused = {"top_k", "seed", "chat_template_kwargs"} | (
        {"temperature", "max_completion_tokens"} if names_it else set()
    )

    def fussy(body):
        if unknown := sorted(refused & body.keys()):
            return refusal(f"Unknown name '{unknown[0]}'" if names_it else "Bad request")(body)
        return calling("create_table", TABLE) if len(body["messages"]) == 2 else answer(content="Done.")

    episode, (first, *_, taken, last) = play_against(fussy, thinking=True)
    assert (first["top_k"], first["chat_template_kwargs"]) == (20, {"enable_thinking": True})
    assert first.keys() - taken.keys() == refused and taken.keys() == last.keys() and episode.answer == "Done."
    assert last["max_tokens" if names_it else "max_completion_tokens"] == 2048
    assert capsys.readouterr().err.count("big refuses") == 1


@pytest.mark.parametrize(("base", "route"), [("", "/v1"), ("/v1/", "/v1"), ("/v1beta/openai/", "/v1beta/openai")])
def test_a_url_with_a_path_is_the_base_as_written(play_against, base, route):
    assert play_against(answer(content="Done."), base=base, route=route)[0].answer == "Done."


def test_a_retry_waits_as_long_as_it_was_asked_to(play_against, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    episode, _ = play_against(web.Response(status=429, headers={"Retry-After": "75"}), answer(content="Done."))
    assert max(waits) == 75 and episode.answer == "Done."

    async def down():
        raise TransientError("down")

    waits.clear()
    with pytest.raises(OutageError, match="it is not answering: down"):
        asyncio.run(network.retried(down, 60, "it"))
    assert waits[:3] == [0.1, 0.2, 0.4] and max(waits) == 5 and sum(waits) <= 60.001


def test_a_provider_is_reached_through_the_proxy_and_this_machine_directly(monkeypatch):
    async def chat(request):
        return answer(content=request.host)

    async def run():
        async with local_server("/v1/chat/completions", chat) as proxy:
            for name, value in {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "near.test"}.items():
                monkeypatch.setenv(name, value)
            urls = ("https://llm.test", "https://near.test", "http://127.0.0.1:1")
            assert list(map(network.proxy_for, urls)) == [proxy, None, None]
            async with EngineClient.for_model(ModelConfig(name="m", api="chat", url="http://llm.test")) as client:
                return await client.chat({"model": "m", "messages": []})

    assert asyncio.run(run())["choices"][0]["message"]["content"] == "llm.test"


@pytest.mark.parametrize("secret", ["--api-key,sk-1,sk-2", "--api_key=sk-1", "--hf-token,sk-1"])
def test_a_secret_among_the_servers_flags_is_never_kept(secret, capsys):
    model = ModelConfig(name="m", serve={"flags": f"--tokenizer,t,{secret},--enforce-eager"})
    assert model.serve.flags == ("--tokenizer", "t", "--enforce-eager")
    assert "left out" in (said := capsys.readouterr().err) and "sk-" not in said


def test_declined_episodes_in_a_row_do_not_end_an_evaluation(towns):
    class Filtered:
        async def act(self, agent, seed, tool=""):
            raise DeclinedError("filtered")

    config = build_config({"data": towns.folder, "out": ".", "model": {"name": "m"}}, [], "test")
    trials = every_trial(towns.split("test", 1), 9)
    episodes = play_scripted(lambda _: Policies(Filtered(), Filtered()), trials, towns, config, "")
    assert [episode.outage for episode in episodes] == ["filtered"] * 9


def test_a_bad_key_stops_the_run_and_is_not_repeated(play_against):
    with pytest.raises(InputError, match=r"401 Wrong key \*\*\*$"):
        play_against(web.Response(status=401, text="Wrong key sk-secret"))
