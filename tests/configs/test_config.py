import os
from pathlib import Path

import pytest
from helpers import rowcall

from rowcall.configs.errors import InputError
from rowcall.configs.load import RECIPES, dump_config, load_config
from rowcall.configs.pipeline import load_runs
from rowcall.configs.reference import reference

PLACES = ["data=d", "out=o"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_loads_and_survives_being_saved(recipe, tmp_path):
    for config in load_runs(recipe, PLACES):
        (tmp_path / "saved.yaml").write_text(dump_config(config))
        assert load_config(tmp_path / "saved.yaml") == config


def test_a_pipeline_hands_adapters_on_and_takes_overrides_for_all_runs_or_one():
    changes = ["grpo.steps=7", "runs.planner.grpo.ranks=2"]
    subagent, planner, last = runs = load_runs("pipeline", [*PLACES, *changes])
    assert planner.partner.adapter == last.model.adapter == subagent.out / "sft" / "adapter"
    assert last.partner.adapter == planner.out / "grpo" / "adapter"
    assert [(run.grpo.steps, run.data.name, run.out.parent.name) for run in runs] == [(7, "d", "o")] * 3
    assert (planner.grpo.ranks, last.grpo.ranks) == (2, 3)
    with pytest.raises(InputError, match="has not run by then"):
        load_runs("pipeline", ["runs.subagent.model.adapter=planner"])


def test_a_file_extends_its_neighbour_key_by_key_but_not_itself(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: demo\ngrpo: {steps: 9}\n")
    (tmp_path / "b.yaml").write_text("extends: a.yaml\ngrpo: {group_size: 5}\n")
    grpo = load_config(tmp_path / "b.yaml", PLACES).grpo
    assert (grpo.steps, grpo.group_size, grpo.dispatch_groups) == (9, 5, 8)
    (tmp_path / "a.yaml").write_text("extends: b.yaml\n")
    with pytest.raises(InputError, match="extends itself"):
        load_config(tmp_path / "b.yaml", PLACES)


@pytest.mark.parametrize(
    "setting", ["url=https://me:sk-9@llm.test", "url=http://llm.test?key=sk-9", "api_key_env=sk-9"]
)
def test_a_key_cannot_be_put_in_a_setting(setting):
    with pytest.raises(InputError) as error:
        load_config("demo", [*PLACES, f"model.{setting}"])
    assert "sk-9" not in str(error.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("grpo.learning_rte=1", "unknown key grpo.learning_rte. Did you mean grpo.learning_rate?"),
        ("grpo.lr=1", "Did you mean grpo.learning_rate?"),
        ("gpro.steps=1", "Did you mean grpo?"),
        ("group_size=4", "Did you mean grpo.group_size?"),
        ("teacher.nme=x", "Did you mean teacher.name?"),
        ("grpo.steps=0", "grpo.steps: Input should be greater than 0"),
        ("grpo.learning_rate=inf", "grpo.learning_rate: Input should be a finite number"),
        ("model.max_tokens=5000", "leaves no room for a prompt"),
        ("model.url=localhost:8000", "must start with http"),
        ("partner.name=other", "set roles to planner or subagent"),
        ("grpo.steps", "key.path=value"),
    ],
)
def test_a_wrong_setting_is_named(override, message):
    with pytest.raises(InputError) as error:
        load_config("demo", [*PLACES, override])
    assert message in str(error.value)


def test_overrides_are_read_by_the_type_of_their_key():
    config = load_config("demo", ["data=no", "out=007", "sft.learning_rate=1e-4", "grpo.minutes=null"])
    assert (config.data.name, config.out.name, config.sft.learning_rate, config.grpo.minutes) == (
        "no",
        "007",
        1e-4,
        None,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_loads(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes("model:\r\n  name: modèle\r\nsft: {learning_rate: 1e-4}\r\n".encode(encoding))
    config = load_config(tmp_path / "c.yaml", PLACES)
    assert (config.model.name, config.sft.learning_rate) == ("modèle", 1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 1\nseed: 2\n", "line 2: seed is set twice"), ("model:\n\tname: x\n", "line 2"), ("", "a mapping")],
)
def test_a_broken_file_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "c.yaml", PLACES)


def test_a_wrong_key_exits_2_before_torch_is_imported():
    result = rowcall("grpo", "demo", *PLACES, "grpo.stpes=3", env={"PYTHONPROFILEIMPORTTIME": "1", **os.environ})
    assert result.returncode == 2
    assert "rowcall: demo: unknown key grpo.stpes. Did you mean grpo.steps?" in result.stderr
    assert "pydantic" in result.stderr and "torch" not in result.stderr


def test_the_config_reference_is_current_and_explains_every_key():
    assert (Path(__file__).parents[2] / "docs" / "config.md").read_text(encoding="utf-8") == reference()
    assert "|  |" not in reference()
