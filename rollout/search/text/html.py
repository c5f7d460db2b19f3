"""The text of a web page. Only what is plainly furniture is left out: a row may be in any table, list or side box."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_UNSEEN = re.compile("head|title|script|style|template|svg|iframe|select|dialog|nav|rt|rp")
_BLOCK = re.compile(
    "address|article|aside|blockquote|br|caption|center|d[dlt]|details|div|fieldset|figcaption|figure|footer|form"
    "|h[1-6r]|header|legend|li|main|[ou]l|p|pre|section|summary|table"
)
_FIELDS = frozenset({"span", "a", "label", "time", "data", "button", "output"})
"""Style sheets set these apart. Others, such as `b` and `sub`, may lie inside a word."""
_FURNITURE_ROLES = frozenset({"navigation", "contentinfo", "search", "menubar", "dialog"})
_MENU = re.compile(r"(?<![a-z])(?:nav|navbar|navigation|menu|breadcrumbs?|footer|sidebar|share)(?![a-z])", re.I)
_EARLY_END = re.compile(r"</(?:body|html)\s*>", re.I)  # browsers read on after these
_DEEPEST = 200  # tags that are never closed nest without end
_GAP = "\0"
_GAP_IN_A_VALUE = re.compile(
    rf"(?<=\d){_GAP}+(?=[.,]\d|%)|(?<=\d[.,]){_GAP}+(?=\d)|(?<=[$€£¥(]){_GAP}+|{_GAP}+(?=[.,:;)])"
)


def html_text(content: bytes, charset: str | None = None) -> tuple[str, str]:
    """The title, and the text with a line for each block and each row of a table."""
    from bs4.dammit import UnicodeDammit
    from lxml import etree

    markup = UnicodeDammit(content, user_encodings=[charset or "utf-8"], is_html=True).unicode_markup or ""
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    tree = etree.fromstring(_EARLY_END.sub("", markup).encode(errors="replace"), parser)
    if tree is None:
        return "", ""
    text = _GAP_IN_A_VALUE.sub("", _text(tree)).replace(_GAP, " ")
    return _one_line(tree.findtext(".//title") or ""), "\n".join(filter(None, map(_one_line, text.split("\n"))))


def _text(element: "Element", depth: int = 0) -> str:
    if _is_furniture(element):
        return ""
    if depth > _DEEPEST:
        return " ".join(map(str, element.itertext()))
    if element.tag == "pre":
        return f"\n{element.xpath('string()')!s}\n"
    if element.tag == "tr" and not element.xpath(".//table | .//h1 | .//h2"):  # or the table lays out the page
        cells = [_one_line(_text(cell, depth + 1)) for cell in element]
        return f"\n{' | '.join(cells)}\n"
    parts = [(element.text or "").replace("\n", " ")]
    for child in element:
        beside = child.getnext() if not child.tail else None
        apart = beside is not None and (child.tag in _FIELDS or beside.tag in _FIELDS)
        parts += [_text(child, depth + 1), _GAP if apart else (child.tail or "").replace("\n", " ")]
    edge = "\n" if _BLOCK.fullmatch(element.tag) or element.tag in ("td", "th") else ""
    return edge + "".join(parts) + edge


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
