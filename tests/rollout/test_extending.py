"""The user's own prompts and tools."""

import asyncio
import hashlib
import json
import sys
from functools import partial
from pathlib import Path
from typing import get_args

import pytest
from helpers import Script, call, chat_endpoint, write_checkpoint

import rowcall
from rowcall.configs.agents import AgentsConfig, PromptName, System
from rowcall.configs.errors import InputError
from rowcall.models.chat import load_chat_format
from rowcall.rollout.agents.custom.toolbox import with_tool_schemas
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.findings import answer_of
from rowcall.rollout.agents.roles import all_prompts, roles_of, spec_for, spec_of, traits_of
from rowcall.rollout.collect import reinstructed
from rowcall.rollout.episode import Move
from rowcall.rollout.evaluation.candidates import resolve_candidates, stages_of
from rowcall.rollout.fork import State
from rowcall.rollout.play import play
from rowcall.rollout.trials import open_environment
from rowcall.train.samples import sft_samples

TOOLS = Path(__file__).with_name("user_tools.py")
PLANNER = [call("create_table", key=["Town"], columns=["Mayor"]) + call("find_rows", task="x"), call("fill_cells")]


def own(name, **settings):
    return {"agents.tools": [{"function": f"{TOOLS}:{name}", **settings}]}


@pytest.fixture
def fill(towns):
    """Plays an episode in which one town's filler says these lines. `fork_at` plays it again from that turn."""
    task = towns.split("train")[0]
    town = task.gold.rows[0][0]

    async def run(config, lines, fork_at):
        finder = [call("search", query=town), call("add_rows", rows=[town])]
        script = Script(planner=PLANNER, finder=finder, filler=[line.replace("TOWN", town) for line in lines])
        async with open_environment(towns, config) as environment:
            episode = await play(task, 0, policies := Policies(script, script), environment, 0)
            return episode if fork_at is None else await State(episode, 2, fork_at).fork(task, policies, environment, 1)

    def configured(settings, *lines, fork_at=None):
        plain = {"data": towns.folder, "out": ".", "model": {"name": "none"}, "agents": {"system": "lean", "hits": 1}}
        return asyncio.run(run(rowcall.load_config(plain, settings), lines, fork_at))

    return configured


def mayor_in(episode):
    cell = answer_of(episode).rows[0]["Mayor"]
    return cell.value, cell.source


def test_the_shipped_prompts_and_schemas_are_those_that_released_models_were_trained_on():
    old = partial(AgentsConfig, rows_per_filler=1)
    systems = [old(system=name, board=on, skills=on) for name in get_args(System) for on in (None, True)]
    specs = [spec_for(role, traits_of(s)) for s in systems for role in dict.fromkeys(roles_of(s) + roles_of(s, True))]
    told = json.dumps([[spec.instructions, spec.schemas] for spec in specs])
    assert hashlib.sha256(told.encode()).hexdigest()[:16] == "85124c43a816d0f5"
    assert set(all_prompts({})) == set(get_args(PromptName))


@pytest.mark.parametrize("fork_at", [None, 1])
def test_what_a_function_returns_is_a_cells_source_for_the_roles_named(fill, fork_at):
    lines = call("mayor", town="TOWN"), call("write_cells", cells={"Mayor": "Ada Quill"})
    episode = fill(own("mayor", roles=["filler"]), *lines, fork_at=fork_at)
    _, finder, filler = episode.agents
    assert mayor_in(episode) == ("Ada Quill", f'mayor(town="{filler.assignment.row[0]}")')
    assert filler.move(filler.turns[0]) is Move.SEARCH and not finder.tools
    assert spec_of(filler).schemas[-1]["function"] == {
        "name": "mayor",
        "description": "Who governs a town.",
        "parameters": {
            "type": "object",
            "properties": {
                "town": {"description": "Its name.", "type": "string"},
                "year": {"default": 2020, "type": "integer"},
            },
            "required": ["town"],
            "additionalProperties": False,
        },
    }


def test_each_page_from_a_function_keeps_its_own_address(fill):
    episode = fill(own("minutes"), call("minutes", town="TOWN"), call("write_cells", cells={"Mayor": "Bo Reed"}))
    assert mayor_in(episode) == ("Bo Reed", "m/6")


def test_the_models_mistakes_go_back_to_it_and_the_functions_stop_the_run(fill):
    lines = call("mayor") + call("mayor", town="x", year=5) + call("major", town="x")
    assert [result.text for result in fill(own("mayor"), lines).agents[2].turns[0].results] == [
        "Error: mayor: town: Missing required argument",
        "Error: the register starts in 1900",
        "Error: there is no tool major. Did you mean mayor?",
    ]
    with pytest.raises(RuntimeError, match=r"user_tools\.py:broken failed") as raised:
        fill(own("broken"), call("broken", town="x"))
    assert isinstance(raised.value.__cause__, FileNotFoundError)


def test_an_mcp_servers_tools_are_called_and_its_death_is_an_outage(fill):
    server = {"agents.tools": [{"command": [sys.executable, str(TOOLS)], "prefix": "town_"}]}
    first = call("town_mayor", town="TOWN") + call("town_mayor", year="soon")
    episode = fill(server, first, call("town_search", query="it exits"))
    found, refused = episode.agents[2].turns[0].results
    assert found.text.endswith("\nAda Quill") and found.pages and refused.error
    assert episode.score is None and "MCP server" in episode.outage


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (own("vague"), "`town` must have a type"),
        (own("search"), "the name search is taken"),
        (own("os"), "must be a function with a docstring"),
        (own("mayor", url="http://127.0.0.1:1"), "one of function, command and url"),
        (own("mayor", role="filler"), "Did you mean agents.tools.roles"),
        ({"agents.tools": [{"command": ["./no-such-server"]}]}, "no MCP server answers at `./no-such-server`"),
        ({"agents.prompts": TOOLS.parent}, "is not a folder of prompts"),
    ],
)
def test_a_wrong_tool_or_prompt_is_refused_by_name(fill, settings, message):
    with pytest.raises(InputError, match=message):
        fill(settings)


def test_sft_encodes_stored_episodes_under_the_configs_prompts_and_tools(fill, random_qwen, tmp_path):
    (tmp_path / "filler.md").write_text("Fill {it} in.\n")
    agents = AgentsConfig(system="lean", prompts=tmp_path, tools=f"{TOOLS}:mayor")
    chat = load_chat_format(random_qwen, False)
    *_, filler = sft_samples(*reinstructed([fill({}, call("search", query="x"))], agents), "subagent", chat)
    assert "system\nFill {it} in.\n" in (text := chat.tokenizer.decode(filler.ids)) and "Who governs a town." in text
    assert all_prompts(agents.prompts)["filler-schema"] == "Fill {it} in."
    with pytest.raises(InputError, match=r"calls minutes, which agents\.tools lacks"):
        reinstructed([fill(own("minutes"), call("minutes", town="x"))], agents)
    with pytest.raises(InputError, match=r"played without batches\. Set agents\.rows_per_filler=1"):
        reinstructed([fill({}, call("search", query="x"))], AgentsConfig())
    (tmp_path / "filer.md").touch()
    with pytest.raises(InputError, match="Did you mean filler"):
        fill({"agents.prompts": tmp_path})


def test_an_evaluation_does_not_resume_with_other_prompts_or_schemas(towns, tmp_path):
    (prompt := tmp_path / "solver.md").write_text("Be quick.")
    (reworded := tmp_path / "reworded.py").write_text(TOOLS.read_text().replace("governs", "runs"))
    with chat_endpoint() as (model, requests):
        config = {"data": towns.folder, "model": model, "agents": {"system": "react", "prompts": tmp_path}}

        def evaluate(code):
            changes = ["eval.tasks=1", f"agents.tools={code}:mayor"]
            rowcall.evaluate(config, "served", overrides=changes, out=tmp_path / "eval", resume=True)

        evaluate(TOOLS)
        assert requests[0]["messages"][0]["content"].startswith("Be quick.\nIf a table")
        with pytest.raises(InputError, match=r"agents\.tool_schemas\.finder has changed"):
            evaluate(reworded)
        prompt.write_text("Be slow.")
        with pytest.raises(InputError, match=r"agents\.prompts\.solver has changed"):
            evaluate(TOOLS)


def test_a_checkpoint_is_evaluated_and_exported_with_what_it_was_trained_with(configure, recipe, tmp_path):
    config = configure({"agents.prompts": {"filler": "As trained."}}, own("mayor", roles=["filler"]))
    checkpoint = write_checkpoint(config.out / "sft" / "adapter", config)
    (reworded := tmp_path / "reworded.py").write_text(TOOLS.read_text().replace("governs", "runs"))
    since = rowcall.load_config(config, {"agents.prompts.filler": "Edited.", "agents.tools": f"{reworded}:mayor"})
    named = resolve_candidates([str(checkpoint)], since, ())[str(checkpoint)]
    for agents in (with_tool_schemas(own).agents for own in (named, stages_of(since)["sft"])):
        assert agents.prompts == {"filler": "As trained."} and list(agents.tool_schemas) == ["filler"]
        assert agents.tool_schemas["filler"][0]["function"]["description"] == "Who governs a town."
    exported = (rowcall.export(checkpoint, tmp_path / "export") / "agents.json").read_text()
    filler = json.loads(exported)["roles"]["filler"]
    assert (filler["instructions"], filler["tools"][-1]["function"]["name"]) == ("As trained.", "mayor")
    assert TOOLS.name not in exported


def test_opening_a_checkpoint_or_an_export_runs_nothing_that_it_names(configure, towns, tmp_path):
    checkpoint = write_checkpoint(tmp_path / "checkpoint", configure(own("mayor")))
    export, ran = rowcall.export(checkpoint, tmp_path / "export"), tmp_path / "ran"
    (code := tmp_path / "code.py").write_text(f"open({str(ran)!r}, 'w')")
    tools = [{"function": f"{code}:mayor"}, {"command": [sys.executable, str(code)]}]
    for file, *keys in ((checkpoint / "rowcall.json", "config", "agents"), (export / "agents.json", "limits")):
        section = content = json.loads(file.read_text())
        for key in keys:
            section = section[key]
        section["tools"] = tools
        file.write_text(json.dumps(content))

    async def open_it():
        async with rowcall.open_export(export, towns.folder):
            pass

    for use in (
        lambda: rowcall.evaluate(models=checkpoint, out=tmp_path / "eval"),
        lambda: rowcall.evaluate(models=export, overrides={"data": towns.folder}, out=tmp_path / "eval"),
        lambda: rowcall.ask("Who?", checkpoint, docs=towns.folder),
        lambda: asyncio.run(open_it()),
    ):
        with pytest.raises(InputError, match=r"trained with the tool mayor\(town, year\)\. Code that a checkpoint"):
            use()
    rowcall.export(checkpoint, tmp_path / "again")
    manifest = json.loads((checkpoint / "rowcall.json").read_text())
    manifest["config"]["search"]["engine"] = f"{code}:Engine"
    (checkpoint / "rowcall.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"search\.engine"):
        rowcall.evaluate(models=checkpoint, overrides=own("mayor"), out=tmp_path / "eval")
    assert not ran.exists()
