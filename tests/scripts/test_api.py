"""`import rowcall`, and the examples."""

import asyncio
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import call, chat_endpoint

import rowcall
from rowcall.configs.errors import InputError
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.episode import Episode
from rowcall.rollout.store.jsonl import read_jsonl

EXAMPLES = Path(__file__).parents[2] / "examples"


def in_a_notebook(cell):
    async def run():
        return cell()

    return asyncio.run(run())


def write_yaml(path, **settings):
    path.write_text(yaml.safe_dump(settings))
    return path


def test_importing_rowcall_imports_nothing_else_and_its_names_need_no_torch():
    program = (
        "import sys, rowcall; assert 'pydantic' not in sys.modules; "
        "[getattr(rowcall, name) for name in rowcall.__all__]; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_ctrl_c_cancels_a_blocking_job_and_lets_it_clean_up():
    cleaned = []

    async def job():
        try:
            await asyncio.sleep(0.3)  # until the caller is waiting for it
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.Future()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            run_blocking(job())
    finally:
        signal.signal(signal.SIGINT, handler)
    assert cleaned


def test_the_training_example_runs_in_a_notebook_with_own_prompts_and_tools(recipe, tmp_path, monkeypatch, capsys):
    tool = f"agents.tools={EXAMPLES / 'custom_tool.py'}:airport"
    sizes = ["sft.tasks=2", "grpo.steps=1", "eval.tasks=1"]
    settings = [f"out={tmp_path}", "agents.prompts.finder=Find rows.", tool, *sizes]
    monkeypatch.setattr(sys, "argv", ["example", str(recipe), *settings])
    in_a_notebook(lambda: runpy.run_path(str(EXAMPLES / "train_evaluate_export.py")))
    assert "grpo: Item-F1" in capsys.readouterr().out and "Find rows." in (tmp_path / "export/agents.json").read_text()
    played = read_jsonl(tmp_path / "grpo" / "episodes" / "step-000001.jsonl", Episode)
    finder = next(agent for episode in played for agent in episode.agents[1:])
    assert (finder.instructions, finder.tools[0]["function"]["name"]) == ("Find rows.", "airport")

    reworded = tmp_path / "reworded.py"
    reworded.write_text((EXAMPLES / "custom_tool.py").read_text().replace("Look up", "Find"))
    for change in ("agents.prompts.finder=Other.", f"agents.tools={reworded}:airport"):
        with pytest.raises(InputError, match="has changed since"):
            rowcall.grpo(rowcall.load_config(recipe, [*settings, change]), resume=True)


def test_the_tool_example_answers_from_its_tool(towns, tmp_path):
    lines = call("airport", code="osl"), lambda page: call("answer", answer=page.rpartition("Time zone: ")[2])
    with chat_endpoint(*lines) as (model, _):
        arguments = [EXAMPLES / "custom_tool.py", write_yaml(tmp_path / "m.yaml", model=model), towns.folder, "Zone?"]
        printed = subprocess.check_output([sys.executable, *arguments], text=True, cwd=tmp_path)
    assert printed.startswith("Europe/Oslo [Oslo")


def test_score_works_in_a_notebook(tmp_path):
    (gold := tmp_path / "gold.csv").write_text("Town,Tree\nAby,oak\nBex,elm\n")
    (answer := tmp_path / "answer.csv").write_text("Town,Tree\nAby,oak\nBex,fir\n")
    assert in_a_notebook(lambda: rowcall.score(gold, str(answer), "Town"))["item_f1"] == 0.75


def test_an_answer_leaves_none_of_the_documents_text_beside_it(tmp_path):
    (docs := tmp_path / "private").mkdir()
    (docs / "mill.txt").write_text("Alder Mill is in Aby. The safe opens with hornbeam.")
    (docs / "pay.txt").write_text("Salaries: hornbeam.")
    lines = call("search", query="mill"), lambda page: f"<think>{page}</think>{page}" + call("answer", answer="Aby")
    with chat_endpoint(*lines) as (model, _):
        config, out = {"model": model, "agents": {"system": "react"}}, tmp_path / "share" / "a.csv"
        answer = in_a_notebook(lambda: rowcall.ask("Where is the mill?", config=config, docs=docs, out=out))
    assert answer.rows[0]["Answer"].source == "mill.txt"
    left = [path for path in out.parent.rglob("*") if path.is_file()]
    assert out in left and not any(b"hornbeam" in path.read_bytes() for path in left)


@pytest.fixture
def evaluating(towns, tmp_path, monkeypatch):
    """Evaluates YAML files that name a chat endpoint, into one folder."""
    monkeypatch.chdir(tmp_path)
    with chat_endpoint() as (model, requests):
        write_yaml(tmp_path / "a.yaml", model=model | {"name": "a"})
        write_yaml(tmp_path / "b.yaml", model=model | {"name": "b"}, sampling={"temperature": 0.2})
        write_yaml(tmp_path / "c.yaml", model=model | {"name": "c"}, seed=1)

        def evaluate(*names, config=None, **changes):
            settings = {"data": towns.folder, "agents.system": "react", "eval.tasks": 1} | changes
            return rowcall.evaluate(config, names, overrides=settings, out="eval", resume=True)

        yield evaluate, requests


def test_a_resumed_report_keeps_the_earlier_models_and_each_has_its_own_sampling(evaluating):
    evaluate, requests = evaluating
    evaluate("a.yaml")
    report = evaluate("b.yaml")
    assert list(report.models) == ["a.yaml", "b.yaml"] and len(report.gains) == 1
    assert [(request["model"], request["temperature"]) for request in requests] == [("a", 0.7), ("b", 0.2)]
    assert "a.yaml has played 1 of the 2 episodes" in evaluate("b.yaml", eval={"trials": 2}).notes[-1]
    with pytest.raises(InputError, match="made with seed=0"):
        evaluate("c.yaml")
    with pytest.raises(InputError, match=r"c\.yaml sets seed=1, but all models share seed=0"):
        evaluate("c.yaml", config={"seed": 0})


def test_two_spellings_of_one_model_are_never_both_played(evaluating, tmp_path):
    evaluate, requests = evaluating
    with pytest.raises(InputError, match="are the same model"):
        evaluate("a.yaml", tmp_path / "a.yaml")
    evaluate("a.yaml")
    assert list(evaluate("./a.yaml").models) == ["a.yaml"] and len(requests) == 1
