"""The cipher of BrowseComp and xbench: base64 of text XORed with a repeated key. It stops crawlers, not people."""

import hashlib
from base64 import b64decode, b64encode


def digest(canary: str) -> bytes:
    return hashlib.sha256(canary.encode()).digest()


def encrypt(text: str, key: bytes) -> str:
    return b64encode(_xor(text.encode(), key)).decode()


def decrypt(text: str, key: bytes) -> str:
    try:
        return _xor(b64decode(text.strip(), validate=True), key).decode()
    except (ValueError, ZeroDivisionError):
        raise ValueError("the text does not decrypt with its canary") from None


def _xor(content: bytes, key: bytes) -> bytes:
    stream = (key * (len(content) // len(key) + 1))[: len(content)]
    return (int.from_bytes(content) ^ int.from_bytes(stream)).to_bytes(len(content))
