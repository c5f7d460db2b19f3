import os

import pytest
from helpers import rowcall

from rowcall.configs.errors import InputError
from rowcall.configs.load import RECIPES, dump_config, load_config

PLACES = ["data=d", "out=o"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_loads_and_survives_being_saved(recipe, tmp_path):
    config = load_config(recipe, PLACES)
    (tmp_path / "saved.yaml").write_text(dump_config(config))
    assert load_config(tmp_path / "saved.yaml") == config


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
