"""A user's own questions as a data set."""

import csv
import json
from collections import Counter

import pytest
from typer.testing import CliRunner

from rowcall.configs.errors import InputError
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.formats import import_data
from rowcall.scripts.commands.data import app

GOLD = Table(("Mill", "Year", "Sacks"), (("Ebb", "1901", "40"), ("Ebb", "1902", "55")))
MARKDOWN = "| Mill | Year | Sacks |\n|---|---|---|\n| Ebb | 1901 | 40 |\n| Ebb | 1902 | 55 |"


def jsonl(path, *records):
    path.write_text("\n".join(map(json.dumps, records)))
    return str(path)


def test_questions_keep_their_splits_and_their_answers_stay_out_of_the_corpus(tmp_path):
    (tmp_path / "ebb.txt").write_text("Ebb mill ground 40 sacks in 1901, and 55 in 1902.")
    (tmp_path / "sacks.csv").write_text("Mill,Year,Sacks\nEbb,1901,40\nEbb,1902,55")
    jsonl(tmp_path / "train.jsonl", {"question": "Which mill?", "answer": ["Ebb", "Ebb mill"]})
    with (tmp_path / "test.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [["Question", "Answer", "Gold", "Split"], ["When?", 1901, "", "Dev"], ["Sacks?", "", "sacks.csv", ""]]
        csv.writer(file, delimiter=";").writerows([*rows, ["By Mill and Year, how many Sacks?", "", MARKDOWN, ""]])
    options = ["--docs", tmp_path, "--key", "mill", "--key", "year", "--out", tmp_path / ".data"]
    result = CliRunner().invoke(
        app, list(map(str, ["import", "questions", tmp_path, *options])), catch_exceptions=False
    )
    assert "sacks.csv: it holds the answers" in result.stdout
    dataset = Dataset(tmp_path / ".data")
    assert [(task.split, task.question, task.answers or (task.key, task.gold)) for task in dataset.tasks.values()] == [
        ("validation", "When?", ("1901",)),
        ("test", "Sacks?\n\nGive a table with the columns Mill | Year | Sacks.", (("Mill", "Year"), GOLD)),
        ("test", "By Mill and Year, how many Sacks?", (("Mill", "Year"), GOLD)),
        ("train", "Which mill?", ("Ebb", "Ebb mill")),
    ]
    assert [page.url for page, _ in dataset.corpus.search("ebb", 5)] == ["ebb.txt"]


@pytest.mark.parametrize(
    "gold",
    [
        {"gold": {"columns": GOLD.columns, "rows": [["Ebb", 1901, 40], ["Ebb", 1902, 55]]}},
        {"gold": [{"Mill": "Ebb", "Year": 1901, "Sacks": 40}, {"Mill": "Ebb", "Sacks": 55, "Year": 1902}]},
        {"answer": MARKDOWN},
    ],
)
def test_a_gold_table_may_be_written_in_the_record(tmp_path, gold):
    [task] = import_data("questions", jsonl(tmp_path / "q.jsonl", {"question": "?", "key": "Year", **gold})).tasks
    assert (task.gold, task.key) == (GOLD, ("Year",))


def test_questions_without_splits_are_divided(tmp_path):
    source = jsonl(tmp_path / "q.jsonl", *({"question": f"Why {n}?", "answer": "[sic]"} for n in range(20)))
    tasks = import_data("questions", source).tasks
    assert Counter(task.split for task in tasks) == {"train": 14, "validation": 2, "test": 4}
    assert tasks[0].answers == ("[sic]",)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"question": "A?", "answer": "a", "split": "test"}, "line 2 repeats the question of"),
        ({"question": "B?", "answer": "b"}, "line 2 has no split"),
        ({"question": "B?", "answer": "b", "split": "spare"}, "line 2: there is no split spare"),
        ({"question": "B?", "split": "test"}, "line 2: a question needs either"),
        ({"question": "B?", "gold": "lost.csv"}, "line 2: gold is neither"),
        ({"question": "B?", "gold": MARKDOWN, "key": "Mills"}, "no column Mills. Did you mean Mill?"),
    ],
)
def test_a_bad_question_is_refused_with_its_line(tmp_path, second, message):
    with pytest.raises(InputError, match=message):
        import_data(
            "questions", jsonl(tmp_path / "q.jsonl", {"question": "A?", "answer": "a", "split": "train"}, second)
        )
