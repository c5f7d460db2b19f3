"""From documents to the passages of a corpus."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

from rowcall.configs.errors import InputError
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.store.files import open_text

PASSAGE_CHARS, MAX_FILE_BYTES = 2000, 64 * 2**20
_PLAIN, _HTML = (".txt", ".md", ".markdown", ".rst", ".csv", ".tsv"), (".html", ".htm")
_KINDS = (*_PLAIN, *_HTML, ".pdf", ".docx")
_PASSAGE = re.compile(
    rf"\S.{{0,{PASSAGE_CHARS}}}(?:(?=\n)|\Z)|\S.{{0,{PASSAGE_CHARS}}}(?=\s)|\S{{1,{PASSAGE_CHARS}}}", re.DOTALL
)


class UnreadableError(Exception):
    pass


def read_documents(folder: Path, skipped: Counter[str]) -> Iterator[Page]:
    """A document's passages share its path as their address. Files that give no text are counted in `skipped`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found = False
    for path in document_files(folder):
        if path.suffix.lower() not in _KINDS:
            skipped[f"{path.suffix.lower() or 'nameless'} files, which are not read"] += 1
            continue
        title, text = _read(path)
        skipped["documents with no text, such as scans"] += not text.strip()
        for passage in _PASSAGE.findall(text):
            found = True
            yield Page(title or path.stem.replace("_", " "), passage, path.relative_to(folder).as_posix())
    if not found:
        raise InputError(f"{folder} has no document with text. These are read: {', '.join(_KINDS)}")


def document_files(folder: Path) -> list[Path]:
    """Without hidden files, or the lock files that Word leaves beside an open document."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(p for p in files if not any(part.startswith((".", "~$")) for part in p.relative_to(folder).parts))


def valid_unicode(text: str) -> str:
    """A snippet that was cut inside an emoji, or a PDF's font, can leave half of a character."""
    return text.encode(errors="replace").decode()


def html_text(html: str | bytes) -> tuple[str, str]:
    """The title, and the text without menus and footers. Tables and lists are kept, since they hold the rows."""
    import trafilatura

    if (tree := trafilatura.load_html(html)) is None:
        return "", ""
    title = " ".join((tree.findtext(".//title") or "").split())
    return title, trafilatura.extract(tree, include_tables=True, include_comments=False, favor_recall=True) or ""


def pdf_text(content: bytes) -> str:
    from pypdf import PdfReader
    from pypdf.errors import DependencyError, PyPdfError

    try:
        return valid_unicode("\n".join(page.extract_text() for page in PdfReader(io.BytesIO(content)).pages))
    except (PyPdfError, DependencyError, ValueError, LookupError, TypeError) as error:
        raise UnreadableError(str(error)) from None


def _word_text(content: bytes) -> str:
    from docx import Document
    from docx.table import Table

    try:
        blocks = list(Document(io.BytesIO(content)).iter_inner_content())
    except (BadZipFile, KeyError, ValueError) as error:
        raise UnreadableError(str(error)) from None
    return "\n".join(
        "\n".join(" | ".join(cell.text for cell in row.cells) for row in block.rows)
        if isinstance(block, Table)
        else block.text
        for block in blocks
    )


def _read(path: Path) -> tuple[str, str]:
    suffix = path.suffix.lower()
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MB")
    if suffix in _PLAIN:
        with open_text(path) as file:
            return "", file.read()
    try:
        content = path.read_bytes()
        return html_text(content) if suffix in _HTML else ("", (pdf_text if suffix == ".pdf" else _word_text)(content))
    except UnreadableError as error:
        raise InputError(f"{path} cannot be read: {error}") from None
