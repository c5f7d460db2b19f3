import pytest

from rowcall.configs.load import load_config
from rowcall.configs.pipeline import load_runs
from rowcall.models.chat import load_chat_format
from rowcall.scripts.bench.gpu import bench_gpu
from rowcall.scripts.launch.job import dry_run
from rowcall.train.plan.estimate import estimate
from rowcall.train.plan.workload import Workloads
from rowcall.train.samples import sft_samples


@pytest.fixture(autouse=True)
def nothing_measured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def phases(recipe, *overrides, splits=False):
    return [phase for run in estimate(load_runs(recipe, overrides), splits) for phase in run]


def test_the_full_jobs_fit_their_budgets():
    assert sum(phase.gpu_hours for phase in phases("wideseek-4b")) < 100
    assert sum(phase.hours for phase in phases("pipeline")) < 24


def test_the_workload_is_the_tokens_that_sft_would_be_given(towns, demonstrations, random_qwen):
    settings = {"data": towns.folder, "out": "run", "model": {"name": random_qwen}}
    workload = Workloads().training(load_config(settings, ["agents.hits=1", "agents.system=lean"]))
    samples = [
        own for episode in demonstrations for own in sft_samples(episode, "both", load_chat_format(random_qwen, False))
    ]
    tokens, written = (
        sum(map(size, samples)) / len(demonstrations) for size in (lambda s: len(s.ids), lambda s: s.trained.sum())
    )
    assert sum(own.count * own.length for own in workload.roles.values()) == pytest.approx(tokens)
    assert sum(own.count * own.written for own in workload.roles.values()) == pytest.approx(written)


def test_sft_takes_its_arithmetic():
    [sft] = phases("qwen3-4b", "stages=sft", "teacher=")
    seconds = 3600 * (sft.hours - sft.fixed_hours) / sft.units
    linear = 6 * 3.63e9 * sft.training.tokens_per_step / (8 * 0.35 * 312e12)
    assert sft.units == 125 and linear < seconds < 1.3 * linear  # attention and the LM head are the rest
    assert sft.gpu_hours == 8 * sft.hours


@pytest.mark.parametrize("recipe", ["pipeline", "pipeline-40gb"])
def test_a_teacher_plays_again_only_for_other_episodes(recipe):
    def count(*overrides):
        return sum(phase.name == "teach" for phase in phases(recipe, *overrides))

    assert count() == count("runs.planner.sft.epochs=5") == 1
    assert count("runs.planner.seed=1") == count("runs.planner.sft.tasks=9") == 2


def test_a_teacher_that_thinks_gets_fewer_episodes_at_once_and_its_own_sampling():
    thinks, does_not = (phases("qwen3-4b", f"teacher.thinking={thinking}")[0] for thinking in (True, False))
    assert (
        thinks.servers[0].conversations < 0.7 * does_not.servers[0].conversations and thinks.hours > 2 * does_not.hours
    )
    assert f"concurrency={thinks.concurrency}" in next(dry_run(load_runs("qwen3-4b")))[1][-1]
    for overrides, temperature in [
        ([], 0.6),
        (["teacher.thinking=false"], 0.7),
        (["sampling.temperature=0"], 0),
        (["sampling.temperature=0", "teacher.sampling.temperature=1"], 1),
    ]:
        assert load_config("qwen3-4b", overrides).as_taught().sampling.temperature == temperature


@pytest.mark.parametrize(("replicas", "bottleneck"), [(1, "serving the model"), (7, "training")])
def test_the_best_split_takes_the_hours_that_it_promises(replicas, bottleneck):
    [poor] = phases(
        "qwen3-4b", "stages=grpo", f"model.serve.replicas={replicas}", f"grpo.ranks={8 - replicas}", splits=True
    )
    [best] = phases("qwen3-4b", "stages=grpo", *(f"{key}={own}" for key, own in poor.best_split.settings.items()))
    assert poor.bottleneck == bottleneck and best.hours == poor.best_split.hours < poor.hours / 2
    assert best.hours == phases("qwen3-4b", "stages=grpo")[0].hours


def test_what_bench_gpu_measures_replaces_the_assumed_rate(random_qwen):
    settings = ["data=d", "stages=sft", f"model.name={random_qwen}"]
    [before] = phases("wikitables", *settings)
    device = bench_gpu(random_qwen, 64, 1).device
    [after] = phases("wikitables", *settings, *["hardware.gpus=1"] * (device != "CPU"))
    assert "assumed" in before.assumptions[-1] and "`bench gpu` measured" in after.assumptions[-1]
    assert after.hours != before.hours
