"""A run folder works wherever it lies, and never with another run's weights."""

import json
import shutil

import pytest
from helpers import write_checkpoint

import rowcall
from rowcall.configs.errors import InputError
from rowcall.models.checkpoint import read_manifest
from rowcall.rollout.evaluation.candidates import resolve_candidates, stages_of


@pytest.fixture(params=["today", "0.1.0"])
def train(request, configure):
    """Leaves what SFT and then GRPO of the sub-agents do, with the run's SFT adapter or another as the planner."""

    def run(out, seed=0, partner=None):
        config = configure(f"out={out}", "roles=subagent")
        start = write_checkpoint(out / "sft" / "adapter", config, seed=seed)
        config = config.with_adapter(partner or start).with_frozen_partner().with_adapter(start)
        file = write_checkpoint(out / "grpo" / "adapter", config, stage="grpo", seed=seed + 1) / "rowcall.json"
        if request.param == "0.1.0":
            manifest = json.loads(file.read_text())
            file.write_text(
                json.dumps({key: manifest[key] for key in ("version", "stage", "step", "played", "config")})
            )
        return out

    return run


def partner_of(run):
    return resolve_candidates([str(run)], None, ["out=."])[str(run)].partner.adapter


def test_a_renamed_run_keeps_its_own_partner_when_another_takes_its_name(train, configure, tmp_path):
    moved = train(tmp_path / "run").rename(tmp_path / "moved")
    train(tmp_path / "run", seed=5)
    config = read_manifest(moved / "grpo" / "adapter").config
    assert partner_of(moved) == config.model.adapter == moved / "sft" / "adapter" and config.out == moved
    assert stages_of(configure(f"out={moved}", "roles=subagent"))["base"].partner.adapter == moved / "sft" / "adapter"


def test_a_checkpoint_that_left_its_run_refuses_the_adapter_that_replaced_its_partner(train, tmp_path):
    alone = shutil.copytree(train(tmp_path / "run") / "grpo" / "adapter", tmp_path / "alone")
    assert partner_of(alone) == tmp_path / "run" / "sft" / "adapter"
    train(tmp_path / "run", seed=5)
    with pytest.raises(InputError, match=r"is no longer the partner\.adapter"):
        partner_of(alone)
    assert rowcall.export(alone, tmp_path / "export").is_dir()  # which needs no partner


def test_the_runs_of_a_pipeline_find_each_other_after_a_move(train, tmp_path):
    first = train(tmp_path / "old" / "first")
    train(tmp_path / "old" / "second", seed=2, partner=first / "grpo" / "adapter")
    new = (tmp_path / "old").rename(tmp_path / "new")
    train(first, seed=5)
    assert partner_of(new / "second") == new / "first" / "grpo" / "adapter"


def test_a_moved_runs_evaluation_resumes_and_is_quoted_in_its_export(configure, tmp_path):
    config = configure("eval.tasks=1", "agents.planner_turns=1")
    write_checkpoint(config.out / "sft" / "adapter", config)
    report = rowcall.evaluate(config)
    moved = config.out.rename(tmp_path / "moved")
    assert rowcall.evaluate(config, overrides={"out": moved}, resume=True) == report  # down to the seconds taken
    assert "| Item-F1 |" in (rowcall.export(moved, tmp_path / "export") / "README.md").read_text()


@pytest.mark.parametrize(
    ("recorded", "address"),
    [
        ("judge.name=j judge.api_key_env=MY_KEY", "judge.url"),
        ("roles=subagent partner.name=p partner.api=chat partner.api_key_env=MY_KEY", "partner.url"),
        ("search.engine=retriever search.api_key_env=MY_KEY", "search.url"),
        ("search.engine=serper", "search.url"),
        ("search.engine=serper search.pages=jina", "search.jina_url"),
    ],
)
def test_no_key_goes_to_another_machine_on_a_checkpoints_word(configure, tmp_path, recorded, address):
    def candidate(url, *overrides):
        config = configure(*recorded.split(), f"{address}={url}")
        checkpoint = str(write_checkpoint(tmp_path / url.split("/")[2] / "sft" / "adapter", config))
        section, name = address.split(".")
        return getattr(
            getattr(resolve_candidates([checkpoint], None, ["out=.", *overrides])[checkpoint], section), name
        )

    theirs, local = "https://strangers.example/v1", "http://127.0.0.1:8000/v1"
    with pytest.raises(InputError, match=f"pass {address}={theirs}"):
        candidate(theirs)
    assert candidate(theirs, f"{address}={theirs}") == theirs
    assert candidate(local) == local
