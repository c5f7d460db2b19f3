"""Keeping agents from the addresses where benchmarks publish their answers."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import unquote

HUB_DATA = "huggingface.co/datasets"
_HUB_ALIAS = re.compile(
    r"(?:hugging-?face|(?<![a-z\d])hf[.-]+(?:co|mirror)\b|modelscope)[^/]*(?:/api(?:/v\d)?)?(?:/resolve-cache)?/datasets"
)
_HUB_COPY = re.compile(
    r"(?:datasets-server|cdn-lfs[\w-]*|xethub)\.(?:huggingface|hf)\.co"
    r"|/datasets/[^/]+/[^/]+/(?:resolve|raw|blob|tree|viewer)\b"  # the Hub's routes, on a mirror of any name
    r"|/(?:(?:deep)?widesearch|wideseek-r1[\w-]*|browsecomp[\w-]*|gaia-benchmark|xbench(?:-evals)?)(?:[/?#]|$)"
)
_PORT_OR_ROOT = re.compile(r"(?<=[a-z])\.?(?::\d*)?(?=/)")


def is_blocked(address: str, blocked: Iterable[str]) -> bool:
    """An address is also read as a server would read it, and as the Hub's own if it is a mirror's."""
    written = unquote(address).lower()
    plain = unicodedata.normalize("NFKC", unquote(written)).lower().replace("\\", "/").replace("。", ".")
    plain = posixpath.normpath(_PORT_OR_ROOT.sub("", re.sub(r"^https?://|[\t\r\n]", "", plain)))
    spellings = (written, plain, _HUB_ALIAS.sub(HUB_DATA, plain), HUB_DATA if _HUB_COPY.search(plain) else "")
    return any(text.lower() in spelling for text in blocked for spelling in spellings)
