"""The text of a Word document, with its tracked changes accepted."""

import io
import re
import zlib
from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring
from zipfile import BadZipFile, ZipFile

from rowcall.rollout.search.text.errors import UnreadableError

MAX_UNZIPPED_BYTES = 256 * 2**20
_PARTS = ("document", "footnotes", "endnotes", "header", "footer")
_PART = re.compile(rf"word/({'|'.join(_PARTS)})\d*\.xml")
_UNSEEN = frozenset({"del", "moveFrom", "Fallback", "pPr"})  # a text box is stored twice, and `pPr` lists tab stops
_MARKS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}


def word_text(content: bytes) -> str:
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            named = ((_PART.fullmatch(part.filename), part) for part in archive.infolist())
            parts = sorted(((_PARTS.index(name[1]), part) for name, part in named if name), key=lambda own: own[0])
            if sum(part.file_size for _, part in parts) > MAX_UNZIPPED_BYTES:
                raise UnreadableError(f"it unzips to more than the limit of {MAX_UNZIPPED_BYTES // 2**20} MB")
            return "".join(dict.fromkeys(_text(fromstring(archive.read(part))) for _, part in parts))
    except (BadZipFile, zlib.error, SyntaxError, RuntimeError, EOFError) as error:
        raise UnreadableError(f"it is locked, or not a Word document ({error})") from None


def _text(element: Element) -> str:
    """Whatever is not named here, such as a content control, an insertion or a link, only wraps text."""
    name = _name(element)
    if name in _UNSEEN or element.find("{*}sdtPr/{*}showingPlcHdr") is not None:
        return ""
    if name == "t":
        return element.text or ""
    if name == "tr":
        return " | ".join(" ".join(_text(cell).split()) for cell in _cells(element)) + "\n"
    inside = "".join(map(_text, element))
    return f"{inside}\n" if name == "p" else f"\n{inside}" if name == "txbxContent" else _MARKS.get(name, inside)


def _cells(row: Element) -> Iterator[Element]:
    for child in row:
        yield from [child] if _name(child) == "tc" else _cells(child)


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]
