"""A whole pipeline with two engines and two ranks, run as a user runs it."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict

import pytest
import torch
import yaml
from aiohttp import web
from helpers import UNTRUNCATED, local_server, metrics, rowcall, step_episodes

from rowcall.configs.load import load_config
from rowcall.configs.pipeline import load_runs
from rowcall.models.calls import parse_reply
from rowcall.models.chat import load_chat_format
from rowcall.models.client import EngineClient
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.tokens import TokenPolicy
from rowcall.scripts.launch.doctor import examine
from rowcall.train.plan.estimate import estimate, hours_left

SECRET = "sk-not-for-disk"


@pytest.fixture(scope="module")
def pipeline(tiny_settings, qwen, engine, tmp_path_factory):
    ranks = 1 if torch.cuda.device_count() == 1 else 2
    own = {"name": qwen, "context": 1500, "max_tokens": 96}
    runs = {
        "subagent": {
            "roles": "subagent",
            "stages": ["sft"],
            "teacher": own | {"url": engine, "api_key_env": "TEACHER_KEY"},
            "sft": {
                "ranks": ranks,
                "sharding": "zero3",
                "learning_rate": 1e-4,
                "min_item_f1": 0.01,
                "teacher_trials": 2,
            },
        },
        "grpo": {
            "roles": "subagent",
            "stages": ["grpo", "eval", "export"],
            "model": {"adapter": "subagent", "serve": {"replicas": 2}},
            "grpo": {"ranks": ranks, "sharding": "fsdp2", "learning_rate": 1e-4},
        },
    }
    path = tmp_path_factory.mktemp("pipeline") / "pipeline.yaml"
    settings = {"model": own, "sampling": {"temperature": 0}, "out": str(path.parent / "out"), "runs": runs}
    path.write_text(yaml.safe_dump(tiny_settings | settings, sort_keys=False))
    return path


@pytest.fixture(scope="module")
def launched(pipeline):
    result = rowcall("launch", pipeline, "--json", env=os.environ | {"TEACHER_KEY": SECRET})
    assert result.returncode == 0, result.stderr
    return pipeline.parent / "out" / "grpo", json.loads(result.stdout)["runs"][-1]


def test_a_pipeline_trains_on_from_an_earlier_run_and_evaluates_on_the_test_split(launched, towns):
    out, outcome = launched
    start = json.loads((out / "grpo" / "adapter" / "rowcall.json").read_text())["config"]["model"]["adapter"]
    assert start == str(out.parent / "subagent" / "sft" / "adapter")
    report = outcome["report"]
    assert [(gain["before"], gain["after"]) for gain in report["gains"]] == [("base", "grpo")]
    played = [json.loads(line) for line in (out / "eval" / "grpo" / "episodes.jsonl").read_text().splitlines()]
    assert [episode["task_id"] for episode in played] == [task.id for task in towns.split("test")]
    assert report["models"]["grpo"]["item_f1"]["mean"] == pytest.approx(
        sum(e["score"]["item_f1"] for e in played) / len(played)
    )
    assert len(step_episodes(out / "grpo", 3)) == 6
    assert {"model-server-1.log", "grpo-rank-0.log", "eval.log"} < {log.name for log in (out / "logs" / "1").iterdir()}


def test_no_key_reaches_a_file(launched):
    files = [path for path in launched[0].parent.rglob("*") if path.is_file()]
    assert any(b"TEACHER_KEY" in path.read_bytes() for path in files)
    assert not any(SECRET.encode() in path.read_bytes() for path in files)


def test_a_finished_run_is_never_overwritten(launched, pipeline, monkeypatch):
    monkeypatch.setenv("TEACHER_KEY", SECRET)
    for arguments, code, message in [
        ([], 2, "holds an earlier run"),
        (["--resume", "seed=5"], 2, "made with seed=0"),
        (["--resume", "grpo.steps=9"], 2, "Move it away to train further"),
        (["--resume", "model.context=1400", "sft.ranks=4"], 0, ""),
    ]:
        result = rowcall("launch", pipeline, *arguments)
        assert (result.returncode, message in result.stderr) == (code, True), result.stderr
    assert [path.name for path in (launched[0] / "logs").iterdir()] == ["1"]


def test_doctor_and_launch_name_a_missing_key_before_anything_starts(pipeline, tmp_path):
    checks = json.loads(rowcall("doctor", pipeline, "--json").stdout)["checks"]
    assert [check["subject"] for check in checks if not check["ok"]] == ["subagent: teacher"]
    result = rowcall("launch", pipeline, f"out={tmp_path / 'out'}")
    assert (result.returncode, "TEACHER_KEY is not set" in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize(
    ("card", "count", "problem"),
    [
        ("81920, 580.65", 8, ""),
        ("81920, 535.1", 8, "driver 580"),
        ("40960, 580.65", 8, "has 43 GB"),
        ("81920, 580.65", 4, "4 can be"),
    ],
)
def test_doctor_reads_the_driver_and_the_cards(tmp_path, card, count, problem):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nyes 'NVIDIA A100, {card}' | head -n {count}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    result = rowcall("doctor", "qwen3-4b", "--json", env={"PATH": f"{tmp_path}:{os.defpath}", "HF_HUB_OFFLINE": "1"})
    [gpus] = [check for check in json.loads(result.stdout)["checks"] if check["subject"] == "GPUs"]
    assert gpus["ok"] == (not problem) and problem in gpus["detail"]


def test_doctor_names_missing_weights_a_full_disk_and_a_missing_compiler(towns, random_qwen, tmp_path, monkeypatch):
    def problems(*settings):
        config = load_config({"data": towns.folder, "out": tmp_path / "run", "model": {"name": model}}, settings)
        return {finding.subject: finding.detail for finding in examine([config]) if not finding.ok}

    model = str(shutil.copytree(random_qwen, tmp_path / "model"))
    assert problems() == {}
    assert "will be written to" in problems(f"grpo.steps={10**12}")["disk"]
    monkeypatch.setenv("CC", "no-such-cc")
    assert "no no-such-cc" in problems("hardware.gpus=2", "model.context=2000", "model.max_tokens=9")["compiler"]
    (tmp_path / "model" / "model.safetensors.index.json").write_text('{"weight_map": {"a": "model-2.safetensors"}}')
    assert problems() == {f"weights of {model}": f"{model} has no model-2.safetensors"}


def test_a_plan_takes_the_pace_that_the_run_has_kept(launched, pipeline):
    out, _ = launched
    runs = load_runs(str(pipeline), ["grpo.steps=9"])
    grpo = estimate(runs)[1][0]
    seconds = sum(step["perf/step_s"] for step in metrics(out / "grpo"))
    assert 3600 * (grpo.hours - grpo.fixed_hours) == pytest.approx(3 * seconds)
    assert 3600 * hours_left(grpo, runs[1]) == pytest.approx(2 * seconds)
    larger = estimate(load_runs(str(pipeline), ["grpo.group_size=5"]))[1][0]
    assert any(f"tokens a second, as measured in {out / 'grpo'}" in note for note in larger.assumptions)
    assert any("An episode of eval takes" in note for note in estimate(runs)[1][1].assumptions)


def test_an_export_scores_like_its_checkpoint(launched, towns, tmp_path):
    out, outcome = launched
    result = rowcall("eval", out, outcome["export"], "eval.split=train", "--data", towns.folder, "--json", cwd=tmp_path)
    report = json.loads(result.stdout)
    assert report["models"][str(out)]["item_f1"]["mean"] > 0
    assert report["gains"][0]["item_f1"]["mean"] == pytest.approx(0, abs=0.03)
    assert (tmp_path / "runs" / "eval" / "report.json").is_file()


def test_the_exports_own_example_makes_a_valid_call_without_rowcall_or_trl(launched, demonstrations, tmp_path):
    moved = shutil.copytree(launched[1]["export"], tmp_path / "elsewhere")
    agents = json.loads((moved / "agents.json").read_text())
    agents["roles"]["filler"]["example"] = demonstrations[0].agents[-1].prompt  # the tiny model knows only towns
    (moved / "agents.json").write_text(json.dumps(agents))
    example = re.search(r"```python\n(.*?)```", (moved / "README.md").read_text(), re.DOTALL)[1]
    without = "import sys; sys.modules.update(rowcall=None, trl=None)\n"
    [call] = parse_reply(subprocess.check_output([sys.executable, "-c", without + example], cwd=moved, text=True)).calls
    assert (call.name, list(json.loads(call.arguments))) == ("search", ["query"])
    assert "<tool_call>" in json.loads((moved / "tokenizer_config.json").read_text())["chat_template"]


def test_episodes_are_spread_over_replicas_and_each_stays_on_one(qwen, engine, towns, configure):
    tasks, chat, seen = towns.split("train")[:6], load_chat_format(qwen, False), defaultdict(list)

    async def run():
        async def forward(request):
            body = await request.json()
            [task] = [task for task in tasks if task.question in chat.tokenizer.decode(body["prompt"])]
            seen[task.id].append(request.host)
            return web.Response(body=await direct._send(engine, "POST", request.path, body))

        async with (
            EngineClient(engine) as direct,
            local_server("/v1/completions", forward) as first,
            local_server("/v1/completions", forward) as second,
            EngineClient(f"{first},{second}") as client,
        ):
            policy, environment = (
                TokenPolicy(client, qwen, chat, UNTRUNCATED, 1500, 96),
                Environment(RetrievalTools(towns.corpus, configure().agents)),
            )
            await asyncio.gather(*(play(task, 0, Policies(policy, policy), environment, 0) for task in tasks))

    asyncio.run(run())
    assert [len(set(hosts)) for hosts in seen.values()] == [1] * 6 and max(map(len, seen.values())) > 3
    assert sorted(sum(hosts[0] == host for hosts in seen.values()) for host in {h[0] for h in seen.values()}) == [3, 3]
