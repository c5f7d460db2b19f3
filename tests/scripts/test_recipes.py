"""The GPU recipes from import to export, with tiny models and small samples in the published formats."""

import json
import os
import shlex
from urllib.parse import quote

import pytest
from helpers import metrics, rowcall, threaded_server

from rowcall.configs.load import load_config
from rowcall.rewards.scorer.markdown import write_table
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.formats import import_data
from rowcall.rollout.episode import Episode
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.store.jsonl import read_jsonl, write_jsonl

ON_A_CPU = shlex.split(
    "hardware.gpus=0 model.context=1500 model.max_tokens=96 model.serve.replicas=1 lora.rank=4 "
    "teacher.context=1500 teacher.max_tokens=96 teacher.thinking=false teacher.serve.replicas=1 "
    "agents.system=lean agents.rows_per_filler=1 agents.hits=1 agents.planner_turns=4 agents.subagent_turns=3 "
    "agents.subagents=6 sft.tasks=5 sft.teacher_trials=2 sft.min_item_f1=0 sft.episodes_per_step=3 "
    "sft.pack_tokens=1500 grpo.pack_tokens=1500 grpo.steps=2 grpo.group_size=2 grpo.groups_per_step=1 "
    "grpo.dispatch_groups=2 grpo.dispatch_tasks=1 validation.tasks=1 eval.tasks=2 eval.trials=1"
)


def imported(format, source, out, documents=None):
    found = import_data(format, str(source), documents=documents)
    return Dataset.write(out, found.tasks, found.pages)


def launched(recipe, qwen, folder, *arguments):
    models = [f"model.name={qwen}", f"teacher.name={qwen}"]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    result = rowcall("launch", recipe, *ON_A_CPU, *models, *arguments, "--json", cwd=folder, env=environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


@pytest.fixture
def slow(request):
    if not request.config.getoption("--recipes"):
        pytest.skip("pass --recipes")


@pytest.fixture
def wideseek(towns, qwen, tmp_path):
    """Launches wideseek-4b. A stand-in for RLinf's retrieval server takes the place of the web."""
    wide = [
        {"question": task.question, "answer": f"```markdown\n{write_table(task.gold)}\n```", "is_markdown": True}
        | {"unique_columns": list(task.key)}
        for task in towns.split("train")
    ]
    deep = [
        {"question": f"What colour is {town}?", "answer": [colour], "unique_columns": None, "is_markdown": False}
        for town, colour, *_ in towns.split("train")[0].gold.rows
    ]
    pages = [
        {"url": f"https://en.wikipedia.org/w/index.php?title={quote(page.title)}", "contents": page.text}
        for page in read_jsonl(towns.folder / "corpus.jsonl", Page)
    ]
    write_jsonl(tmp_path / "train" / "hybrid_20k.jsonl", wide + deep)
    write_jsonl(tmp_path / "wiki" / "wiki_webpages.jsonl", pages)
    imported("wideseek", tmp_path / "train", tmp_path / "data" / "wideseek", tmp_path / "wiki")

    specs = []
    for number, task in enumerate(towns.split("test")):
        rules = {column: {"metric": ["llm_judge"], "criterion": "The same."} for column in task.gold.columns[1:]}
        evaluation = {"required": task.gold.columns, "unique_columns": task.key, "eval_pipeline": rules}
        specs.append(
            {"instance_id": f"ws_en_{number:03}", "query": task.question, "evaluation": json.dumps(evaluation)}
        )
        (gold := tmp_path / "test" / "widesearch_gold").mkdir(parents=True, exist_ok=True)
        (gold / f"ws_en_{number:03}.csv").write_text("\n".join(map(",".join, [task.gold.columns, *task.gold.rows])))
    write_jsonl(tmp_path / "test" / "widesearch.jsonl", specs)
    imported("widesearch", tmp_path / "test", tmp_path / "data" / "widesearch")

    def retrieve(path, body):
        if path != "/retrieve":
            return 200, {"result": [None]}
        hits = towns.corpus.search(json.loads(body)["queries"][0], 1)
        return 200, {"result": [[{"contents": f"{page.title}\n{page.text}", "url": page.title} for page, _ in hits]]}

    with threaded_server(retrieve) as url:
        own = [f"judge.name={qwen}", "judge.context=1500", "sft.ranks=1", "grpo.ranks=1"]
        own += ["eval.search.engine=retriever", f"eval.search.url={url}"]
        yield lambda *arguments: launched("wideseek-4b", qwen, tmp_path, *own, *arguments)


def test_a_smoke_test_of_wideseek_4b_trains_on_the_longest_conversation_and_leaves_the_run_unused(wideseek, tmp_path):
    outcome, said = wideseek("--smoke")
    out = tmp_path / "runs" / "wideseek-4b"
    assert sorted(path.name for path in out.iterdir()) == [".lock", ".smoke"]
    for stage in ("sft", "grpo"):
        assert [step["step/forwarded_tokens"] >= 1500 for step in metrics(out / ".smoke" / stage)] == [True, True]
    played = list(read_jsonl(out / ".smoke" / "eval" / "grpo" / "episodes.jsonl", Episode))
    assert [(episode.task_id[:3], episode.score.unjudged) for episode in played] == [("ws_", 0)] * 2
    assert list(outcome["report"]["models"]) == ["base", "sft", "grpo"]
    assert said.count("left in this phase") == 5


def test_wideseek_4b_runs_to_its_export(slow, wideseek, tmp_path):
    outcome, _ = wideseek()
    taught = read_jsonl(tmp_path / outcome["out"] / "sft" / "episodes.jsonl", Episode)
    read = {page for episode in taught for turn in episode.turns() for result in turn.results for page in result.pages}
    assert read and all(page.startswith("https://en.wikipedia.org/") for page in read)
    assert "test tasks of widesearch" in (tmp_path / outcome["export"] / "README.md").read_text()


@pytest.mark.parametrize("flags", [[], ["--smoke"]])
def test_the_pipeline_runs_to_its_exports_and_its_teacher_plays_once(slow, towns, qwen, tmp_path, flags):
    questions = [
        {
            "id": f"2hop__{town}",
            "question": f"What colour is {town}?",
            "answer": colour,
            "paragraphs": [{"title": town, "paragraph_text": f"Colour: {colour}.", "is_supporting": True}],
            "question_decomposition": [{"question": town, "answer": colour}],
        }
        for task in towns.split("train")[:3]
        for town, colour, *_ in task.gold.rows
    ]
    write_jsonl(tmp_path / "musique_ans_v1.0_train.jsonl", questions)
    deep = imported("musique", tmp_path / "musique_ans_v1.0_train.jsonl", tmp_path / "data" / "musique")
    partners = ["serve.replicas=1", "context=1500", "max_tokens=96"]
    own = [f"runs.{run}.partner.{setting}" for run in ("planner", "subagent-grpo") for setting in partners]
    own += [f"data={towns.folder}", "runs.subagent.sft.ranks=2", "runs.planner.sft.ranks=1"]
    outcome, said = launched("pipeline", qwen, tmp_path, *own, "runs.subagent-grpo.grpo.ranks=2", *flags)
    outs = [tmp_path / run["out"] for run in outcome["runs"]]
    assert all((out / "export" / "agents.json").is_file() for out in outs) and said.count(": teach") == 1
    chosen = [(out / "sft" / "episodes.jsonl").read_bytes() for out in outs[:2]]
    assert chosen[0] == chosen[1] and any(id.encode() in chosen[0] for id in deep.tasks)
    last = load_config(outs[2] / "eval" / "grpo" / "config.yaml")
    assert (last.model.context, last.partner.adapter) == (65536, outs[1] / "grpo" / "adapter")
