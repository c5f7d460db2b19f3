"""The benchmarks' formats, on small made-up files of the same shape."""

import base64
import csv
import hashlib
import itertools
import json

import openpyxl
import pyarrow
import pytest
from helpers import Script, call, play_script
from pyarrow import parquet

from rowcall.configs.errors import InputError
from rowcall.configs.load import build_config
from rowcall.rewards.scorer.cells import Rule
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.formats import import_data
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.scoring.responses import read_responses, write_responses
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.store.jsonl import read_jsonl, write_jsonl
from rowcall.rollout.trials import every_trial, play_scripted

QUESTION, ANSWER, CANARY = "哪座城市建在七座山上？", "罗马城", "DO NOT TRAIN 1234"
EVALUATION = {
    "required": ["cityname", "people"],
    "unique_columns": ["cityname"],
    "eval_pipeline": {"people": {"preprocess": ["extract_number"], "metric": ["number_near"], "criterion": 0.1}},
}


def save(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows([records[0], *(record.values() for record in records)])
    else:
        path.write_text(json.dumps(records) if path.suffix == ".json" else "\n".join(map(json.dumps, records)))


def xor(text, key):
    return base64.b64encode(bytes(a ^ b for a, b in zip(text.encode(), itertools.cycle(key)))).decode()


def test_widesearch_takes_the_required_columns_and_counts_tasks_without_gold(tmp_path):
    specs = [
        {"instance_id": f"ws_{n}", "query": "?", "evaluation": e}
        for n, e in enumerate([json.dumps(EVALUATION), EVALUATION])
    ]
    save(tmp_path / "widesearch.jsonl", specs)
    with pytest.raises(InputError, match=r"has 2 tasks, but .* none of their gold tables, such as ws_0\.csv"):
        import_data("widesearch", str(tmp_path))
    save(tmp_path / "widesearch_gold" / "ws_1.csv", [{"Note": "x", "People": "NA", "City Name": "Oslo"}])
    imported = import_data("widesearch", str(tmp_path / "widesearch.jsonl"))
    [task] = imported.tasks
    assert (task.split, task.key, task.gold) == (
        "test",
        ("City Name",),
        Table(("City Name", "People"), (("Oslo", "NA"),)),
    )
    assert task.rules == {"People": Rule(("number_near",), ("extract_number",), 0.1)}
    assert imported.skipped == {"without a gold table": 1}


def test_a_hub_name_is_downloaded_as_a_data_set(tmp_path, monkeypatch):
    save(tmp_path / "2023" / "validation" / "metadata.parquet", [
        {"task_id": "a", "Question": "?", "Level": "1", "Final answer": "17", "file_name": ""},
        {"task_id": "b", "Question": "?", "Level": "2", "Final answer": "x", "file_name": "sheet.xlsx"},
        {"task_id": "c", "Question": "?", "Level": "3", "Final answer": "?", "file_name": ""},
    ])  # fmt: skip
    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *name, **how: asked.append((name, how)) or tmp_path)
    imported = import_data("gaia", "gaia-benchmark/GAIA")
    assert [(task.id, task.answers, task.stratum) for task in imported.tasks] == [("a", ("17",), "level 1")]
    assert imported.skipped == {"with a hidden answer": 1, "with an attachment": 1}
    assert asked == [
        (("gaia-benchmark/GAIA",), {"repo_type": "dataset", "allow_patterns": ["*/validation/metadata.*"]})
    ]
    with pytest.raises(InputError, match="no such file or folder"):
        import_data("gaia", str(tmp_path / "typo"))


def test_wideseek_mixes_tables_and_short_answers_and_keeps_widesearch_out_of_training(tmp_path):
    table = "```markdown\n| City Name | People |\n|---|---|\n| Oslo | 7 |\n```"
    wide = {"question": "wide", "answer": table, "unique_columns": ["City Name"]}
    deep = [
        {"question": f"deep {n}", "answer": ["x", "y"], "unique_columns": None, "is_markdown": False} for n in range(20)
    ]
    converted = {"question": "ws", "answer": table, "instance_id": "ws_en_001", "evaluation": json.dumps(EVALUATION)}
    save(tmp_path / "width_20k.jsonl", [wide, {**wide, "question": "broken", "unique_columns": ["Town"]}])
    save(tmp_path / "hybrid_20k.jsonl", [{**wide, "is_markdown": True}, converted, *deep])
    imported = import_data("wideseek", str(tmp_path))
    tasks = {task.question: task for task in imported.tasks}
    assert len(imported.tasks) == 22 and list(imported.skipped.values()) == [1]
    assert tasks["wide"].gold.rows == (("Oslo", "7"),) and tasks["deep 0"].answers == ("x", "y")
    assert tasks.pop("ws").split == "test" and {task.split for task in tasks.values()} == {"train", "validation"}


@pytest.mark.parametrize("file", ["wiki_webpages.jsonl", "wiki_corpus.jsonl"])
def test_wiki_2018_is_read_a_page_at_a_time(tmp_path, file):
    save(tmp_path / "hybrid_20k.jsonl", [{"question": "Where?", "answer": "Oslo"}])
    urls = [
        "https://en.wikipedia.org/w/index.php?title=AC%2FDC%20Live&oldid=8",
        "https://en.wikipedia.org/wiki/AC/DC_Live",
    ]
    save(tmp_path / file, [*({"id": "1", "url": url, "contents": "An album."} for url in urls), {"contents": "?"}])
    pages = iter(import_data("wideseek", str(tmp_path / "hybrid_20k.jsonl"), documents=tmp_path).pages)
    assert [(page.title, page.address) for page in (next(pages), next(pages))] == [("AC/DC Live", url) for url in urls]
    with pytest.raises(InputError, match=f"{file}, line 3: url"):
        next(pages)


def test_wideseeks_test_set_calls_the_question_a_query(tmp_path):
    save(tmp_path / "test.jsonl", [{"query": "Where?", "answer": "Oslo"}])
    assert [(task.question, task.split) for task in import_data("wideseek", str(tmp_path)).tasks] == [
        ("Where?", "test")
    ]


def test_a_clone_of_browsecomp_zh_is_read_from_its_workbook_and_not_its_sample(tmp_path):
    key, book = hashlib.sha256(CANARY.encode()).digest(), openpyxl.Workbook()
    for row in [
        ["Question", "Answer", "canary"],
        *([xor(f"{QUESTION}{n}", key), xor(ANSWER, key), CANARY] for n in "12"),
    ]:
        book.active.append(row)
    book.save(tmp_path / "browsecomp-zh-encrypted.xlsx")
    (tmp_path / "test.json").write_text(json.dumps([{"Question": QUESTION, "Answer": ANSWER, "canary": CANARY}]))
    assert [task.question for task in import_data("browsecomp-zh", str(tmp_path)).tasks] == [QUESTION + n for n in "12"]


@pytest.mark.parametrize("format", ["browsecomp-zh", "xbench"])
def test_an_encrypted_set_is_never_written_in_plain_text(tmp_path, format):
    if format == "xbench":
        fields = {"id": 1, "prompt": xor(QUESTION, CANARY.encode()), "answer": xor(ANSWER, CANARY.encode())}
    else:
        key = hashlib.sha256(CANARY.encode()).digest()
        fields = {"Topic": xor("地理", key), "Question": xor(f" {QUESTION}\n", key), "Answer": xor(ANSWER, key)}
    source, out = tmp_path / ("DeepSearch-2505.csv" if format == "xbench" else "test.parquet"), tmp_path / "out"
    save(source, [fields | {"canary": CANARY}])
    Dataset.write(out, import_data(format, str(tmp_path)).tasks, [Page("Any", "text")])
    dataset = Dataset(out)
    [task] = dataset.split("test")
    episode = play_script(dataset, Script(solver=[call("answer", answer=ANSWER)]), task)
    write_jsonl(out / "episodes.jsonl", [episode])
    write_responses(out / "responses.jsonl", [episode], Dataset(out))

    assert (task.question, episode.score.success) == (QUESTION, 1)
    assert list(read_jsonl(out / "episodes.jsonl", Episode)) == [episode]
    assert next(read_responses(out / "responses.jsonl", dataset)).response == ANSWER
    for path in out.glob("*.jsonl"):
        text = str([json.loads(line) for line in path.read_text().splitlines()])
        assert QUESTION not in text and ANSWER not in text

    save(source, [fields | {"canary": "another"}])
    with pytest.raises(InputError, match="record 1: the text does not decrypt"):
        import_data(format, str(source))


def test_hotpotqa_from_the_hub_keeps_the_authors_split(tmp_path):
    def question(id):
        context, facts = {"title": [id], "sentences": [["One.", " Two."]]}, {"title": [id], "sent_id": [0]}
        return {
            "id": id,
            "question": "?",
            "answer": "Two",
            "type": "bridge",
            "context": context,
            "supporting_facts": facts,
        }

    save(tmp_path / "distractor" / "train-00000-of-00002.parquet", [question(f"t{n}") for n in range(20)])
    save(tmp_path / "distractor" / "validation-00000-of-00001.parquet", [question("v")])
    imported = import_data("hotpotqa", str(tmp_path))
    assert [task.id for task in imported.tasks if task.split == "test"] == ["v"]
    assert Page("v", "One. Two.") in imported.pages and imported.tasks[0].stratum == "hotpot_bridge"


@pytest.mark.parametrize("format", ["musique", "hotpotqa"])
def test_multi_hop_questions_can_be_answered_from_their_corpus(upstream, tmp_path, format):
    imported = import_data(format, str(upstream / "multihop"))
    dataset = Dataset.write(tmp_path, imported.tasks, imported.pages)
    config = build_config({"data": tmp_path, "out": ".", "model": {"name": "none"}}, [], "test")
    episodes = play_scripted(Demonstrator.policies, every_trial(dataset.tasks.values(), 1), dataset, config, format)
    assert len(episodes) == 100 and sum(episode.score.success for episode in episodes) > 70
    assert len({(task.family, task.split) for task in imported.tasks}) == len({task.family for task in imported.tasks})


def test_a_solver_is_scored_on_its_answer_and_not_on_what_it_read_or_thought(towns):
    town, colour = towns.split("train")[0].gold.rows[0][:2]
    task, search = Task("t", "test", f"Is it {colour}?", answers=(colour,)), call("search", query=town)
    replies = (
        [search, f"<think>{colour}</think>"],
        [search] * 20,
        [search, call("answer", answer=colour)],
        [f"Answer: {colour}"],
    )
    assert [play_script(towns, Script(solver=lines), task).score.item_f1 for lines in replies] == [0, 0, 1, 1]
