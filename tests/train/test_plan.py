import json
import os
import shlex
import subprocess
import sys
from importlib.util import find_spec
from itertools import accumulate

import pytest
import torch
from helpers import rowcall
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from rowcall.configs.errors import InputError
from rowcall.configs.load import RECIPES
from rowcall.configs.pipeline import load_runs
from rowcall.configs.training import SftConfig
from rowcall.scripts.launch.job import dry_run
from rowcall.train.plan.memory import WORKSPACE_GB, saved_bytes_per_token, training_memory
from rowcall.train.plan.phases import plan
from rowcall.train.plan.shapes import read_shape
from rowcall.train.tree import use_tree_attention

PLACES = ["data=d", "out=o"]


def planned(recipe, *overrides):
    return [phase for config in load_runs(recipe, [*PLACES, *overrides]) for phase in plan(config)]


def commands(recipe, *overrides):
    return [shlex.split(line) for _, lines in dry_run(load_runs(recipe, [*PLACES, *overrides])) for line in lines]


def on_meta(config, rank=32):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
        size = model.num_parameters()
        return size, get_peft_model(
            model, LoraConfig(r=rank, target_modules="all-linear")
        ).get_nb_trainable_parameters()[0]


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_fits_and_no_gpu_is_given_twice(recipe):
    for config in load_runs(recipe, PLACES):
        for phase in plan(config) if config.hardware.gpus else ():
            users = [(server.memory, server.replicas) for server in phase.servers]
            users += [(phase.training.memory, phase.training.ranks)] if phase.training else []
            used = [(gpu, memory.total) for memory, places in users for place in places for gpu in place.gpus]
            for gpu in range(config.hardware.gpus):
                assert sum(size for taken, size in used if taken == gpu) <= config.hardware.gpu_gb
            assert all(gpu < config.hardware.gpus for gpu, _ in used)
    assert planned(recipe)


@pytest.mark.parametrize("size", ["0.6B", "1.7B", "4B", "8B", "14B", "32B", "30B-A3B"])
def test_parameter_counts_equal_those_of_the_published_configs(upstream, size):
    folder = upstream / "qwen" / "configs"
    if size in ("4B", "14B"):
        config = AutoConfig.for_model(
            "qwen3", **json.loads((folder / "figures_4B_14B.json").read_text())[f"Qwen3-{size}"]
        )
    else:
        config = AutoConfig.for_model(**json.loads((folder / f"Qwen--Qwen3-{size}_config.json").read_text()))
    shape, (parameters, trained) = read_shape(f"Qwen/Qwen3-{size}"), on_meta(config)
    assert shape.parameters == parameters
    assert shape.lora_parameters(32) == trained or shape.num_experts


def test_any_other_model_is_counted_from_its_own_config(random_qwen):
    shape = read_shape(random_qwen)
    assert (shape.parameters, shape.lora_parameters(32)) == on_meta(AutoConfig.from_pretrained(random_qwen))


def test_the_activation_estimate_covers_what_a_layer_really_saves(tmp_path):
    sizes = {"hidden_size": 160, "intermediate_size": 800, "num_attention_heads": 8, "head_dim": 32}  # Qwen3-32B / 32
    config = AutoConfig.for_model("qwen3", **sizes, num_key_value_heads=8, num_hidden_layers=2, vocab_size=8)
    config.save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model = get_peft_model(model, LoraConfig(r=1, target_modules="all-linear"))
    use_tree_attention(model)
    saved, tokens = {}, 512
    frozen = {weight.untyped_storage().data_ptr() for weight in model.parameters()}

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    model.get_decoder().layers[1].register_forward_pre_hook(lambda *_: saved.clear())
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor), torch.autocast("cpu", torch.bfloat16):
        model.get_decoder()(torch.zeros(1, tokens, dtype=torch.long), use_cache=False)
    measured = sum(storage.nbytes() for at, storage in saved.items() if at not in frozen) / tokens
    assert measured <= saved_bytes_per_token(read_shape(str(tmp_path))) <= 1.3 * measured


@pytest.mark.parametrize(
    ("recipe", "overrides", "arithmetic", "way_out"),
    [
        ("planner-8b-40gb", ["partner.serve.gpus=1"], "66.1 GB for weights", ["partner.serve.gpus=4"]),
        ("subagent-32b-sft-40gb", ["model.context=32768"], "53.0 for activations", ["model.context=13312"]),
        ("qwen3-4b", ["grpo.ranks=6"], "3 for model.serve, 6 for grpo.ranks, but has 1 x 8", []),
        ("subagent-32b-sft", ["sft.sharding=none"], "65.5 for weights", []),
        ("qwen3-4b", ["model.serve.gpus=3", "model.serve.replicas=1"], "32 heads cannot be split", []),
        ("qwen3-4b-1gpu", ["model.serve.memory=0.9"], "each offers 4.0 GB", []),
    ],
)
def test_a_job_that_cannot_fit_is_refused_with_a_way_out_that_does(recipe, overrides, arithmetic, way_out):
    with pytest.raises(InputError) as error:
        planned(recipe, *overrides)
    assert all(text in str(error.value) for text in (arithmetic, *way_out))
    assert not way_out or planned(recipe, *overrides, *way_out)


def test_without_autocast_as_under_zero3_a_pass_peaks_higher_and_within_the_estimate(tmp_path):
    sizes = {"hidden_size": 160, "intermediate_size": 800, "num_attention_heads": 8, "head_dim": 32}
    config = AutoConfig.for_model("qwen3", **sizes, num_key_value_heads=1, num_hidden_layers=3, vocab_size=8)
    config.save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model = get_peft_model(model, LoraConfig(r=1, target_modules="all-linear")).train()
    model.gradient_checkpointing_enable()
    with torch.profiler.profile(profile_memory=True) as profile:
        model.get_decoder()(torch.zeros(1, 2048, dtype=torch.long), use_cache=False)[0].sum().backward()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = max(accumulate(event.nbytes() for event in events if event.name() == "[memory]")) / 1e9
    fsdp2, zero3 = (
        training_memory(read_shape(str(tmp_path)), SftConfig(ranks=2, sharding=sharding), 1, 2048).activations
        - WORKSPACE_GB
        for sharding in ("fsdp2", "zero3")
    )
    assert fsdp2 < peak < zero3


@pytest.mark.parametrize("recipe", [name for name in RECIPES if load_runs(name, PLACES)[0].hardware.gpus])
def test_evaluation_leaves_no_room_for_another_replica(recipe):
    for config in load_runs(recipe, PLACES):
        [servers] = [phase.servers for phase in plan(config) if phase.name == "eval"]
        sizes = [len(replica.gpus) for server in servers for replica in server.replicas]
        assert 0 <= config.hardware.gpus - sum(sizes) < min(sizes)


def test_only_evaluation_stretches_qwen3_past_its_context():
    served = [words for words in commands("subagent-32b-grpo") if "Qwen/Qwen3-32B" in words]
    stretched = {
        words[words.index("--max-model-len") + 1]: "--hf-overrides" in words and json.loads(words[-1])
        for words in served
    }
    assert stretched["32768"] is False and stretched["65536"]["max_position_embeddings"] == 65536
    assert stretched["65536"]["rope_parameters"]["factor"] == 2
    with pytest.raises(InputError, match=r"model\.context: Qwen/Qwen3-4B reads at most 40960"):
        planned("qwen3-4b", "model.context=41000")


@pytest.mark.parametrize(
    ("flags", "mode"),
    [("--api-key,sk-1,--enforce-eager", "--slurm"), ("--enforce-eager, --hf-token=sk-1", "--dry-run")],
)
def test_a_key_in_an_override_is_never_printed(flags, mode):
    result = rowcall("launch", "pipeline", f"runs.planner.partner.serve.flags={flags}", mode)
    assert "--enforce-eager" in result.stdout and "sk-1" not in result.stdout + result.stderr


def test_plan_needs_no_data_network_or_torch():
    result = rowcall(
        "plan", "pipeline", "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "HF_HUB_OFFLINE": "1"}
    )
    assert json.loads(result.stdout)["subagent"][1]["training"]["parameters"] == 32_762_123_264
    assert "pydantic" in result.stderr and " torch\n" not in result.stderr


def test_vllms_own_parser_takes_every_recipes_flags(request):
    python = request.config.getoption("--vllm-python") or (find_spec("vllm") and sys.executable)
    if not python:
        pytest.skip("install the vllm extra, or pass --vllm-python")
    served = [words[words.index("vllm") + 1 :] for recipe in RECIPES for words in commands(recipe) if "vllm" in words]
    program = """
import json, sys
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser, serve = FlexibleArgumentParser(), ServeSubcommand()
serve.subparser_init(parser.add_subparsers(dest="subparser"))
for arguments in json.load(sys.stdin):
    serve.validate(parser.parse_args(arguments))
"""
    codes = [
        subprocess.run([python, "-c", program], input=json.dumps(lines), text=True).returncode
        for lines in (served, [[*served[0], "--no-such-flag"]])
    ]
    assert len(served) > 50 and codes == [0, 2]


def test_servers_listen_on_loopback_unless_an_address_is_named():
    hosts = {words[words.index("--host") + 1] for words in commands("pipeline") if "--host" in words}
    assert hosts == {"127.0.0.1"}
    with pytest.raises(InputError, match=r"Set hardware\.host"):
        commands("qwen3-4b", "hardware.nodes=2")


def test_gpus_are_those_that_the_launcher_was_given(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6")
    assert {word for words in commands("qwen3-4b-1gpu") for word in words if "VISIBLE" in word} == {
        "CUDA_VISIBLE_DEVICES=6",
        "CUDA_VISIBLE_DEVICES=",
    }


def test_a_job_on_two_nodes_runs_each_process_as_a_step_on_its_node():
    settings = ["hardware.nodes=2", "hardware.host=0.0.0.0", "grpo.ranks=12", "model.serve.replicas=4", "stages=grpo"]
    ranks = [words for words in commands("qwen3-4b", *settings) if "WORLD_SIZE=12" in words]
    assert [words[3] for words in ranks] == ["--nodelist=node0"] * 4 + ["--nodelist=node1"] * 8
    assert {"LOCAL_RANK=0", "RANK=4", "MASTER_ADDR=node0", "CUDA_VISIBLE_DEVICES=0,1,2,3,4,5,6,7"} < set(ranks[4])
    script = rowcall("launch", "qwen3-4b", *settings, "out=my runs; x", "--slurm").stdout
    assert "#SBATCH --nodes=2" in script and shlex.split(script.splitlines()[-1])[-2:] == ["out=my runs; x", "--resume"]
