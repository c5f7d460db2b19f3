"""The text of a Word document, with its tracked changes accepted."""

import io
import re
import zlib
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element, fromstring
from zipfile import BadZipFile, ZipFile, ZipInfo

from rowcall.rollout.search.text.errors import UnreadableError
from rowcall.rollout.search.text.grid import Cell, escaped, link, table_lines

MAX_UNZIPPED_BYTES = 256 * 2**20
_MAX_REPEATED_CHARS = 500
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
            texts = (_text(fromstring(archive.read(part)), _links(archive, part)) for _, part in parts)
            return "".join(dict.fromkeys(texts))
    except (BadZipFile, zlib.error, SyntaxError, RuntimeError, EOFError) as error:
        raise UnreadableError(f"it is locked, or not a Word document ({error})") from None


def _links(archive: ZipFile, part: ZipInfo) -> dict[str, str]:
    """A part's web addresses, by the ids that it uses for them."""
    name = f"word/_rels/{part.filename.removeprefix('word/')}.rels"
    if name not in archive.namelist() or archive.getinfo(name).file_size > MAX_UNZIPPED_BYTES:
        return {}
    targets = {own.get("Id", ""): own.get("Target", "") for own in fromstring(archive.read(name))}
    return {id: target for id, target in targets.items() if target.startswith(("http://", "https://"))}


def _text(element: Element, links: Mapping[str, str], in_table: bool = False) -> str:
    """Whatever is not named here, such as a content control or an insertion, only wraps text."""
    name = _name(element)
    if name in _UNSEEN or element.find("{*}sdtPr/{*}showingPlcHdr") is not None:
        return ""
    if name == "t":
        return escaped(element.text or "") if in_table else element.text or ""
    if name == "tbl":
        return "".join(f"{line}\n" for line in table_lines(_rows(element, links)) if line)
    inside = "".join(_text(child, links, in_table) for child in element)
    if name == "hyperlink" and in_table and (address := links.get(_attribute(element, "id"))):
        return link(inside, address)
    return f"{inside}\n" if name == "p" else f"\n{inside}" if name == "txbxContent" else _MARKS.get(name, inside)


def _rows(table: Element, links: Mapping[str, str]) -> list[list[Cell]]:
    """A cell that is merged with the one above is stored empty, and takes that one's text."""
    rows, above = [], dict[int, str]()
    for row in _within(table, "tr"):
        column, heads = _count(row, "{*}trPr/{*}gridBefore"), row.find("{*}trPr/{*}tblHeader") is not None
        cells = [Cell("", column)] * bool(column)
        for cell in _within(row, "tc"):
            merge, width = cell.find("{*}tcPr/{*}vMerge"), _count(cell, "{*}tcPr/{*}gridSpan") or 1
            if merge is None or _attribute(merge, "val") == "restart":
                above[column] = " ".join(_text(cell, links, in_table=True).split())
                cells.append(Cell(above[column], width, heads=heads))
            else:
                cells.append(Cell(above.get(column, "")[:_MAX_REPEATED_CHARS], width, heads=heads))
            column += width
        rows.append(cells)
    return rows


def _within(parent: Element, name: str) -> Iterator[Element]:
    for child in parent:
        if _name(child) not in _UNSEEN:
            yield from [child] if _name(child) == name else _within(child, name)


def _count(element: Element, path: str) -> int:
    found = element.find(path)
    value = "" if found is None else _attribute(found, "val")
    return int(value) if re.fullmatch("[0-9]{1,9}", value) else 0


def _attribute(element: Element, name: str) -> str:
    return next((value for own, value in element.items() if own.rpartition("}")[2] == name), "")


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]
