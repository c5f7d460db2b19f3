import os

os.environ.setdefault("GOMP_SPINCOUNT", "2000")  # engines and trainers share the cores
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

from functools import cache
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

from rowcall.configs.load import build_config
from rowcall.models.engine.process import embedded_engine
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.trials import every_trial, play_scripted
from rowcall.scripts.bench.towns import make_towns

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--vllm", metavar="URL", help="also run the engine contract and GRPO against this vLLM server")
    parser.addoption(
        "--vllm-python", metavar="PATH", help="a Python that has vLLM, to parse flags and serve exports with"
    )
    parser.addoption("--recipes", action="store_true", help="also take the GPU recipes to their end, on tiny models")
    parser.addoption("--kills", type=int, default=3, help="how many times the fault test kills a process")


@pytest.fixture(scope="session")
def upstream():
    """Public data sets that are too large to ship with the tests."""
    folder = Path(os.environ.get("ROWCALL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set ROWCALL_TEST_DATA to a folder of upstream data")
    return folder


@pytest.fixture(scope="session")
def towns(tmp_path_factory):
    return Dataset.write(tmp_path_factory.mktemp("towns"), *make_towns(lists=20))


@pytest.fixture(scope="session")
def demonstrations(towns):
    config = build_config(
        {"data": towns.folder, "out": ".", "model": {"name": "none"}}, ["agents.hits=1", "agents.system=lean"], "test"
    )
    return play_scripted(Demonstrator.policies, every_trial(towns.split("train"), 1), towns, config, "demonstrator")


@pytest.fixture(scope="session")
def random_qwen(tmp_path_factory, demonstrations):
    from rowcall.scripts.bench.tiny import Shape, create_tiny_qwen

    folder = tmp_path_factory.mktemp("random-qwen")
    create_tiny_qwen(folder, demonstrations, Shape(layers=2, width=64))
    return str(folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, random_qwen):
    """The folder of a random model of one of `architectures.py`'s kinds."""
    from architectures import create_model

    return cache(lambda kind: create_model(tmp_path_factory.mktemp(kind), kind, random_qwen))


@pytest.fixture(scope="session")
def qwen(tmp_path_factory, random_qwen, demonstrations):
    """Trained just enough to call tools, and to get some cells right and some wrong."""
    from rowcall.configs.training import SftConfig
    from rowcall.scripts.bench.tiny import train_all_weights

    folder = tmp_path_factory.mktemp("qwen")
    training = SftConfig(epochs=70, episodes_per_step=1, learning_rate=4e-3, gradient_checkpointing=False)
    train_all_weights(Path(random_qwen), folder, demonstrations, training)
    return str(folder)


@pytest.fixture(scope="session")
def engine(qwen):
    with embedded_engine(qwen) as url:
        yield url


@pytest.fixture(scope="session")
def tiny_settings(towns, qwen, engine):
    return {
        "data": str(towns.folder),
        "model": {"name": qwen, "url": engine, "context": 1500, "max_tokens": 96},
        "agents": {"system": "lean", "hits": 1, "planner_turns": 4, "subagent_turns": 3, "subagents": 6},
        "lora": {"rank": 4, "alpha": 12},
        "sft": {"tasks": 6, "episodes_per_step": 1, "learning_rate": 1e-3, "save_steps": 2},
        "grpo": {
            "steps": 3,
            "groups_per_step": 2,
            "group_size": 3,
            "learning_rate": 1e-3,
            "token_price": 0.1,
            "keep_best": False,
        },
    }


@pytest.fixture
def configure(tiny_settings, tmp_path):
    return lambda *overrides: build_config(tiny_settings, [f"out={tmp_path / 'run'}", *overrides], "test")


@pytest.fixture(scope="session")
def recipe(tiny_settings, tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.yaml"
    path.write_text(yaml.safe_dump(tiny_settings))
    return path
