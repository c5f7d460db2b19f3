"""An evaluation's tables and plots, alone and side by side."""

import csv
import json
from statistics import stdev

import pytest
from made_up import config_of, evaluated, filled, listing
from markdown_it import MarkdownIt
from pypdf import PdfReader
from typer.testing import CliRunner

from rowcall.api import compare
from rowcall.configs.errors import InputError
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.evaluation.earlier import named
from rowcall.rollout.evaluation.formats import as_latex
from rowcall.rollout.evaluation.results import write_results
from rowcall.scripts.cli import app

NAMES = ["=1+1|x", "_$\\frac$ & 5%", "[a](http://x.test) <b>*c*</b>"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    tasks = [listing(f"t{at}", rows, stratum="$big$" if rows > 5 else "") for at, rows in enumerate((2, 4, 8, 10))]
    return Dataset.write(tmp_path_factory.mktemp("data"), tasks, [])


def evaluation(dataset, folder, slips, *overrides):
    """Each model gets that many cells of each table wrong."""
    episodes = {
        name: [filled(task, wrong={(0, at + 1) for at in range(count)}) for task in dataset.tasks.values()]
        for name, count in slips.items()
    }
    return evaluated(config_of(dataset, folder, *overrides), folder / "eval", episodes)


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_tables_and_plots_hold_the_scores_and_keep_names_as_text(dataset, tmp_path):
    report = evaluation(dataset, tmp_path, dict(zip(NAMES, (4, 0, 2), strict=True)))
    write_results(report, tmp_path)

    scores, first = rows_of(tmp_path / "scores.csv"), report.models[NAMES[0]].item_f1
    assert [row["Model"] for row in scores] == [f"'{NAMES[0]}", *NAMES[1:]]
    assert [float(scores[0][f"Item-F1{end}"]) for end in ("", " low", " high")] == pytest.approx(
        [first.mean, first.low, first.high], abs=1e-6
    )
    assert float(rows_of(tmp_path / "gains.csv")[2]["Item-F1 gain"]) < 0
    small, large = 1 - (4 / 16 + 4 / 32) / 2, 1 - (4 / 64 + 4 / 80) / 2
    for file, column, expected in (
        ("sizes.csv", "Gold rows", {"1–5": small, "6–20": large}),
        ("kinds.csv", "Kind", {"table": small, "$big$": large}),
    ):
        assert {row[column]: float(row["Item-F1"]) for row in rows_of(tmp_path / file)[:2]} == pytest.approx(expected)

    parsed = MarkdownIt("commonmark").enable("table").parse((tmp_path / "scores.md").read_text())
    cells = [token.children for token in parsed if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert [cell[0].content for cell in cells[8::8]] == NAMES and cells[9][0].content == f"{first:.3f}"

    assert r"\_\$\textbackslash{}frac\$ \& 5\% & 1.000 [1.000, 1.000] &" in (tmp_path / "scores.tex").read_text()
    pages = [page.extract_text() for page in PdfReader(tmp_path / "plots.pdf").pages]
    assert len(pages) == 4 and all(NAMES[1] in page for page in pages) and "$big$" in pages[3]
    assert (tmp_path / "plots.png").read_bytes().startswith(b"\x89PNG")


def test_no_name_can_end_a_latex_row_or_be_a_commands_argument():
    row = as_latex([["a", "b"], ["[1cm] --x\n\\\\ ^~{#}", "-0.5"]], labels=1).decode().splitlines()[4]
    escaped = r"\textbackslash{}\textbackslash{} \textasciicircum{}\textasciitilde{}\{\#\}"
    assert row == rf"{{}}[1cm] -{{}}-x {escaped} & $-$0.5 \\"


def test_runs_are_laid_side_by_side_and_those_with_one_name_are_seeds(dataset, tmp_path):
    reports = [evaluation(dataset, tmp_path / str(slips), {"sft": 5, "grpo": slips}) for slips in (1, 2, 4)]
    runs, names = [tmp_path / name for name in "124"], ["--name=ours", "--name=ours", "--name=theirs"]
    ran = CliRunner().invoke(app, ["compare", *map(str, runs), *names, f"--out={tmp_path / 'out'}", "--json"])
    joined = json.loads(ran.stdout)
    assert list(joined["models"])[1::2] == ["ours #1: grpo", "ours #2: grpo", "theirs: grpo"]
    assert [gain["item_f1"]["mean"] for gain in joined["gains"]] == [own.gains[0].item_f1.mean for own in reports]
    seeds, scores = rows_of(tmp_path / "out" / "seeds.csv"), [own.models["grpo"].item_f1.mean for own in reports[:2]]
    assert [row["Model"] for row in seeds] == ["ours: sft", "ours: grpo"]
    assert [float(seeds[1][key]) for key in ("Item-F1", "SD")] == pytest.approx([sum(scores) / 2, stdev(scores)], 1e-4)
    with pytest.raises(InputError, match="holds an earlier run"):
        compare(runs, out=tmp_path / "out")


def test_runs_that_cannot_be_compared_and_names_that_cannot_be_used_are_refused(dataset, tmp_path):
    other = Dataset.write(tmp_path / "data", [listing(id, 3) for id in dataset.tasks], [])
    evaluation(dataset, tmp_path / "a", {"m": 1})
    evaluation(dataset, tmp_path / "fewer", {"m": 1}, "eval.tasks=2")
    evaluation(other, tmp_path / "other", {"m": 1})
    for run, cause in (
        ("fewer", "on 2 test tasks"),
        ("other", "same tasks"),
        ("data", "no report"),
        ("a/eval", "once"),
    ):
        with pytest.raises(InputError, match=cause):
            compare([tmp_path / "a", tmp_path / run], out=tmp_path / "out")
    for names, cause in (("x", "give 2, not 1"), ("xx", "two models"), ("x ", "blank"), (["x", "é" * 99], "too long")):
        with pytest.raises(InputError, match=cause):
            named({"a": None, "b": None}, list(names))
