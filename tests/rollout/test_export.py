import asyncio
import json
import os
import re
import subprocess
import sys

import pytest
import torch
from helpers import rowcall
from mcp import Client, StdioServerParameters
from references import reference_model, token_logprobs, with_random_adapter

from rowcall.configs.errors import InputError
from rowcall.configs.load import build_config
from rowcall.models.checkpoint import Manifest
from rowcall.models.pretrained import load_tokenizer
from rowcall.rollout.evaluation.evaluate import evaluate
from rowcall.rollout.export import export
from rowcall.rollout.exported import open_export

IDS = list(range(5, 60))


def checkpoint(folder, base, settings=None, **adapter):
    with_random_adapter(str(base), **adapter).save_pretrained(folder)
    config = build_config(settings or {"data": ".", "model": {"name": str(base)}}, ["out=.", "roles=subagent"], "test")
    Manifest(stage="sft", step=1, config=config).write(folder)
    return folder


@pytest.fixture(scope="module")
def sharded(random_qwen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    reference_model(random_qwen).bfloat16().save_pretrained(folder, max_shard_size="100KB")
    load_tokenizer(random_qwen).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("options", [{"r": 8, "lora_alpha": 8}, {"r": 4, "lora_alpha": 12}, {"use_rslora": True}])
def test_a_merged_export_is_the_base_plus_the_adapter(sharded, tmp_path, options):
    out = export(checkpoint(tmp_path / "run", sharded, **options), tmp_path / "out", "merged")
    with torch.no_grad():
        merged, trained, base = (
            token_logprobs(reference_model(*model), IDS) for model in ((out,), (sharded, tmp_path / "run"), (sharded,))
        )
    assert (merged - trained).norm() < 0.05 * (merged - base).norm()
    assert len(list(out.glob("model-*.safetensors"))) == len(list(sharded.glob("model-*.safetensors"))) > 2
    assert json.loads((out / "generation_config.json").read_text())["top_k"] == 20


def test_an_adapter_that_rounding_would_erase_is_refused_until_it_is_merged_in_float32(sharded, tmp_path):
    faint = checkpoint(tmp_path / "run", sharded, strength=1e-4)
    with pytest.raises(InputError, match="Pass --float32"):
        export(faint, tmp_path / "out", "merged")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert (
        "by 0.0% of the adapter's effect"
        in (export(faint, tmp_path / "out", "merged-float32") / "README.md").read_text()
    )


def test_the_check_catches_a_merge_at_the_wrong_scale(sharded, tmp_path, monkeypatch):
    from rowcall.models.export import merge

    read = merge.read_lora
    monkeypatch.setattr(merge, "read_lora", lambda folder: {name: (a, 2 * b) for name, (a, b) in read(folder).items()})
    with pytest.raises(InputError, match="100%"):
        export(checkpoint(tmp_path / "run", sharded), tmp_path / "out", "merged-float32")


def test_an_export_that_names_a_local_folder_is_not_pushed(sharded, tmp_path):
    with pytest.raises(InputError, match="the Hub cannot refer to"):
        export(checkpoint(tmp_path / "run", sharded), tmp_path / "out", push="someone/agent")


@pytest.fixture(scope="module")
def trained(qwen, tiny_settings, tmp_path_factory):
    settings = tiny_settings | {"sampling": {"temperature": 0}}
    return checkpoint(tmp_path_factory.mktemp("trained") / "sft" / "adapter", qwen, settings, strength=1e-3)


def test_the_card_quotes_only_an_evaluation_of_the_same_weights(trained, qwen, configure, tmp_path):
    other = checkpoint(tmp_path / "other", qwen, seed=1)
    config = configure("eval.split=train", "eval.tasks=2")
    report = evaluate(config, {"base": config, "own": config.with_adapter(trained)}, tmp_path / "eval")
    card = (export(trained, tmp_path / "out", report=tmp_path / "eval") / "README.md").read_text()
    assert f"| Item-F1 | {report.models['own'].item_f1:.3f} |" in card and "It plays: finder, filler." in card
    with pytest.raises(InputError, match="holds no finished evaluation of"):
        export(other, tmp_path / "again", report=tmp_path / "eval")


def test_a_merged_export_runs_alone_and_through_the_api(trained, towns, demonstrations, tmp_path):
    assert rowcall("export", trained, "--out", tmp_path / "out", "--merged").returncode == 0
    task = towns.split("train")[0]

    async def find():
        async with open_export(tmp_path / "out", towns.folder) as agents:
            return await agents.find_rows(task.question, ["Town"], task.leads.lists[0])

    found = {row["Town"].value: row["Town"].source for row in asyncio.run(find())}
    assert {found.get(row[0]) for row in task.gold.rows} >= {task.leads.lists[0]}
    agents = json.loads((tmp_path / "out" / "agents.json").read_text())
    agents["roles"]["filler"]["example"] = demonstrations[0].agents[-1].prompt  # the tiny model knows only towns
    (tmp_path / "out" / "agents.json").write_text(json.dumps(agents))
    example = re.search(r"```python\n(.*?)```", (tmp_path / "out" / "README.md").read_text(), re.DOTALL)[1]
    without = "import sys; sys.modules.update(rowcall=None, trl=None, peft=None)\n"
    assert "<tool_call>" in subprocess.check_output(
        [sys.executable, "-c", without + example], cwd=tmp_path / "out", text=True
    )


def test_an_mcp_client_gets_cells_with_their_sources_from_a_server_without_torch(trained, towns, engine, tmp_path):
    task, out = towns.split("train")[0], export(trained, tmp_path / "out")
    main = (
        "import sys; sys.modules.update(torch=None, trl=None, peft=None); from rowcall.scripts.cli import main; main()"
    )
    arguments = ["-c", main, "serve", str(out), "--corpus", str(towns.folder), "--url", engine]

    async def call():
        async with Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        ) as client:
            fill = {"question": task.question, "columns": list(task.gold.columns[1:])}
            filled = [await client.call_tool("fill_row", fill | {"row": {"Town": row[0]}}) for row in task.gold.rows]
            return (await client.list_tools()).tools, filled, await client.call_tool("fill_row", fill | {"row": {}})

    tools, filled, refused = asyncio.run(call())
    assert [tool.name for tool in tools] == ["find_rows", "fill_row", "ask"]
    colours = [result.structured_content.get("Colour") for result in filled]
    assert any(
        cell == {"value": row[1], "source": row[0], "derived_from": ""}
        for cell, row in zip(colours, task.gold.rows, strict=True)
    )
    assert refused.is_error and "the key is not empty" in refused.content[0].text
