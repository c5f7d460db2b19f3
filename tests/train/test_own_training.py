"""Training on a researcher's own conversations, mix of data, layers and code."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import metrics, step_episodes
from safetensors.torch import load_file

from rowcall.configs.errors import InputError, StoppedError
from rowcall.models.chat import load_chat_format
from rowcall.models.checkpoint import read_manifest
from rowcall.rollout.agents.roles import spec_of
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.policies.endpoint import chat_messages
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.store.jsonl import read_jsonl, write_jsonl
from rowcall.train.rl.trainer import run_grpo
from rowcall.train.samples import sft_samples
from rowcall.train.sft.conversations import read_conversations
from rowcall.train.sft.trainer import run_sft

OWN = Path(__file__).with_name("user_code.py")
USER, ASSISTANT = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}


def test_openai_messages_give_the_tokens_of_the_same_episode(demonstrations, random_qwen, configure, tmp_path):
    chat, episode, path = load_chat_format(random_qwen, False), demonstrations[0], tmp_path / "chats.jsonl"
    write_jsonl(path, ({"messages": chat_messages(own), "tools": spec_of(own).schemas} for own in episode.agents))
    for read, played in zip(read_conversations(path, chat), sft_samples(episode, "both", chat), strict=True):
        assert (read.ids.tolist(), read.trained.tolist()) == (played.ids.tolist(), played.trained.tolist())

    adapter = run_sft(configure(f"sft.conversations={path}", "lora.target_modules=q_proj,v_proj"))
    assert read_manifest(adapter).step == len(episode.agents)
    assert {name.split(".")[-3] for name in load_file(adapter / "adapter_model.safetensors")} == {"q_proj", "v_proj"}
    with pytest.raises(InputError, match=r"no qproj\. Did you mean q_proj"):
        run_sft(configure(f"sft.conversations={path}", "lora.target_modules=qproj", f"out={tmp_path / 'other'}"))


def test_only_replies_with_weight_are_trained_on(random_qwen, tmp_path):
    chat, parts = load_chat_format(random_qwen, False), [{"type": "text", "text": "Bye"}]
    messages = [USER, ASSISTANT | {"weight": 0}, USER, ASSISTANT | {"content": parts}]
    write_jsonl(tmp_path / "chats.jsonl", [{"messages": messages}])
    [sample] = read_conversations(tmp_path / "chats.jsonl", chat)
    assert chat.tokenizer.decode(sample.ids[sample.trained]) == "Bye<|im_end|>"
    assert chat.tokenizer.decode(sample.ids).count("<|im_start|>user\nHello<|im_end|>") == 2


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([USER], "no assistant's message"),
        ([ASSISTANT, USER], "take turns"),
        ([{"role": "user"}, ASSISTANT], "no content"),
        ([USER, ASSISTANT | {"tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}], "not valid JSON"),
        ([USER | {"role": "human"}], "role"),
    ],
)
def test_a_bad_conversation_is_refused_with_its_line(random_qwen, tmp_path, messages, cause):
    write_jsonl(tmp_path / "chats.jsonl", [{"messages": [USER, ASSISTANT]}, {"messages": messages}])
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        list(read_conversations(tmp_path / "chats.jsonl", load_chat_format(random_qwen, False)))


def test_each_data_set_of_a_mix_is_trained_on_with_its_own_pages_and_can_be_validated_on(configure, towns, tmp_path):
    tasks = [replace(task, id=f"other {task.id}") for task in towns.tasks.values()]
    pages = (replace(page, url=f"other/{page.title}") for page in read_jsonl(towns.folder / "corpus.jsonl", Page))
    other = Dataset.write(tmp_path / "other", tasks, pages).folder
    settings = [
        f"mix={other}=2",
        f"validation.data={towns.folder},{other}",
        "validation.tasks=1",
        "grpo.keep_best=true",
    ]
    config = configure(*settings, "grpo.steps=1", "grpo.groups_per_step=8", "grpo.group_size=2")
    run_sft(config)
    taught = [episode.task_id.startswith("other") for episode in read_jsonl(config.out / "sft/episodes.jsonl", Episode)]
    assert taught == [False] * 2 + [True] * 4

    run_grpo(config)
    read = {
        (episode.task_id.startswith("other"), page.startswith("other"))
        for episode in step_episodes(config.out / "grpo", 1)
        for turn in episode.turns()
        for result in turn.results
        for page in result.pages
    }
    assert read == {(False, False), (True, True)}
    [step] = metrics(config.out / "grpo")
    each = [step[f"validation/{name}/item_f1"] for name in (f"1-{towns.folder.name}", "2-other")]
    assert step["validation/item_f1"] == pytest.approx(sum(each) / 2)


def test_a_mistake_in_a_reward_stops_the_run_with_its_traceback(configure, capfd):
    with pytest.raises(StoppedError, match="the reward broken failed"):
        run_grpo(configure(f"rewards=item_f1,{OWN}:broken=0.1"))
    assert "return 1 / 0" in capfd.readouterr().err
    with pytest.raises(InputError, match=r"has no reinforc\. Did you mean reinforce"):
        run_grpo(configure(f"grpo.loss={OWN}:reinforc"))


def test_the_example_reward_gets_its_own_curve(recipe, tmp_path, monkeypatch, capsys):
    settings = [f"out={tmp_path}", "grpo.steps=1", "grpo.token_price=0", "grpo.grounded=false", "grpo.temperature=1.6"]
    monkeypatch.setattr(sys, "argv", ["custom_reward.py", str(recipe), *settings])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "custom_reward.py"), run_name="__main__")
    _, item_f1, repeats, reward = map(float, capsys.readouterr().out.splitlines()[-1].split())
    assert reward == pytest.approx(item_f1 - 0.02 * repeats)
