"""The text of a PDF."""

import io

from rowcall.models.network import valid_unicode
from rowcall.rollout.search.text.errors import UnreadableError


def pdf_text(content: bytes) -> str:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    try:
        return valid_unicode("\n".join(page.extract_text() for page in PdfReader(io.BytesIO(content)).pages))
    except FileNotDecryptedError:
        raise UnreadableError("it is locked with a password") from None
    except Exception as error:  # noqa: BLE001 - a damaged file fails in the parser with any type of error
        raise UnreadableError(f"it is not a sound PDF ({error})") from None
