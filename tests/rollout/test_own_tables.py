"""Which cells of a user's table the documents support."""

from datetime import datetime

import openpyxl
import pytest

from rowcall.rollout.data.importers.formats import import_data
from rowcall.rollout.data.spreadsheets import read_table
from rowcall.rollout.data.workbooks import shown

NAMES = ["Alder", "Alder Pro", "St. Birch"]


@pytest.fixture
def gold_of(tmp_path):
    def run(source, documents):
        (folder := tmp_path / "docs").mkdir()
        for name, text in documents.items():
            (folder / f"{name}.md").write_text(text)
        [task] = import_data("table", str(source), documents=folder).tasks
        return task.gold

    return run


def test_a_value_counts_in_any_spelling_and_any_document_but_only_for_its_own_row(gold_of, tmp_path):
    rows = [
        f"{name},{1200 + n},2020-05-1{n},{40 + n} kg,{n + 2} years,hue{n}x,town{n}x" for n, name in enumerate(NAMES)
    ]
    (source := tmp_path / "lamps.csv").write_text("\n".join(["Lamp,Price,Out,Weight,Cover,Hue,Town", *rows]))
    documents = {
        name: f"It costs $1,20{n}.00 and came out on May 1{n}, 2020. Unlike it, {NAMES[n - 1]} is hue{n}x.\n"
        f"It weighs 4{n}\nkilograms."
        for n, name in enumerate(NAMES)
    }
    documents["terms"] = " ".join(
        f"{name} is made in town{(n + 1) % 3}x. Cover is {n + 2} years." for n, name in enumerate(NAMES)
    )
    assert gold_of(source, documents).columns == ("Lamp", "Price", "Out", "Weight", "Cover")


def test_rows_that_are_compared_side_by_side_each_get_their_column(gold_of, tmp_path):
    (source := tmp_path / "lamps.csv").write_text("Lamp,Watts,Lumens\nAlder,11,21\nAlder Pro,12,22\nSt. Birch,13,23")
    comparison = f"| | {' | '.join(NAMES)} |\n| Watts | 11 | 12 | 13 |\n| Lumens | 22 | 23 | 21 |"
    assert gold_of(source, {"range": comparison}).columns == ("Lamp", "Watts")


def test_the_documents_settle_an_ambiguous_number_or_date(gold_of, tmp_path):
    rows = [f"{name};1.20{n};0{n + 4}/03/2020;4389{n}" for n, name in enumerate(NAMES)]
    (source := tmp_path / "lamps.csv").write_text("\n".join(["Lamp;Price;Out;Tested", *rows]))
    days = ["29 February", "1 March", "2 March"]
    documents = {name: f"$1,20{n}; out {n + 4} March 2020; tested {days[n]} 2020" for n, name in enumerate(NAMES)}
    assert gold_of(source, documents).rows[0] == ("Alder", "1200", "03/04/2020", "2020-02-29")


def test_a_workbooks_cells_count_as_excel_shows_them(gold_of, tmp_path):
    (book := openpyxl.Workbook()).active.append(["Lamp", "Watts", "Sold", "Out", "Exact"])
    for n, name in enumerate(NAMES):
        book.active.append([name, n + 0.125, 1000 * n + 4999.6, datetime(2020, 3, 4 + n), n + 7.25])
        for cell, code in zip(book.active[n + 2][1:], ("0.00", "#,##0", "dd/mm/yyyy", "0"), strict=True):
            cell.number_format = code
    book.save(source := tmp_path / "lamps.xlsx")
    documents = {name: f"{n}.13 W, {n + 5},000 sold since 0{n + 4}/03/2020. {n + 7}.25" for n, name in enumerate(NAMES)}
    assert gold_of(source, documents).rows[0] == ("Alder", "0.13", "5,000", "04/03/2020", "7.25")


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (12.5, "0.00", "12.50"),
        (-1234.5, "#,##0", "-1,235"),
        (-1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "$(1,234.50)"),
        (3.1, "0.0# [$€-407]", "3.1 €"),
        (0.1234, "0.0%", "12.3%"),
        (2500000, '0.0,," million"', "2.5 million"),
        (1234.5, "General", "1234.5"),
        (1234.5, "0.00E+00", "1234.5"),
        (datetime(2021, 3, 5), "[$-809]d\\ mmmm\\ yyyy;@", "5 March 2021"),
        (datetime(2021, 3, 5, 14, 7), "m/d/yy h:mm AM/PM", "3/5/21 2:07 PM"),
    ],
)
def test_a_number_format_is_applied(value, code, text):
    assert shown(value, code) == text


@pytest.mark.parametrize(
    "text",
    [
        "Lamp;Maker;Watts\nAlder;Acme;12,5\nBirch;Acme;7,5",
        "Lamps, by maker\nExported;May\n\nLamp;Maker;Watts\nAlder;Acme;12,5",
        "Lamp\tMaker\tWatts\nAlder\tAcme\t12,5",
        ',Lamp,Maker,Watts\n0,Alder,Acme,"12,5"\n1,Birch; tall,Acme,7',
    ],
)
def test_the_header_is_found_without_a_key(tmp_path, text):
    (path := tmp_path / "lamps.csv").write_text(text)
    table = read_table(path)
    assert (table.columns, table.rows[0]) == (("Lamp", "Maker", "Watts"), ("Alder", "Acme", "12,5"))
