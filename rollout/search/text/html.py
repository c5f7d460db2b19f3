"""The text of a web page. Only what is plainly furniture is left out: a row may be in any table, list or side box."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby
from typing import TYPE_CHECKING
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from rowcall.rollout.search.text.grid import Cell, escaped, link, table_lines

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_UNSEEN = re.compile("head|title|script|style|template|svg|iframe|select|dialog|nav|rt|rp")
_BLOCK = re.compile(
    "address|article|aside|blockquote|br|caption|center|d[dlt]|details|div|fieldset|figcaption|figure|footer|form"
    "|h[1-6r]|header|legend|li|main|[ou]l|p|pre|section|summary|table|tr"
)
_FIELDS = frozenset({"span", "a", "label", "time", "data", "button", "output"})
"""Style sheets set these apart. Others, such as `b` and `sub`, may lie inside a word."""
_FURNITURE_ROLES = frozenset({"navigation", "contentinfo", "search", "menubar", "dialog"})
_MENU = re.compile(r"(?<![a-z])(?:nav|navbar|navigation|menu|breadcrumbs?|footer|sidebar|share)(?![a-z])", re.I)
_EARLY_END = re.compile(r"</(?:body|html)\s*>", re.I)  # browsers read on after these
_DEEPEST = 200  # tags that are never closed nest without end
_GROUPS = ("thead", "tbody", "tfoot", "table")
_NO_PAGE = re.compile(r"#|(?!https?:)[a-z][a-z\d+.-]*:", re.I)
_GAP, _TABLE_START = "\0", "\ud800"  # neither can come out of the parser
_TABLE_STARTS = re.compile(f"(?:{_TABLE_START}\n?)+")
_GAP_IN_A_VALUE = re.compile(
    rf"(?<=\d){_GAP}+(?=[.,]\d|%)|(?<=\d[.,]){_GAP}+(?=\d)|(?<=[$€£¥(]){_GAP}+|{_GAP}+(?=[.,:;)])"
)


def html_text(content: bytes, charset: str | None = None, address: str = "") -> tuple[str, str]:
    """The title, and the text with a line for each block and each row of a table. Links start from `address`."""
    from bs4.dammit import UnicodeDammit
    from lxml import etree

    markup = UnicodeDammit(content, user_encodings=[charset or "utf-8"], is_html=True).unicode_markup or ""
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    tree = etree.fromstring(_EARLY_END.sub("", markup).encode(errors="replace"), parser)
    if tree is None:
        return "", ""
    base = next((_joined(address, own.get("href", "")) for own in tree.iterfind(".//base[@href]")), address)
    text = _closed_up(_text(tree, _rows(tree, base)))
    lines = "\n".join(filter(None, map(_one_line, text.split("\n"))))
    return _one_line(tree.findtext(".//title") or ""), _TABLE_STARTS.sub(_between_tables, lines)


def _text(element: "Element", written: Mapping["Element", str], depth: int = 0) -> str:
    """`written` has the text of elements that are not simply read: rows, and the links in them."""
    if _is_furniture(element):
        return ""
    if element in written:
        return written[element]
    if depth > _DEEPEST:
        return " ".join(map(str, element.itertext()))
    if element.tag == "pre":
        return f"\n{element.xpath('string()')!s}\n"
    parts = [(element.text or "").replace("\n", " ")]
    for child in element:
        beside = child.getnext() if not child.tail else None
        apart = beside is not None and (child.tag in _FIELDS or beside.tag in _FIELDS)
        parts += [_text(child, written, depth + 1), _GAP if apart else (child.tail or "").replace("\n", " ")]
    edge = "\n" if _BLOCK.fullmatch(element.tag) or element.tag in ("td", "th") else ""
    return edge + "".join(parts) + edge


def _rows(tree: "Element", base: str) -> dict["Element", str]:
    tables = defaultdict(list)
    for row in tree.iter("tr"):
        if next(row.iterdescendants("table", "tr", "h1", "h2"), None) is None:  # or the table lays out the page
            tables[next(row.iterancestors("table"), None)].append(row)
    written: dict[Element, str] = {}
    for rows in tables.values():
        # A span ends with its head or body.
        groups = [list(group) for _, group in groupby(rows, key=lambda row: next(row.iterancestors(*_GROUPS), None))]
        cells = [_cells(row, len(group) - at, base) for group in groups for at, row in enumerate(group)]
        written |= {row: f"\n{line}\n" for row, line in zip(rows, table_lines(cells), strict=True)}
        written[rows[0]] = f"\n{_TABLE_START}{written[rows[0]]}"
    return written


def _cells(row: "Element", rows_left: int, base: str) -> list[Cell]:
    in_head = next(row.iterancestors(*_GROUPS), row).tag == "thead"
    return [
        Cell(
            _cell_text(cell, base),
            _span(cell, "colspan") or 1,
            min(_span(cell, "rowspan") or rows_left, rows_left),  # 0 means all that are left
            in_head or cell.tag == "th",
        )
        for cell in row
        if not _UNSEEN.fullmatch(cell.tag)
    ]


def _cell_text(cell: "Element", base: str) -> str:
    """A link without words, such as a flag, is kept only where it is all that the cell has."""
    plain, links = _one_line(_closed_up(_text(cell, {}))), {}
    for anchor in cell.iter("a"):
        target, words = anchor.get("href", "").strip(), _one_line(_closed_up(_text(anchor, {})))
        if target and not _NO_PAGE.match(target) and (words or not plain) and (address := _joined(base, target)):
            links[anchor] = link(words, address)
    return escaped(_one_line(_closed_up(_text(cell, links))) if links else plain)


def _span(cell: "Element", name: str) -> int:
    digits = re.match(r"\s*([0-9]{1,9})", cell.get(name, ""))
    return int(digits[1]) if digits else 1


def _joined(base: str, target: str) -> str:
    try:
        address = urljoin(base, target)
    except ValueError:
        return ""
    return address if urlsplit(address).scheme else unquote(urldefrag(address).url)  # a document's path


def _between_tables(starts: re.Match[str]) -> str:
    """A blank line, where one table would otherwise pass for more rows of the last."""
    text, end = starts.string, starts.start() - 1
    return "\n" if end > 0 and " |" in text[text.rfind("\n", 0, end) + 1 : end] else ""


def _closed_up(text: str) -> str:
    return _GAP_IN_A_VALUE.sub("", text).replace(_GAP, " ")


def _is_furniture(element: "Element") -> bool:
    if _UNSEEN.fullmatch(element.tag) or element.get("role") in _FURNITURE_ROLES:
        return True
    if element.tag != "footer" and not _MENU.search(f"{element.get('class', '')} {element.get('id', '')}"):
        return False
    if element.xpath("ancestor::article | ancestor::main | descendant-or-self::table | .//h1 | .//main | .//article"):
        return False
    # A name is only a hint: a restaurant's menu is no list of links.
    linked = sum(len(_one_line(str(link.xpath("string()")))) for link in element.iter("a"))
    return element.tag == "footer" or 2 * linked > len(_one_line(str(element.xpath("string()"))))


def _one_line(text: str) -> str:
    return " ".join(text.split())
