"""Two real ranks against one process, on the same recorded samples."""

import json
import os
import pickle
import socket
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from references import reference_model, token_logprobs, weights, with_random_adapter
from replay import SGD, WAYS, forwarded_tokens

from rowcall.configs.load import build_config
from rowcall.models.chat import load_chat_format
from rowcall.models.checkpoint import Manifest
from rowcall.rollout.export import export
from rowcall.train.samples import Step, sft_samples

pytestmark = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="two ranks need two GPUs, or none")
ROWS = (5, 1, 0, 6)  # uneven, so that one rank has an idle row or none of its own; and a step of ties
ALLOWED = 0.1 if torch.cuda.is_available() else 1e-3  # bfloat16 on a GPU


@pytest.fixture(scope="module")
def base(tiny):
    """It has every kind of layer that the families have, and a vision tower to leave out."""
    return tiny("qwen3_5_moe")


@pytest.fixture(scope="module")
def trained(base, random_qwen, demonstrations, tmp_path_factory):
    folder, chat = tmp_path_factory.mktemp("ranks"), load_chat_format(random_qwen, False)
    (model := with_random_adapter(base)).save_pretrained(folder / "start")
    with torch.no_grad():
        samples = [
            replace(sample, advantage=at % 4 - 1.5, logprobs=np.r_[0, token_logprobs(model, sample.ids)].astype("f"))
            for episode in demonstrations[:2]
            for at, sample in enumerate(sft_samples(episode, "both", chat))
        ]
    steps = [Step(samples[at : at + rows], tokens=200) for at, rows in enumerate(ROWS)]
    settings = {"data": ".", "model": {"name": base, "adapter": str(folder / "start")}}
    (folder / "recorded.pickle").write_bytes(pickle.dumps((settings, steps)))
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, Path(__file__).parent / "replay.py", folder]
    ranks = [
        subprocess.Popen(command, env=os.environ | meeting | {"WORLD_SIZE": "2", "RANK": rank, "LOCAL_RANK": rank})
        for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


def history(folder, name):
    return [weights(path) for path in (folder / "start", *sorted((folder / name).glob("checkpoint-*")))]


@pytest.mark.parametrize(("stage", "sharding"), WAYS)
def test_two_ranks_split_the_work_and_have_the_gradients_of_one_process(trained, stage, sharding):
    """Under DDP, the first rank also waits for a step for longer than a collective may take."""
    wrappers = {"none": "DistributedDataParallel", "fsdp2": "FSDPPeftModelForCausalLM", "zero3": "DeepSpeedEngine3"}
    _, tokens = forwarded_tokens(trained, stage, "none", f"{sharding}-alone", **SGD)
    for rank in (json.loads((trained / f"{sharding}-rank-{number}.json").read_text()) for number in (0, 1)):
        assert rank["wrapper"] == wrappers[sharding]
        assert 0.35 * tokens < rank["tokens"] < 0.7 * tokens
        assert rank["share"] == pytest.approx(1 if sharding == "none" else 0.5, abs=0.05)
    together, alone = (
        [after - before for before, after in pairwise(history(trained, name))]
        for name in (sharding, f"{sharding}-alone")
    )
    assert [bool(change.any()) for change in alone] == [bool(rows) for rows in ROWS if rows or stage == "grpo"]
    for found, expected in zip(together, alone, strict=True):
        assert (found - expected).norm() <= ALLOWED * expected.norm()


@pytest.mark.parametrize("sharding", [sharding for _, sharding in WAYS])
def test_resumed_ranks_end_with_the_weights_of_an_unbroken_run(trained, sharding):
    start, *_, unbroken = history(trained, f"{sharding}-adam")
    assert (history(trained, f"{sharding}-resumed")[-1] - unbroken).norm() < ALLOWED * (unbroken - start).norm()


def test_a_merged_export_of_a_zero3_checkpoint_is_the_base_plus_the_adapter(trained, base, tmp_path):
    checkpoint, ids = trained / "zero3" / "checkpoint-3", list(range(5, 60))
    config = build_config({"data": ".", "out": ".", "model": {"name": base}}, [], "test")
    Manifest(stage="sft", step=3, config=config).write(checkpoint)
    models = [(export(checkpoint, tmp_path / "out", "merged"),), (base, checkpoint), (base,)]
    with torch.no_grad():
        merged, adapted, before = (token_logprobs(reference_model(*model), ids) for model in models)
    assert (merged - adapted).norm() < 1e-3 * (merged - before).norm()
