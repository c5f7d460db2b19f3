"""The commands, run as a user runs them."""

import json
import re
import shutil
import subprocess
import sys
import time

import psutil
import pytest
import yaml
from helpers import rowcall

from rowcall.models.calls import parse_reply
from rowcall.rollout.agents.tools import KITS, Search
from rowcall.rollout.episode import Role


@pytest.fixture(scope="module")
def recipe(tiny_settings, tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.yaml"
    path.write_text(yaml.safe_dump(tiny_settings))
    return path


@pytest.fixture(scope="module")
def launched(recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("launched")
    gentle = ["sft.learning_rate=1e-4", "grpo.learning_rate=1e-4", "sampling.temperature=0"]
    result = rowcall("launch", recipe, f"out={out}", "model.url=null", *gentle, "--json")
    assert result.returncode == 0, result.stderr
    return out, json.loads(result.stdout)


def test_launch_evaluates_every_stage_on_the_test_split(launched, towns):
    out, outcome = launched
    report = outcome["report"]
    assert list(report["models"]) == ["base", "sft", "grpo"]
    assert [(gain["before"], gain["after"]) for gain in report["gains"]] == [
        ("base", "sft"),
        ("base", "grpo"),
        ("sft", "grpo"),
    ]
    played = [json.loads(line) for line in (out / "eval" / "grpo" / "episodes.jsonl").read_text().splitlines()]
    assert [episode["task_id"] for episode in played] == [task.id for task in towns.split("test")]
    assert report["models"]["grpo"]["item_f1"]["mean"] == pytest.approx(
        sum(e["score"]["item_f1"] for e in played) / len(played)
    )


def test_a_finished_run_is_never_overwritten(launched, recipe):
    result = rowcall("launch", recipe, f"out={launched[0]}")
    assert (result.returncode, "holds an earlier run" in result.stderr) == (2, True)


def test_an_export_scores_like_its_checkpoint(launched, towns, tmp_path):
    out, outcome = launched
    result = rowcall("eval", out, outcome["export"], "eval.split=train", "--data", towns.folder, "--json", cwd=tmp_path)
    report = json.loads(result.stdout)
    assert report["models"][str(out)]["item_f1"]["mean"] > 0
    assert report["gains"][0]["item_f1"]["mean"] == pytest.approx(0, abs=0.02)
    assert (tmp_path / "runs" / "eval" / "report.json").is_file()


def test_the_exports_own_example_makes_a_valid_call_without_rowcall_or_trl(launched, demonstrations, tmp_path):
    assert rowcall("export", launched[0], "--out", tmp_path / "export").returncode == 0
    moved = shutil.move(tmp_path / "export", tmp_path / "elsewhere")
    agents = json.loads((moved / "agents.json").read_text())
    agents["roles"]["filler"]["example"] = demonstrations[0].agents[-1].prompt  # the tiny model knows only towns
    (moved / "agents.json").write_text(json.dumps(agents))
    example = re.search(r"```python\n(.*?)```", (moved / "README.md").read_text(), re.DOTALL)[1]
    without = "import sys; sys.modules.update(rowcall=None, trl=None)\n"
    result = subprocess.run(
        [sys.executable, "-c", without + example], cwd=moved, capture_output=True, text=True, check=True
    )
    assert isinstance(KITS[Role.FILLER].parse(parse_reply(result.stdout).calls[0]), Search)
    assert "<tool_call>" in json.loads((moved / "tokenizer_config.json").read_text())["chat_template"]


def test_bad_input_exits_2_with_one_line(recipe, towns, tmp_path):
    for arguments, message in [
        (["rollout", recipe, "out=o", "data=nowhere"], "is not a data set"),
        (["rollout", recipe, "out=o", f"model.name={tmp_path}", "model.url=null"], "cannot load the model"),
        (["rollout", recipe, "out=o", "model.name=other"], "does not serve other"),
        (["rollout", recipe, "out=o", f"model.adapter={tmp_path}"], "is not a LoRA adapter"),
        (["rollout", "factbok"], "Did you mean factbook?"),
        (["eval", tmp_path, "--data", towns.folder], "holds no model"),
        (["export", tmp_path, "--out", "e"], "is not a checkpoint"),
        (["data", "import", "factbook", tmp_path, "--out", "d"], "has no country profiles"),
    ]:
        result = rowcall(*arguments, cwd=tmp_path)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        assert message in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr


def test_a_killed_trainer_leaves_no_process_behind(recipe, tmp_path):
    command = [sys.executable, "-m", "rowcall", "grpo", recipe, f"out={tmp_path}", "model.url=null", "grpo.steps=9999"]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as trainer:
        while trainer.poll() is None and not (tmp_path / "grpo" / "metrics.jsonl").exists():
            time.sleep(0.1)
        children = trainer.children(recursive=True)
        trainer.kill()
    assert len(children) >= 2
    _, alive = psutil.wait_procs(children, timeout=30)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
