"""`rowcall score` on files as people save them."""

import asyncio
import datetime
import json
import subprocess
import sys

import openpyxl
import pytest
from helpers import rowcall

from rowcall.configs.errors import InputError
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.conventions import Conventions
from rowcall.rollout.answering.files import Answer, Cell, writer_for
from rowcall.rollout.data import spreadsheets
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.scoring.submissions import score_files, score_responses

CLEAN = (
    'City,People,Founded,Code\nOslo,1234.5,2020-03-04,007\n"Paris, TX",25000,1999-12-25,NA\n北京,3.5,2001-01-02,50%\n'
)
MARKDOWN = "Notes | first\n\n" + "".join(
    f"| {line} |\n"
    for line in (
        "**City** | People | Founded | Code",
        ":-- | --: | - | -",
        "Oslo | 1,234.5 | 4 March 2020 | 007",
        "Paris, TX | 25k | Dec 25, 1999 | N/A",
        "北京 | 3.50 | 2001年1月2日 | 50 %",
    )
)
EUROPEAN = (
    "City;People;Founded;Code\nOslo;1.234,5;04/03/2020;007\nParis, TX;25.000;25/12/1999;NA\n北京;3,5;02/01/2001;50%\n"
)
SAVED = {
    "bom.csv": "\ufeff" + CLEAN,
    "windows.CSV": CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "titled.csv": "City,,,\nExported on 5 May; by me\n,,,\n\n" + CLEAN + ",,,\n\n",
    "shouting.csv": CLEAN.upper(),
    "spaced.csv": CLEAN.replace(",", ", ").replace("\n", "\n\n"),
    "margins.csv": "".join(f"{number or ''},{line},,\n" for number, line in enumerate(CLEAN.splitlines())),
    "joined.csv": CLEAN.replace("北京", "City,People,Founded,Code\n北京"),
    "tabs.tsv": CLEAN.replace(",", "\t").replace("\t TX", ", TX"),
    "european.csv": "sep=;\n" + EUROPEAN,
    "pasted.csv": f"```csv\n{CLEAN}```\n",
    "notes.md": MARKDOWN,
    "reply.txt": MARKDOWN,
}


@pytest.fixture
def score(tmp_path):
    def run(gold, answer, key=("city",), **conventions):
        paths = []
        for side, file in (("gold", gold), ("answer", answer)):
            name, content = file if isinstance(file, tuple) else ("table.csv", file)
            paths.append(tmp_path / f"{side}-{name}")
            paths[-1].write_bytes(content if isinstance(content, bytes) else content.encode())
        return asyncio.run(score_files(*paths, key, Conventions(**conventions), None))

    return run


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    sheet = book.create_sheet()
    for row in (
        ["Cities"], [], [None, "City", "People", "Founded", "Code"],
        [None, "Oslo", 1234.5, datetime.date(2020, 3, 4), 7], [],
        [None, "Paris, TX", 25000.0, datetime.datetime(1999, 12, 25), "NA"],
        [None, "北京", 3.5, "2001-01-02", 0.5],
    ):  # fmt: skip
        sheet.append(row)
    sheet["E4"].number_format, sheet["E7"].number_format = "000", "0%"
    book.save(tmp_path / "book.xlsx")
    return "book.xlsx", (tmp_path / "book.xlsx").read_bytes()


@pytest.mark.parametrize("name", [*SAVED, "xlsx"])
def test_a_file_as_saved_scores_like_a_clean_one(score, workbook, name):
    saved = workbook if name == "xlsx" else (name, SAVED[name])
    for files in ((CLEAN, saved), (saved, CLEAN), (saved, saved)):
        assert score(*files)["success"] == 1
    assert score(saved, CLEAN.replace("25000", "25001"))["item_f1"] == pytest.approx(11 / 12)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".md", ".json"])
def test_what_run_wrote_is_scored_without_its_sources(score, tmp_path, suffix):
    values = [("Oslo", "+47 22 33"), ("Rome [old]", "@rome"), ("Bern", None)]
    rows = [{"City": Cell(city, "a.txt"), "Contact": Cell(contact, "b.txt")} for city, contact in values]
    writer_for(path := tmp_path / f"out{suffix}")(Answer("q", "", ["City", "Contact"], rows, "done"))
    written, gold = (path.name, path.read_bytes()), "City,Contact\nOslo,+47 22 33\nRome [old],@rome\nBern,031\n"
    assert score(gold, written)["item_f1"] == pytest.approx(5 / 6)
    assert suffix == ".json" or score(written, gold)["item_f1"] == pytest.approx(5 / 6)


def test_an_unclosed_quote_spoils_one_cell(score):
    assert score(CLEAN, CLEAN.replace(",007", ',"007 and').replace('"Paris, TX"', "Paris TX"))[
        "row_f1"
    ] == pytest.approx(2 / 3)


def test_an_ambiguous_spelling_is_not_guessed_in_silence(score):
    files = "city,on,n\nOslo,2020-03-04,1234\n", "city;on;n\nOslo;04/03/2020;1.234\n"
    notes = " ".join(score(*files)["notes"])
    assert score(*files)["item_f1"] == pytest.approx(1 / 3) and "--day-first" in notes and "--decimal-comma" in notes
    assert score(*files, day_first=True, decimal_comma=True)["success"] == 1


@pytest.mark.parametrize(
    ("saved", "note"),
    [
        (CLEAN + "Total,26238,,\n", "a row of totals"),
        (CLEAN.replace("Code\n", "Code\n,thousands,,\n"), "a row of units"),
    ],
)
def test_rows_of_totals_and_units_are_left_out_and_noted(score, saved, note):
    for result in (score(CLEAN, saved), score(saved, CLEAN)):
        assert result["item_f1"] == 1 and note in " ".join(result["notes"])
    assert score(saved, saved)["notes"] == []


def test_a_false_row_without_a_key_still_costs(score):
    assert score(CLEAN, CLEAN.replace("Code\n", "Code\n,12,2020-01-01,x\n"))["item_precision"] == pytest.approx(3 / 4)


def test_dates_saved_as_day_counts_are_dates(score):
    saved = CLEAN.replace("2020-03-04", "43894").replace("1999-12-25", "36519").replace("2001-01-02", "36893")
    assert score(CLEAN, saved)["item_f1"] == score(saved, CLEAN)["item_f1"] == 1
    assert score(CLEAN, saved.replace("43894", "43895"))["item_f1"] == pytest.approx(11 / 12)


def test_years_and_counts_are_not_taken_for_day_counts(score):
    assert score("city,on\nOslo,1905-07-12\n", "city,on\nOslo,2020\n")["item_f1"] == 0.5
    assert score("city,people\nOslo,43894.0\n", "city,people\nOslo,43894\n")["item_f1"] == 1


def test_padding_with_nul_changes_nothing(score):
    assert score(CLEAN, CLEAN.replace("Oslo", "Oslo\0\0"))["item_f1"] == 1


def test_other_columns_score_nothing_and_the_note_says_why(score):
    result = score(CLEAN, CLEAN.replace("People", "Area"))
    assert result["item_f1"] == 0 and "has the columns City | Area" in result["notes"][0]


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        ("Town,n\nOslo,1\n", "has no column city. Choose from: Town, n"),
        ("", "It holds no table"),
        ("city,n\n", "no rows"),
        ("city,n,N\nOslo,1,2\n", "two columns of the same name"),
        ("city,n\nParis, TX,1\n", "row 2 has more cells than the header"),
        ("city,n\n" + "Oslo,1\n" * 201, "201 gold rows have the key"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("gbk"), "not UTF-8"),
        (("t.xlsx", CLEAN), "not an xlsx workbook"),
        (("t.xls", CLEAN), "Save it as one of those"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_names_the_cause(score, gold, message):
    with pytest.raises(InputError, match=message):
        score(gold, CLEAN)


@pytest.mark.parametrize(("limit", "message"), [("MAX_BYTES", "MB, and the limit"), ("MAX_CELLS", "limit of 11 cells")])
def test_files_past_the_limits_are_refused(score, workbook, monkeypatch, limit, message):
    monkeypatch.setattr(spreadsheets, limit, 11)
    for file in (CLEAN, ("t.md", MARKDOWN), workbook):
        with pytest.raises(InputError, match=message):
            score(file, file)


def test_the_command_prints_fractions_and_never_loads_torch(tmp_path):
    (tmp_path / "gold.csv").write_text("a,b,c\n1,x,y\n1,z,y\n")
    (tmp_path / "answer.md").write_text("|a|b|c|\n|-|-|-|\n|1|x|[bold]no|\n")
    arguments = ["score", "gold.csv", "answer.md", "--key", "a", "--key", "B"]
    without_torch = "import sys; sys.modules['torch'] = None; from rowcall.scripts.cli import main; main()"
    printed = subprocess.check_output([sys.executable, "-c", without_torch, *arguments, "--json"], cwd=tmp_path)
    wanted = {
        "success": 0,
        "row_f1": 0,
        "item_precision": 2 / 3,
        "item_recall": 1 / 3,
        "item_f1": 4 / 9,
        "column_f1": 2 / 3,
    }
    assert {name: json.loads(printed)[name] for name in wanted} == pytest.approx(wanted)
    assert "0.444" in rowcall(*arguments, cwd=tmp_path).stdout
    assert rowcall("score", "gold.csv", cwd=tmp_path).returncode == 2


def test_a_response_file_is_scored_by_trial_and_by_task(tmp_path):
    table, example = Task("t", "test", "?", ("k",), Table(("k",), (("a",),))), "|k|\n|-|\n|a|"
    Dataset.write(tmp_path, [table, Task("7", "test", "?", answers=("Paris",))], [])
    lines = [
        {"instance_id": "t", "response": example},
        {"instance_id": "t", "response": None, "messages": [{"role": "user", "content": example}]},
        {"instance_id": "t", "messages": [{"role": "tool", "content": example}], "prediction": example},
        {"instance_id": "t", "rollout_id": 9, "messages": [{"role": "assistant", "content": example}]},
        {"instance_id": 7, "trial_idx": 3, "response": "<think>Paris</think>Final answer: Rome"},
    ]

    def score(lines):
        (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return asyncio.run(score_responses(tmp_path, tmp_path / "r.jsonl", None))

    report = score(lines)
    assert [(r["trial_idx"], r["success"]) for r in report["results"]] == [(0, 1), (1, 0), (2, 0), (9, 1), (3, 0)]
    assert (report["item_f1"], report["max_n"]["item_f1"], report["pass_n"]) == (0.25, 0.5, 0.5)
    with pytest.raises(InputError, match=r"line 2: .* has no task tt\. Did you mean t\?"):
        score([lines[0], {"instance_id": "tt", "response": ""}])
    with pytest.raises(InputError, match="line 1: response: Field required"):
        score([{"instance_id": "t", "answer": example}])
