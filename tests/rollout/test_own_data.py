"""A user's tables and documents, and `rowcall run`."""

import asyncio
import csv
import json
from collections import Counter
from dataclasses import replace

import openpyxl
import pytest
from docx import Document
from helpers import rowcall
from pyarrow import parquet, table

from rowcall.configs.errors import InputError, OutageError
from rowcall.rewards.scorer.markdown import table_in
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.answering import ask as asking
from rowcall.rollout.answering.files import Answer, Cell, writer_for
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.formats import import_data
from rowcall.rollout.episode import Episode
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.search.documents import read_documents
from rowcall.rollout.store.jsonl import read_jsonl
from rowcall.rollout.synth import answerable
from rowcall.train.check import check_data

COLUMNS = ["Maker", "Lamp", "Watts", "Secret"]
ROWS = [[f"Works {n % 3}x", f"Lumo{n}q", str(100 + n), f"code{n}"] for n in range(40)]


@pytest.fixture
def docs(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    for maker, lamp, watts, _ in ROWS[:-1]:
        (folder / f"{lamp}.md").write_text(f"{lamp} is made by {maker}. It draws {watts} watts.")
    return folder


def saved(path):
    if path.suffix == ".parquet":
        columns = dict(zip(COLUMNS, map(list, zip(*ROWS, strict=True)), strict=True))
        parquet.write_table(table(columns | {"Watts": list(map(float, columns["Watts"]))}), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [COLUMNS, *([*row[:2], int(row[2]), row[3]] for row in ROWS)]:
            book.active.append(row)
        book.save(path)
    else:
        path.write_text("\r\n".join(";".join(row) for row in [COLUMNS, *ROWS]), encoding="utf-8-sig")
    return str(path)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_table_keeps_only_what_the_documents_hold(docs, tmp_path, suffix):
    imported = import_data("table", saved(tmp_path / f"Lamps{suffix}"), None, docs, ["lamp"])
    assert [row for task in imported.tasks for row in task.gold.rows] == [(r[1], r[0], r[2]) for r in ROWS[:-1]]
    assert +Counter(imported.skipped) == {
        "column (Secret) that the documents mostly lack": 1,
        "rows with a cell that is blank or not in the documents": 1,
    }
    assert {task.split for task in imported.tasks} == {"train", "validation", "test"}


@pytest.mark.parametrize(("key", "message"), [(["Secret"], "Pass another --key"), (["Lamp", "Maker"], "one --key")])
def test_a_key_that_cannot_be_looked_up_is_refused(docs, tmp_path, key, message):
    with pytest.raises(InputError, match=message):
        import_data("table", saved(tmp_path / "Lamps.csv"), None, docs, key)


def test_the_gold_table_is_never_indexed_under_any_name(docs):
    source = saved(docs / "Lamps.xlsx")
    saved(docs / "export.csv")
    (docs / "link.txt").symlink_to(saved(docs.parent / "Lamps.csv"))
    imported = import_data("table", source, None, docs, ["Lamp"])
    assert not any("code1" in page.text for page in imported.pages)
    assert "document, export.csv: it holds the answers" in imported.skipped


def test_synth_makes_three_kinds_of_answerable_task_that_keep_their_split(docs, tmp_path):
    rowcall(
        "data",
        "import",
        "table",
        saved(tmp_path / "Lamps.csv"),
        "--docs",
        docs,
        "--key",
        "Lamp",
        "--out",
        tmp_path / "a",
    )
    assert set(
        json.loads(
            rowcall("data", "synth", tmp_path / "a", "--out", tmp_path / "b", "--min-rows", "50", "--json").stdout
        )["kinds"]
    ) == {"wide", "deep", "deep-wide"}
    source, made = Dataset(tmp_path / "a"), Dataset(tmp_path / "b")
    facts = {row[1]: dict(zip(COLUMNS, row, strict=True)) for row in ROWS}
    for task in (task for task in made.tasks.values() if task.leads.constraints):
        [constraint], origin = task.leads.constraints, source.tasks[task.id.rpartition(" (")[0]]
        meeting = [
            row[0]
            for row in origin.gold.rows
            if (facts[row[0]][constraint.column] == constraint.value) != constraint.negated
        ]
        assert (list(task.answers) or [row[0] for row in task.gold.rows]) == meeting and task.split == origin.split
        assert not any(name in task.question for name in meeting)
    wide = source.split("train")[0]
    wrong = replace(wide, gold=replace(wide.gold, rows=((*wide.gold.rows[0][:2], "999"), *wide.gold.rows[1:])))
    assert answerable([wide, wrong], source.corpus) == [True, False]


def test_check_finds_overlap_and_shows_the_mask(towns, configure, tmp_path):
    first, second = towns.split("train")[:2]
    leaked = [
        replace(first, id="same", split="test"),
        replace(second, id="reworded", split="test", question="Other words."),
    ]
    other = Dataset.write(tmp_path / "other", [*leaked, *towns.split("test")], [])
    check = check_data(towns.folder, [other.folder], configure())
    assert [(o.train, o.test, o.shared) for o in check.overlaps] == [
        (first.id, "same", "the question"),
        (second.id, "reworded", "16 of 16 cells"),
    ]
    assert [trained for trained, _ in check.lessons.mask] == [False, True, False, True]
    assert all(text.startswith("<tool_call>") == trained for trained, text in check.lessons.mask)


def test_documents_of_each_kind_are_read_whole(tmp_path):
    from matplotlib.figure import Figure

    (tmp_path / "long.txt").write_text(
        long := "\n".join(f"line {n} " + "word " * (n % 700) + "end" for n in range(0, 3000, 97))
    )
    (tmp_path / "page.html").write_text(
        "<html><title>T</title><body><p>From a page about Troms\u00f8.</p></body></html>"
    )
    (word := Document()).add_paragraph("From Word.")
    word.add_table(1, 2).rows[0].cells[1].text = "in a table"
    word.save(tmp_path / "word.docx")
    (figure := Figure()).text(0.1, 0.5, "From a PDF.")
    figure.savefig(tmp_path / "print.pdf")
    for junk in ("photo.png", ".DS_Store", "~$word.docx"):
        (tmp_path / junk).write_bytes(b"\xff")
    pages = list(read_documents(tmp_path, skipped := Counter()))
    texts = {page.url: " ".join(p.text for p in pages if p.url == page.url).split() for page in pages}
    assert texts.pop("long.txt") == long.split() and max(len(page.text) for page in pages) <= 2001
    assert {name: " ".join(words) for name, words in texts.items()} == {
        "page.html": "From a page about Troms\u00f8.",
        "print.pdf": "From a PDF.",
        "word.docx": "From Word. | in a table",
    }
    assert +skipped == {".png files, which are not read": 1}


HOSTILE = [
    '=HYPERLINK("http://x.test")',
    "+cmd",
    "@SUM(1)",
    "-2+3",
    "-5",
    "007",
    "a|b\n<b>![i](http://x.test)",
    "\x07bell",
]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".md", ".json"])
def test_cells_stay_text_and_keep_their_sources(tmp_path, suffix):
    rows = [{"=V": Cell(value, "page", [Cell("other", "rival")])} for value in HOSTILE]
    writer_for(path := tmp_path / f"out{suffix}")(Answer("q", "", ["=V"], rows, "done"))
    if suffix == ".csv":
        header, *read = csv.reader(path.open(encoding="utf-8-sig", newline=""))
        assert [row[0] for row in read] == ["'" + value for value in HOSTILE[:4]] + HOSTILE[4:] and header[0] == "'=V"
    elif suffix == ".xlsx":
        cells = list(openpyxl.load_workbook(path).active.iter_rows())
        assert {cell.data_type for row in cells for cell in row} == {"s"}
        read = [[cell.value for cell in row] for row in cells[1:]]
        assert [row[0] for row in read[:-1]] == HOSTILE[:-1]
    elif suffix == ".md":
        read = table_in(path.read_text()).rows
        assert "<b>" not in path.read_text() and "![" not in path.read_text() and read[0][0] == HOSTILE[0]
    else:
        cells = [row["=V"] for row in json.loads(path.read_text())["rows"]]
        read = [
            (cell["value"], "{source}; {0[source]} says {0[value]}".format(*cell["rivals"], **cell)) for cell in cells
        ]
        assert [value for value, _ in read] == HOSTILE
    assert {row[1] for row in read} == {"page; rival says other"}


def test_an_interrupted_run_goes_on_without_taking_a_turn_twice(towns, configure, monkeypatch):
    task, config, taken = (
        towns.split("test")[0],
        configure("agents.system=table-as-search", "agents.planner_turns=9"),
        [],
    )

    class Flaky(Demonstrator):
        async def act(self, agent, seed, tool=""):
            await asyncio.sleep(0)
            if len(taken) >= self.fails_at:
                raise OutageError("down")
            taken.append((agent.role, agent.assignment, len(agent.turns)))
            return await super().act(agent, seed)

    async def connect(*_):
        return Policies(player, player)

    monkeypatch.setattr(asking, "connect_policies", connect)
    (player := Flaky(task)).fails_at = 6
    with pytest.raises(OutageError):
        asking.ask(task.question, config, towns.folder, id, id)
    with pytest.raises(InputError, match="begun with another question"):
        asking.ask("Something else?", config, towns.folder, id, id)
    player.fails_at = 99
    answer = asking.ask(task.question, config, towns.folder, id, id)
    [episode] = read_jsonl(config.out / "episodes.jsonl", Episode)
    assert len(taken) == len(set(taken)) == len(list(episode.turns())) > 6
    assert [(row["Town"].value, row["Tree"].source) for row in answer.rows] == [
        (row[0], row[0]) for row in task.gold.rows
    ]


def test_run_writes_a_table_from_a_folder_of_documents_and_overwrites_nothing(towns, recipe, tmp_path):
    (docs := tmp_path / "docs").mkdir()
    task = towns.split("train")[0]
    job = ["run", task.question, "--config", recipe, "sampling.temperature=0", "--out", tmp_path / "towns.csv"]
    assert "say where to search" in rowcall(*job).stderr and "has no document" in rowcall(*job, "--docs", docs).stderr
    result = rowcall(*job, "--docs", towns.folder)
    assert result.returncode == 0, result.stderr
    rows = list(csv.DictReader((tmp_path / "towns.csv").open(encoding="utf-8-sig")))
    assert any(row["Colour"] and row["Colour (source)"] == row["Town"] for row in rows)
    assert "exists" in rowcall(*job, "--docs", towns.folder).stderr
