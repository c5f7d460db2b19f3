"""Tables reach an agent whole, whatever kind of page holds them."""

import asyncio
import io
import re
import zipfile
from collections import Counter

import pytest

from rowcall.configs.agents import AgentsConfig
from rowcall.rollout.agents.retrieval import RetrievalTools, without_footers
from rowcall.rollout.agents.tools import Search, VisitFor
from rowcall.rollout.search.corpus import Corpus, Page, build_index
from rowcall.rollout.search.documents import read_documents
from rowcall.rollout.search.layout import blocks
from rowcall.rollout.search.text.delimited import delimited_text
from rowcall.rollout.search.text.html import html_text
from rowcall.rollout.search.text.word import word_text

HEADER = ("Ship", "Builder", "Tonnage")
ROWS = [(f"Vessel {n}x", f"Yard no. {n % 7} of the north. Ltd", f"{1000 + n}") for n in range(200)]
LINES = [" | ".join(row) for row in (HEADER, *ROWS)]
PROSE = "The fleet is old. " * 500 + "Its flag is green."


def html_table(rows):
    return "<table>" + "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows) + "</table>"


def docx(body, links=""):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", f'<document xmlns="w" xmlns:w="w" xmlns:r="r">{body}</document>')
        archive.writestr("word/_rels/document.xml.rels", f"<Relationships>{links}</Relationships>")
    return content.getvalue()


def word_cell(text, properties=""):
    return f"<tc><tcPr>{properties}</tcPr><p><r><t>{text}</t></r></p></tc>"


FILES = {
    "a.html": f"<p>{PROSE}</p>{html_table([HEADER, *ROWS])}".encode(),
    "a.md": "\n".join([PROSE, "", f"| {LINES[0]} |", "|---|---|---|", *(f"| {own} |" for own in LINES[1:])]).encode(),
    "a.csv": "\n".join(",".join(f'"{cell}"' for cell in row) for row in (HEADER, *ROWS)).encode(),
    "a.tsv": "\n".join(map("\t".join, (HEADER, *ROWS))).encode(),
    "a.docx": docx("<tbl>" + "".join(f"<tr>{''.join(map(word_cell, row))}</tr>" for row in (HEADER, *ROWS)) + "</tbl>"),
}


def tools_over(pages, **limits):
    return RetrievalTools(Corpus(build_index(pages)), AgentsConfig(**limits))


def every_part(tools, page, goal=""):
    def visit(part):
        return asyncio.run(tools.use(VisitFor(page=page, goal=goal, part=part))).text

    count = re.search(r"\(part 1 of (\d+)\)$", visit(1))
    return [without_footers(visit(part + 1)).partition("\n")[2] for part in range(int(count[1]) if count else 1)]


@pytest.mark.parametrize("goal", ["", "every ship and its tonnage", "nothing that the page says"])
@pytest.mark.parametrize("name", FILES)
def test_every_row_is_read_whole_and_under_its_header(tmp_path, name, goal):
    (tmp_path / name).write_bytes(FILES[name])
    parts = every_part(tools_over(read_documents(tmp_path, Counter()), page_chars=2500), name, goal)
    assert len(parts) > 3 and max(map(len, parts)) <= 2500
    rows = [[line.strip("| ") for line in part.splitlines() if " | " in line] for part in parts]
    assert all(own[0] == LINES[0] for own in rows if own)
    assert [line for own in rows for line in own if line != LINES[0]] == LINES[1:]


def test_a_goal_brings_its_sentence_its_row_and_its_table_forward():
    crew = ["Crew", "Sailor | Rank", *(f"Person {n} | mate" for n in range(300))]
    tools = tools_over([Page("Fleet", "\n".join([PROSE, *crew, "Ships", *LINES]))], page_chars=2000)
    assert "Its flag is green." in every_part(tools, "Fleet", "flag")[0]
    assert f"{LINES[0]}\n{LINES[191]}" in every_part(tools, "Fleet", "190x")[0]
    assert LINES[1] in every_part(tools, "Fleet", "tonnage")[0]


def test_a_small_table_leaves_the_rest_of_one_part_to_the_goal():
    [part] = every_part(tools_over([Page("Fleet", "\n".join([PROSE, *LINES[:4]]))]), "Fleet", "flag")
    assert "Its flag is green." in part and part.endswith("\n".join(LINES[:4]))


@pytest.mark.parametrize("goal", ["", "all of them"])
def test_a_long_list_is_cut_between_its_lines(goal):
    names = [row[0] for row in ROWS]
    parts = every_part(tools_over([Page("Fleet", "\n".join(names))], page_chars=500), "Fleet", goal)
    assert "\n".join(parts).splitlines() == names


def test_prose_is_still_cut_by_length_alone():
    assert every_part(tools_over([Page("Fleet", PROSE)]), "Fleet") == [PROSE[:6000], PROSE[6000:]]


def test_a_hit_shows_whole_rows_under_their_header():
    text = asyncio.run(tools_over([Page("Fleet", "\n".join(LINES))]).use(Search(query="150x"))).text
    shown = text.removesuffix(" …").splitlines()[1:]
    assert shown[0] == LINES[0] and LINES[151] in shown and set(shown) <= set(LINES)


@pytest.mark.parametrize(
    ("table", "lines"),
    [
        ("<tr><td rowspan=2>1990<td>Ada<tr><td>Bo<tr><td>1991<td>Cy", ["1990 | Ada", "1990 | Bo", "1991 | Cy"]),
        ("<tr><td>A<td rowspan=0>x<td>1<tr><td>B<td>2<tr><td>C", ["A | x | 1", "B | x | 2", "C | x"]),
        ("<tr><td>A<td colspan='2;'>tie<tr><td>B<td colspan=x>1<td>2", ["A | tie | tie", "B | 1 | 2"]),
        ("<thead><tr><td rowspan=9>N<td>V</thead><tbody><tr><td>A<td>1</tbody>", ["N | V", "A | 1"]),
        (
            "<tr><th colspan=3>Towns<tr><th rowspan=2>Town<th colspan=2>People<tr><th>2010<th>2020"
            "<tr><th colspan=3>North<tr><th>Alta<td>1<td>2",
            ["Towns", "Town | People 2010 | People 2020", "North |", "Alta | 1 | 2"],
        ),
        ("<tr><td>A|B<td>1</table><table><tr><td>C<td>2", [r"A\|B | 1", "", "C | 2"]),
        (
            "<tr><td><a href=flag><img></a> <a href='../t/Alta'>Alta</a><a href='#n'>[1]</a>"
            "<td><a href='//alta.test/'><img></a><td><a href='javascript:x()'>map</a> <a href='http://['>bad</a>",
            ["[Alta](https://towns.test/t/Alta) [1] | https://alta.test/ | map bad"],
        ),
    ],
)
def test_spans_headers_and_links_of_a_web_table(table, lines):
    assert html_text(f"<table>{table}</table>".encode(), address="https://towns.test/a/b")[1].split("\n") == lines


def test_a_title_and_empty_rows_do_not_take_a_headers_place():
    text = delimited_text("Lamps, 2024;;\n;;\nLamp;Watts;Note\nAlder;7,5;\n\nBirch;;\nCedar;9;new")
    assert text.split("\n") == ["Lamps, 2024", "Lamp | Watts | Note", "Alder | 7,5 |", "Birch |", "Cedar | 9 | new"]
    assert [block.header for block in blocks(text)] == ["", "Lamp | Watts | Note"]


def test_spans_cannot_blow_a_page_up():
    markup = "<table><tr>" + f"<td colspan=1000 rowspan=0>{'x' * 500}" * 50 + "<tr><td>y" * 3000
    assert len(html_text(markup.encode())[1]) < 40 * len(markup)


def test_a_link_between_documents_can_be_visited(tmp_path):
    (tmp_path / "my ships").mkdir()
    (tmp_path / "my ships/all.html").write_text(html_table([("<a href='Sea%20Cat.txt#top'>Cat</a>", "1")]))
    (tmp_path / "my ships/Sea Cat.txt").write_text("A ferry.")
    tools = tools_over(read_documents(tmp_path, Counter()))
    [address] = re.findall(r"\[Cat\]\((.*)\)", every_part(tools, "my ships/all.html")[0])
    assert every_part(tools, address) == ["A ferry."]


def test_merged_cells_and_links_of_a_word_table():
    linked = '<tc><p><hyperlink r:id="a"><r><t>Ada</t></r></hyperlink></p></tc>'
    rows = [
        word_cell("1990", '<vMerge w:val="restart"/>') + linked + word_cell("1"),
        word_cell("", "<vMerge/>") + word_cell("tie", '<gridSpan w:val="2"/>'),
    ]
    body = f"<tbl>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbl>"
    text = word_text(docx(body, '<Relationship Id="a" Target="https://ada.test/"/>'))
    assert text == "1990 | [Ada](https://ada.test/) | 1\n1990 | tie | tie\n"
