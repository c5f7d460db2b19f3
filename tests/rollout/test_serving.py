"""An export in another project: free-text questions, chat endpoints, MCP over HTTP and the Hub."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys

import pytest
from helpers import call, chat_endpoint, threaded_server, write_checkpoint
from helpers import rowcall as command
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, BearerAuth

import rowcall
from rowcall.configs.errors import InputError
from rowcall.models.pretrained import load_tokenizer
from rowcall.scripts.serve import Http

QUESTION = "Where was the founder of Alder Mill born?"
HOPS = (
    call("search", query="Alder Mill"),
    lambda page: call("search", query=re.search(r"founded by (\w+ \w+)", page)[1]),
    lambda page: call("answer", answer=re.search(r"born in (\w+)", page)[1]),
)


@pytest.fixture
def documents(tmp_path):
    (folder := tmp_path / "documents").mkdir()
    (folder / "mill.txt").write_text("Alder Mill was founded by Ada Quill.")
    (folder / "ada.txt").write_text("Ada Quill, or Ada to friends, was born in Tromsville.")
    return folder


@pytest.fixture
def exported(configure, tmp_path):
    def export(name, *settings, **options):
        checkpoint = write_checkpoint(tmp_path / "runs" / name, configure(*settings), strength=1e-3, **options)
        return rowcall.export(checkpoint, tmp_path / name)

    return export


def ask(question, *arguments, **options):
    async def run():
        async with rowcall.open_export(*arguments, **options) as agents:
            return await agents.ask(question)

    return asyncio.run(run())


@pytest.mark.parametrize("roles", ["subagent", "planner"])
def test_a_subagent_or_a_solver_follows_hops_through_a_server_that_only_chats(exported, documents, roles):
    played = ("planner", "finder", "filler", "solver")
    export = exported("export", f"roles={roles}", "agents.hits=2", "agents.prompts.solver=Hop.", played=played)
    with chat_endpoint(*HOPS) as (model, requests):
        answer = ask(QUESTION, export, documents, model["url"], "mine")
    assert (answer.answer, answer.rows[0]["Answer"].source) == ("Tromsville", "ada.txt")
    assert requests[0]["model"] == "mine" and requests[0]["messages"][0]["content"].startswith("Hop.")


def test_a_planner_and_its_partner_fill_a_table_through_token_ids(exported, towns, engine):
    planner, subagent = (exported(r, f"roles={r}", "sampling.temperature=0", seed=r) for r in ("planner", "subagent"))
    task = towns.split("train")[0]
    answer = ask(task.question, planner, towns.folder, engine, partner=subagent)
    assert answer.columns == list(task.gold.columns)
    assert any(row["Colour"].value and row["Colour"].source == row["Town"].value for row in answer.rows)
    with pytest.raises(InputError, match="for its other roles"):
        ask(task.question, planner, towns.folder, engine, partner=planner)


def test_an_mcp_client_with_the_key_gets_an_answer_over_http(exported, documents):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    async def call_with(key):
        async with Client(f"http://127.0.0.1:{port}/mcp", auth=BearerAuth(key)) as client:
            return (await client.list_tools()).tools, await client.call_tool("ask", {"question": QUESTION})

    export = exported("export", "agents.system=react", "agents.hits=2", played=["solver"])
    with chat_endpoint(*HOPS) as (model, _):
        options = ["--corpus", documents, "--url", model["url"], "--port", str(port), "--key-env", "MCP_KEY"]
        argv, environment = [sys.executable, "-m", "rowcall", "serve", export, *options], {"MCP_KEY": "right"}
        with subprocess.Popen(argv, env=os.environ | environment, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert any("running on" in line for line in server.stderr)
                tools, result = asyncio.run(call_with("right"))
                with pytest.raises(AuthorizationRequiredError):
                    asyncio.run(call_with("wrong"))
            finally:
                server.terminate()
    assert [tool.name for tool in tools] == ["ask"]
    answer = result.structured_content
    assert (answer["answer"], answer["rows"][0]["Answer"]["source"]) == ("Tromsville", "ada.txt")


def test_serving_beyond_loopback_needs_a_key():
    with pytest.raises(InputError, match="--key-env"):
        Http("0.0.0.0", 8000, key=None)


def test_the_exported_tokenizer_uses_the_names_that_transformers_4_reads(random_qwen, configure, tmp_path):
    from references import reference_model

    reference_model(random_qwen).save_pretrained(base := tmp_path / "base")
    (tokenizer := load_tokenizer(random_qwen)).add_special_tokens({"extra_special_tokens": ["<|im_start|>"]})
    tokenizer.save_pretrained(base)
    export = rowcall.export(write_checkpoint(tmp_path / "run", configure(f"model.name={base}")), tmp_path / "out")
    settings = json.loads((export / "tokenizer_config.json").read_text())
    assert settings["additional_special_tokens"] == ["<|im_start|>"] and "extra_special_tokens" not in settings
    assert settings["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert "<|im_start|>" in load_tokenizer(str(export)).all_special_tokens


def test_a_failed_push_is_tried_again_and_a_repository_in_use_is_left_alone(exported, tmp_path):
    export, manifest = exported("export"), tmp_path / "runs" / "export" / "rowcall.json"
    content = json.loads(manifest.read_text())
    content["config"]["model"]["name"] = "someone/base"
    manifest.write_text(json.dumps(content))
    files, commits = [".gitattributes"], []

    def hub(path, body):
        if path == "/api/repos/create":
            return 409 if commits else 200, {"url": f"{url}/me/agent"}
        if "/preupload/" in path:
            listed = json.loads(body)["files"]
            return 200, {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in listed]}
        if "/commit/" in path:
            commits.append([json.loads(line)["value"].get("path") for line in body.splitlines()][1:])
            files.append("README.md")  # as when the first of several commits lands
            done = {"commitUrl": f"{url}/me/agent/commit/abc", "commitOid": "abc"}
            return (200, done) if len(commits) > 1 else (400, {"error": "over quota"})
        return 200, {"id": "me/agent", "private": True, "siblings": [{"rfilename": name} for name in files]}

    with threaded_server(hub) as url:
        local = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_TOKEN": "made-up", "HF_HUB_DISABLE_XET": "1"}
        environment = os.environ | local | {"HF_HUB_OFFLINE": "0"}
        failed, again, third = (
            command("export", manifest.parent, "--out", export, "--push", "me/agent", env=environment) for _ in range(3)
        )
    assert failed.returncode == 2 and "the same command tries the upload again" in failed.stderr
    assert again.returncode == 0, again.stderr
    assert sorted(commits[1]) == sorted(path.name for path in export.iterdir())
    assert "holds other files" in third.stderr and len(commits) == 2
