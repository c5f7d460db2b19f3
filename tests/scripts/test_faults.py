"""Kills, signals, full disks and divergence. `pytest tests/scripts/test_faults.py --kills 20` is the long form."""

import json
import math
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from random import Random

import psutil
import pytest
import torch
from helpers import metrics, rowcall, step_episodes
from references import reference_model, token_logprobs, weights

from rowcall.configs.errors import InputError, StoppedError
from rowcall.configs.training import GrpoConfig
from rowcall.models.checkpoint import read_manifest, step_checkpoints
from rowcall.models.durable import is_disk_full
from rowcall.rollout.store import run_folder
from rowcall.train.divergence import GAP, divergence
from rowcall.train.folder import StageFolder
from rowcall.train.rl.rollouts import Rollouts
from rowcall.train.rl.schedule import task_at
from rowcall.train.rl.trainer import GrpoTrainer, run_grpo
from rowcall.train.samples import Step, to_sample
from rowcall.train.sft.trainer import PackedSftTrainer, run_sft

RANKS = 1 if torch.cuda.device_count() == 1 else 2
VICTIMS = ("engine", "last rank", "launcher", "first rank", "rollouts")
STEPS_PER_KILL = 4
OWN = Path(__file__).parents[1] / "train" / "user_code.py"


def wait_until(condition, process, seconds=150):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)


def saved_step(folder):
    return max((int(path.name.partition("-")[2]) for path in step_checkpoints(folder)), default=0)


def start(*arguments, **options):
    return psutil.Popen([sys.executable, "-m", "rowcall", *map(str, arguments)], text=True, **options)


def find(victim, launcher):
    def named(*words):
        return [
            child
            for child in launcher.children(recursive=True)
            if set(words) <= set(child.cmdline()) and child.name() != "sh"
        ]

    ranks = sorted(named("rowcall", "grpo"), key=lambda rank: rank.environ().get("RANK"))
    choices = {"engine": named("rowcall.models.engine"), "rollouts": named("rowcall.train.rl.rollouts")}
    return (choices | {"launcher": [launcher], "first rank": ranks, "last rank": ranks[::-1]})[victim][0]


def assert_all_end(processes):
    _, alive = psutil.wait_procs(processes, timeout=0)
    deadline = time.monotonic() + 20
    while alive := [process for process in alive if is_running(process)]:
        assert time.monotonic() < deadline, [process.cmdline() for process in alive]
        time.sleep(0.1)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_run_that_is_killed_again_and_again_ends_as_if_it_had_not_been(request, recipe, towns, qwen, tmp_path):
    kills, rng, folder = request.config.getoption("--kills"), Random(0), tmp_path / "grpo"
    steps = STEPS_PER_KILL * kills + 4
    job = [
        *("launch", recipe, f"out={tmp_path}", "stages=grpo", "model.url=null", "model.serve.replicas=2", "--resume"),
        *(f"grpo.ranks={RANKS}", f"grpo.steps={steps}", "grpo.save_steps=1", "grpo.max_staleness=0"),
        *("grpo.groups_per_step=1", "grpo.learning_rate=2e-4", "grpo.temperature=1.3", "grpo.collapse=0"),
        *(f"rewards=item_f1,{OWN}:cells_written=0.01", f"grpo.loss={OWN}:reinforce", f"grpo.advantage={OWN}:centred"),
        "grpo.skip_ties=false",
    ]
    cut_saves = 0
    for number, victim in enumerate(islice(cycle(VICTIMS), kills)):
        resumed_from = saved_step(folder)
        before = resumed_from and reference_model(qwen, folder / f"checkpoint-{resumed_from}")
        with start(*job, stderr=subprocess.DEVNULL) as launcher:
            try:
                wait_until(lambda at=resumed_from: saved_step(folder) > at, launcher)
                target, everyone = find(victim, launcher), launcher.children(recursive=True)
                saving = folder / f"checkpoint-{saved_step(folder) + 1}"
                wait_until(saving.exists, launcher) if number % 2 else time.sleep(rng.uniform(0, 1))
                target.kill()
                cut_saves += saving.exists() and not (saving / "rowcall.json").exists()
                assert launcher.wait(timeout=100) != 0
            finally:
                with suppress(psutil.NoSuchProcess):
                    launcher.kill()
        assert_all_end(everyone)
        if before:
            assert_served(before, step_episodes(folder, resumed_from + 1))
    print(f"{kills} kills, {cut_saves} of them in the middle of a save")
    assert cut_saves or kills < 4
    assert rowcall(*job).returncode == 0

    logged, tasks = metrics(folder), towns.split("train")
    assert [(step["step"], step["learning_rate"]) for step in logged] == [(n + 1, 2e-4) for n in range(steps)]
    assert [{episode.task_id for episode in step_episodes(folder, n + 1)} for n in range(steps)] == [
        {tasks[task_at(n, len(tasks), 0)].id} for n in range(steps)
    ]
    optimizer = torch.load(folder / f"checkpoint-{steps}" / "optimizer.pt")
    assert optimizer["state"][0]["step"] == sum(step["tied_groups"] < 1 for step in logged) > steps / 2
    assert all(step["rewards/cells_written"] >= 0 for step in logged)
    assert max(step.get(GAP) or 0 for step in logged) < (0.08 if torch.cuda.is_available() else 1e-3)
    assert len(list(folder.glob("checkpoint-*"))) <= 3 and read_manifest(folder / "adapter").step == steps


@torch.no_grad()
def assert_served(model, episodes):
    """The first episodes after resuming were sampled from the checkpoint, and not from the base."""

    def gap():
        samples = [to_sample(episode.agents[0]) for episode in episodes]
        gaps = [(token_logprobs(model, s.ids, 1.3) - torch.tensor(s.logprobs[1:]))[s.trained[1:]] for s in samples]
        return torch.cat(gaps).abs().mean()

    to_checkpoint = gap()
    with model.disable_adapter():
        assert to_checkpoint < 0.1 * gap() or torch.cuda.is_available()


@pytest.mark.parametrize(("command", "number"), [("launch", signal.SIGINT), ("sft", signal.SIGTERM)])
def test_a_signal_leaves_a_checkpoint_of_the_last_step(recipe, tmp_path, command, number):
    stage = "sft" if command == "sft" else "grpo"
    settings = ["stages=grpo", "grpo.steps=999", "sft.epochs=999", f"{stage}.save_steps=9999", "grpo.collapse=0"]
    with start(command, recipe, f"out={tmp_path}", *settings, stderr=subprocess.PIPE) as job:
        wait_until((tmp_path / stage / "metrics.jsonl").exists, job)
        everyone = job.children(recursive=True)
        job.send_signal(number)
        said = job.communicate(timeout=60)[1]
    assert job.returncode == 1 and "--resume" in said.splitlines()[-1] and "Traceback" not in said
    assert saved_step(tmp_path / stage) == metrics(tmp_path / stage)[-1]["step"]
    assert_all_end(everyone)


def test_a_killed_trainer_leaves_no_process_behind(recipe, tmp_path):
    with start("grpo", recipe, f"out={tmp_path}", "model.url=null", "grpo.steps=999", stderr=subprocess.DEVNULL) as job:
        wait_until((tmp_path / "grpo" / "metrics.jsonl").exists, job)
        children = job.children(recursive=True)
        job.kill()
    assert len(children) >= 2
    assert_all_end(children)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(PackedSftTrainer, "save_model"), (PackedSftTrainer, "_save_optimizer_and_scheduler"), (StageFolder, "seal")],
)
def test_a_full_disk_loses_no_finished_checkpoint(configure, monkeypatch, owner, name):
    """Writes past a size limit fail as they do on a full disk, in whichever library makes them."""
    config, limit = configure(), resource.getrlimit(resource.RLIMIT_FSIZE)
    save, calls = getattr(owner, name), []

    def save_until_full(*arguments, **options):
        calls.append(1)
        resource.setrlimit(
            resource.RLIMIT_FSIZE, (8000 if owner is PackedSftTrainer else 100, limit[1]) if len(calls) == 2 else limit
        )
        try:
            return save(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limit)

    monkeypatch.setattr(owner, name, save_until_full)
    with pytest.raises(Exception) as error:
        run_sft(config)
    assert is_disk_full(error.value)
    assert [path.name for path in (config.out / "sft").glob("checkpoint-*")] == ["checkpoint-2"]
    resumed = weights(run_sft(config, resume=True))
    assert torch.allclose(resumed, weights(run_sft(configure(f"out={config.out.parent / 'unbroken'}"))), atol=1e-4)


def test_two_jobs_cannot_write_to_one_stage(configure):
    config = configure()
    with run_folder.locked(config.out / "sft"), pytest.raises(InputError, match="another job"):
        run_sft(config, resume=True)


def trace(scores, gaps=None):
    return [
        {"loss": 0.1, "item_f1": score, GAP: gap} for score, gap in zip(scores, gaps or cycle([0.04]), strict=False)
    ]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (trace([0.6] * 15 + [0.05] * 8), "collapsed from 0.60 to 0.16"),
        (trace([0.6] * 20, [0.03 * step for step in range(20)]), "differ by 0.43"),
        ([{"loss": math.nan}], "the loss is nan"),
        ([{"loss": 1.0, "grad_norm": math.inf}], "norm is inf"),
        (trace([0.6] * 15 + [0.0] * 3 + [0.6] * 5, [0.04] * 12 + [1.0, None] + [0.04] * 9), None),
        (trace([0.05] * 15 + [0.0] * 15), None),
    ],
)
def test_divergence_is_told_from_noise(steps, cause):
    found = divergence(steps, GrpoConfig())
    assert cause in found if cause else not any(divergence(steps[: n + 1], GrpoConfig()) for n in range(len(steps)))


class Scripted(Rollouts):
    """Steps with given scores, and nothing to learn."""

    def __init__(self, *_):
        self.scores = [0.2] * 10 + [0.8] * 10 + [0.5] * 15 + [0.0] * 30

    def __exit__(self, *_):
        pass

    def next_step(self, updates, told_to_stop):
        return Step([], 1, {"item_f1": self.scores[updates], "sampled_tokens": 1})


def test_a_collapsing_run_stops_and_has_kept_its_best_checkpoint(configure, monkeypatch):
    monkeypatch.setattr("rowcall.train.rl.trainer.Rollouts", Scripted)
    config = configure("grpo.steps=65", "grpo.save_steps=5")
    with pytest.raises(StoppedError, match=r"step 39: Item-F1 has collapsed .* best checkpoint is .*checkpoint-20\."):
        run_grpo(config)
    assert [read_manifest(path).step for path in step_checkpoints(config.out / "grpo")] == [20, 30, 35]


def test_weights_that_are_not_finite_are_neither_saved_nor_served(configure, monkeypatch):
    config, loss, served = configure("grpo.save_steps=1", "grpo.temperature=1.6"), GrpoTrainer.compute_loss, []
    next_step = Rollouts.next_step
    monkeypatch.setattr(Rollouts, "next_step", lambda own, at, told: served.append(at) or next_step(own, at, told))
    monkeypatch.setattr(
        GrpoTrainer,
        "compute_loss",
        lambda own, *a, **k: loss(own, *a, **k) * (math.nan if own.state.global_step else 1),
    )
    with pytest.raises(StoppedError, match="step 2: the loss is nan"):
        run_grpo(config)
    [checkpoint] = step_checkpoints(config.out / "grpo")
    assert served == [0, 1] and weights(checkpoint).isfinite().all()
    assert json.loads((config.out / "grpo" / "metrics.jsonl").read_text())["step"] == 1
