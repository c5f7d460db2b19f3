"""What earlier releases stored still opens, and a damaged run is never resumed as if it were whole."""

import asyncio
import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from helpers import metrics
from references import weights

from rowcall.configs.agents import SkillsConfig
from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.models.checkpoint import fingerprint, read_manifest
from rowcall.rollout.agents.skills.bank import load_banks
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Episode, Role
from rowcall.rollout.evaluation.candidates import resolve_candidates, stages_of
from rowcall.rollout.evaluation.evaluate import evaluate
from rowcall.rollout.exported import open_export
from rowcall.rollout.policies.exports import read_export
from rowcall.rollout.policies.trained import as_trained
from rowcall.rollout.store.jsonl import read_jsonl
from rowcall.train.folder import StageFolder, as_begun
from rowcall.train.gain.forks import Forks
from rowcall.train.rl.trainer import run_grpo
from rowcall.train.sft.trainer import run_sft


@pytest.fixture
def released(tmp_path, qwen):
    """0.1.0 wrote this in /tmp/release, with the `run.yaml` inside it and the tests' tiny model."""
    with tarfile.open(Path(__file__).with_name("release-0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    for path in (path for path in tmp_path.rglob("*") if path.suffix in (".json", ".yaml")):
        path.write_text(path.read_text().replace("/tmp/release/model", qwen).replace("/tmp/release", str(tmp_path)))
    record = tmp_path / "run" / "eval" / "grpo" / "run.json"  # the edit has changed its adapters' fingerprints
    stored = json.loads(record.read_text())
    stored["contents"] |= {path: fingerprint([Path(path)]) for path in stored["contents"] if path.endswith(".json")}
    record.write_text(json.dumps(stored))
    return tmp_path


def test_a_released_run_resumes_under_the_defaults_that_it_began_with(released, engine):
    config, folder = load_config(released / "run.yaml", ["grpo.steps=2", f"model.url={engine}"]), released / "run"
    assert (config.grpo.max_grad_norm, config.grpo.grounded, config.grpo.keep_best) == (1, True, True)
    with pytest.raises(InputError, match=r"made with grpo\.max_grad_norm=0\.0001"):
        run_grpo(load_config(released / "run.yaml", ["grpo.max_grad_norm=1"]), resume=True)
    own_file = load_config(folder / "grpo" / "config.yaml", ["grpo.steps=2", f"model.url={engine}"])
    assert as_begun(own_file).grpo == as_begun(config).grpo
    manifest = read_manifest(run_grpo(config, resume=True))
    own = manifest.config.grpo
    assert (manifest.step, own.max_grad_norm, own.grounded, own.keep_best, own.average) == (
        2,
        1e-4,
        False,
        False,
        "tokens",
    )
    assert torch.load(folder / "grpo" / "checkpoint-2" / "optimizer.pt")["state"][0]["step"] == 2

    finished = weights(folder / "sft" / "adapter")
    shutil.rmtree(folder / "sft" / "checkpoint-3")
    assert torch.allclose(weights(run_sft(config, resume=True)), finished, atol=1e-4)


def test_released_data_records_skills_evaluations_and_exports_open(released, engine):
    config, run = load_config(released / "run.yaml", ["eval.tasks=3", f"model.url={engine}"]), released / "run"
    assert len(list(read_jsonl(run / "grpo" / "episodes" / "step-000001.jsonl", Episode))) == 6
    assert all(record.continuations for record in read_jsonl(run / "grpo" / "forks" / "step-000001.jsonl", Forks))
    assert "one-list" in load_banks(SkillsConfig(bank=released / "skills")).for_role(Role.PLANNER).router()

    before, trained = (run / "eval" / "grpo" / "episodes.jsonl").read_text(), stages_of(config)["grpo"]
    assert evaluate(trained, {"grpo": trained}, run / "eval").models["grpo"].episodes == 3
    after = list(read_jsonl(run / "eval" / "grpo" / "episodes.jsonl", Episode))
    assert [episode.seconds for episode in after[:2]] == [json.loads(line)["seconds"] for line in before.splitlines()]

    async def fill(task):
        async with open_export(released / "export", released / "data", url=engine) as agents:
            jobs = (
                agents.fill_row(task.question, {task.key[0]: row[0]}, task.gold.columns[1:]) for row in task.gold.rows
            )
            return await asyncio.gather(*jobs)

    assert any(
        cell.source for row in asyncio.run(fill(Dataset(config.data).split("train")[0])) for cell in row.values()
    )


@pytest.mark.parametrize("system", ["table-as-search", "web2bigtable"])
def test_released_checkpoints_exports_and_runs_keep_the_tools_that_they_were_trained_with(released, system):
    for path in (path for path in released.rglob("*") if path.suffix in (".json", ".yaml")):
        path.write_text(re.sub(r'(system"?: "?)lean', rf"\1{system}", path.read_text()))
    own, adapter = released / "run.yaml", released / "run" / "sft" / "adapter"
    config = load_config(own)
    assert (config.agents.system, config.agents.batch_size) == (system, 10)
    ways = [
        *resolve_candidates([str(adapter), str(released / "export")], own, ()).values(),
        *resolve_candidates([str(adapter)], None, ["out=."]).values(),
        *stages_of(own).values(),
        load_config(released / "run" / "grpo" / "config.yaml"),
        as_trained(config.with_adapter(adapter)),
        *(StageFolder(stage, config).config for stage in ("sft", "grpo")),
        StageFolder("grpo", load_config(own, [f"out={released / 'new'}", f"model.adapter={adapter}"])).config,
    ]
    assert {
        agents.batch_size for agents in (*(way.agents for way in ways), read_export(released / "export").limits)
    } == {1}
    assert StageFolder("sft", config).config.agents.budget("searches", rows=500, columns=5) == 256
    [asked] = resolve_candidates([str(adapter)], None, ["out=.", "agents.rows_per_filler=5"]).values()
    assert as_trained(asked).agents.batch_size == 5


@pytest.fixture
def interrupted(configure, towns, tmp_path):
    """An SFT stage with checkpoints after steps 2 and 4 of 6, and the weights that it would end with."""
    config = configure(f"data={shutil.copytree(towns.folder, tmp_path / 'data')}", "sft.keep_checkpoints=3")
    unbroken = weights(run_sft(config))
    for name in ("adapter", "checkpoint-6"):
        shutil.rmtree(config.out / "sft" / name)
    return config, unbroken


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def test_resuming_falls_back_to_the_last_whole_checkpoint_or_names_the_damaged_file(interrupted, capsys):
    (config, unbroken), folder = interrupted, interrupted[0].out / "sft"
    damages = [("optimizer.pt", Path.unlink), ("optimizer.pt", cut_short), ("adapter_model.safetensors", cut_short)]
    for name, damage in damages:
        shutil.rmtree(folder / "checkpoint-6", ignore_errors=True)
        damage(folder / "checkpoint-4" / name)
        assert torch.allclose(weights(run_sft(config, resume=True)), unbroken, atol=1e-4)
        assert f"checkpoint-4/{name} is missing or damaged" in capsys.readouterr().err
    assert [step["step"] for step in metrics(folder)] == [1, 2, 3, 4, 5, 6]
    assert len(list(folder.glob("damaged-checkpoint-4-*"))) == 3
    for path in folder.glob("checkpoint-*/trainer_state.json"):
        path.write_text("")
    with pytest.raises(InputError, match=r"checkpoint-6/trainer_state\.json is missing or damaged"):
        run_sft(config, resume=True)


def test_training_does_not_resume_on_other_episodes_tasks_or_search(interrupted):
    config, _ = interrupted
    for path in (config.out / "sft" / "episodes.jsonl", config.data / "tasks.jsonl", config.data / "corpus.jsonl"):
        whole = path.read_text()
        path.write_text("".join(whole.splitlines(keepends=True)[:-1]))
        with pytest.raises(InputError, match=f"{path.name}.* has changed"):
            run_sft(config, resume=True)
        path.write_text(whole)
    moved = config.model_copy(update={"search": config.search.model_copy(update={"url": "http://127.0.0.1:1"})})
    with pytest.raises(InputError, match=r"search\.url"):
        run_sft(moved, resume=True)
