"""Web pages, Word files and folders, as they come."""

import io
import os
import zipfile
from collections import Counter

import pytest
from pypdf import PdfWriter

from rowcall.rollout.search.documents import read_documents
from rowcall.rollout.search.text.html import html_text
from rowcall.rollout.search.text.word import word_text

LINKS = '<a href="/">Home</a> <a href="/shop">Shop</a>'


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("<header><h1>Lumo</h1></header><main><p>A\nlamp.</p></main>", "Lumo\nA lamp."),
        ('<aside class="sidebar"><table><tr><th>Watts</th><td><p>12</p></td></tr></table></aside>', "Watts | 12"),
        ("<div><span>Maker</span><span>Acme</span></div>", "Maker Acme"),
        ("<p><b>L</b>umo H<sub>2</sub>O <span>$</span><span>12</span><span>.50</span></p>", "Lumo H2O $12.50"),
        ("<dl><dt>Maker</dt><dd>Acme</dd></dl><ul><li><a href='a'>Lumo</a></li></ul>", "Maker\nAcme\nLumo"),
        (f'<nav>{LINKS}</nav><div id="top-menu">{LINKS}</div>A<!-- x --> lamp.<footer>Legal</footer>', "A lamp."),
        ('<div class="menu"><p>Soup, 4 €</p></div><script>x()</script>', "Soup, 4 €"),
        ("<p>One.</p></body></html><p>Two.</p>", "One.\nTwo."),
        pytest.param("<font>a " * 1200 + "<p>End.", "a " * 1200 + "End.", id="never closed"),
    ],
)
def test_a_page_loses_only_its_furniture(body, text):
    assert html_text(f"<html><head><title>T</title></head><body>{body}</body></html>".encode()) == ("T", text)


def test_a_page_is_read_in_the_encoding_that_it_declares():
    assert html_text('<meta charset="gbk"><p>北京</p>'.encode("gbk"))[1] == "北京"
    assert html_text("<p>Tromsø</p>".encode("latin-1"), "iso-8859-1")[1] == "Tromsø"


def test_word_text_is_read_in_order_with_changes_accepted():
    def run(text):
        return f"<r><t>{text}</t></r>"

    def table(*cells):
        return f"<tbl><tr>{''.join(f'<tc>{cell}</tc>' for cell in cells)}</tr></tbl>"

    body = [
        f"<sdt><sdtContent><p>{run('Form')}</p></sdtContent></sdt>",
        f"<p>{run('Size: ')}<del><r><delText>4</delText></r></del><ins>{run('5')}</ins>"
        f"<moveFrom>{run('!')}</moveFrom></p>",
        f"<sdt><sdtPr><showingPlcHdr/></sdtPr><sdtContent><p>{run('Type here')}</p></sdtContent></sdt>",
        table(f"<p>{run('Shade')}</p>", table(f"<p>{run('Cloth')}</p>", f"<p>{run('silk')}</p>")),
    ]
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for part, xml in {"footnotes": f"<p>{run('A note.')}</p>", "document": "".join(body)}.items():
            namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
            archive.writestr(f"word/{part}.xml", f'<{part} xmlns="{namespace}">{xml}</{part}>')
    assert word_text(content.getvalue()) == "Form\nSize: 5\nShade | Cloth | silk\nA note.\n"


def test_bad_files_are_listed_and_the_rest_is_read(tmp_path):
    (locked := PdfWriter()).add_blank_page(10, 10)
    locked.encrypt("secret")
    locked.write(tmp_path / "locked.pdf")
    files = {
        "empty.pdf": b"",
        "torn.pdf": b"%PDF-1.4",
        "torn.docx": b"PK",
        "old.txt": b"caf\xe9",
        b"caf\xe9.txt": b"Tea.",
    }
    for name, content in files.items():
        (tmp_path / os.fsdecode(name)).write_bytes(content)
    (tmp_path / "dangling.txt").symlink_to("nowhere")
    pages = list(read_documents(tmp_path, skipped := Counter()))
    assert [(page.url, page.text) for page in pages] == [(r"caf\xe9.txt", "Tea.")]
    causes = dict(cause.removeprefix("document, ").split(": ", 1) for cause in skipped)
    assert causes.keys() == {"locked.pdf", "empty.pdf", "torn.pdf", "torn.docx", "old.txt", "dangling.txt"}
    assert "password" in causes["locked.pdf"] and "UTF-8" in causes["old.txt"]


def test_linked_folders_are_read_once_and_parents_never(tmp_path):
    for name in ("docs/own/a.txt", "elsewhere/b.txt", "private.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("Text.")
    for link, target in {
        "linked": "../elsewhere",
        "alias": "own",
        "up": "..",
        "own/back": "..",
        "loop": "loop",
    }.items():
        (tmp_path / "docs" / link).symlink_to(target)
    assert [page.url for page in read_documents(tmp_path / "docs", Counter())] == ["linked/b.txt", "own/a.txt"]
