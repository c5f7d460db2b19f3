"""From a folder of documents to the passages of a corpus."""

import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote

from rowcall.configs.errors import InputError
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.search.text.delimited import delimited_text
from rowcall.rollout.search.text.errors import UnreadableError
from rowcall.rollout.search.text.html import html_text
from rowcall.rollout.search.text.pdf import pdf_text
from rowcall.rollout.search.text.word import word_text

PASSAGE_CHARS, MAX_FILE_BYTES = 2000, 64 * 2**20
_PLAIN, _DELIMITED, _HTML = (".txt", ".md", ".markdown", ".rst"), (".csv", ".tsv"), (".html", ".htm")
_KINDS = (*_PLAIN, *_DELIMITED, *_HTML, ".pdf", ".docx")
_PASSAGE = re.compile(
    rf"\S.{{0,{PASSAGE_CHARS}}}(?:(?=\n)|\Z)|\S.{{0,{PASSAGE_CHARS}}}(?=\s)|\S{{1,{PASSAGE_CHARS}}}", re.DOTALL
)


def read_documents(
    folder: Path, skipped: Counter[str], is_gold: Callable[[Path], bool] = lambda _: False
) -> Iterator[Page]:
    """A document's passages share its path as their address. What is left out is counted in `skipped`, by cause."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found = False
    for path in document_files(folder):
        name = Path(os.fsencode(path.relative_to(folder)).decode(errors="backslashreplace"))
        try:
            if path.is_file() and name.suffix.lower() not in _KINDS:
                skipped[f"{name.suffix.lower() or 'nameless'} files, which are not read"] += 1
                continue
            title, text = _read(path, name.as_posix())
            if is_gold(path):
                raise UnreadableError("it holds the answers")
        except (UnreadableError, OSError) as error:
            skipped[f"document, {name}: {error.strerror if isinstance(error, OSError) else error}"] += 1
            continue
        for passage in _PASSAGE.findall(text):
            found = True
            yield Page(title or name.stem.replace("_", " "), passage, name.as_posix())
    if not found:
        causes = "".join(f" Left out {count} {cause}." for cause, count in skipped.most_common(5))
        raise InputError(f"{folder} has no document with text. These are read: {', '.join(_KINDS)}.{causes}")


def document_files(folder: Path) -> list[Path]:
    """Each once, without hidden files or Word's lock files. Links are followed, except back up to a parent."""
    found, waiting, seen = [], deque([folder]), set(folder.resolve().parents)
    while waiting:
        path = waiting.popleft()
        if (real := Path(os.path.realpath(path))) in seen:
            continue
        seen.add(real)
        if not (os.access(path, os.R_OK | os.X_OK) and path.is_dir()):
            found.append(path)
            continue
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith((".", "~$")):  # links wait, so that a file is known by its own path
                (waiting.append if entry.is_symlink() else waiting.appendleft)(entry)
    return sorted(found)


def _read(path: Path, address: str) -> tuple[str, str]:
    if not path.is_file():
        raise UnreadableError("it cannot be opened")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnreadableError(f"it is larger than the limit of {MAX_FILE_BYTES // 2**20} MB")
    content, suffix = path.read_bytes(), path.suffix.lower()
    if not content:
        raise UnreadableError("it is empty")
    read = {".pdf": pdf_text, ".docx": word_text}.get(suffix, _plain_text)
    title, text = html_text(content, address=quote(address)) if suffix in _HTML else ("", read(content))
    if suffix in _DELIMITED:
        text = delimited_text(text)
    if not text.strip():
        raise UnreadableError("it has no text, and may be a scan")
    return title, text


def _plain_text(content: bytes) -> str:
    try:
        return "\n".join(content.decode("utf-8-sig").splitlines())
    except UnicodeDecodeError:
        raise UnreadableError("it is not UTF-8 text") from None
