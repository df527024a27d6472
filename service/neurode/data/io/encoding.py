"""Detecting a file's text encoding, and converting it to UTF-8."""

import io
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from itertools import filterfalse, islice

from neurode.data.io.formats import build_unsupported_error
from neurode.data.io.raw_table import Notes
from neurode.errors import InvalidInput

_CODE_PAGES = ["cp1252", "cp1250", "cp1251"]
_UTF16 = ["utf_16", "utf_16_le", "utf_16_be"]
_PREFIX_BYTES = 8192
_SAMPLE_LINE_COUNT = 200
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x19]")


def convert_to_utf8(data: bytes, encoding: str | None, notes: Notes) -> bytes:
    """Return valid UTF-8, which may start with a byte order mark."""
    if encoding is None:
        if _is_text(data[:_PREFIX_BYTES]) and (data.isascii() or _is_utf8(data)):
            return data
        encoding = _detect_encoding(data)
        if encoding in _CODE_PAGES:
            name = encoding.replace("cp", "Windows-")
            notes.add(f"The text was read as {name}. If letters look wrong, give 'encoding'.")
    try:
        return data.decode(encoding).encode()
    except UnicodeError:
        detail = f"The file is not text in {encoding}. For another encoding, give 'encoding'."
        raise InvalidInput("unreadable_file", detail) from None
    except LookupError, ValueError:
        detail = f"'{encoding}' is not a known encoding. Set 'encoding' to one such as cp1252."
        raise InvalidInput("unknown_encoding", detail) from None


def _is_text(prefix: bytes) -> bool:
    return len(_CONTROL_CHARACTER.findall(prefix)) <= 2 + len(prefix) // 50


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _detect_encoding(data: bytes) -> str:
    from charset_normalizer import from_bytes

    sample, candidates = data[:_PREFIX_BYTES], _UTF16
    if _is_text(sample) and not data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        lines = islice(filterfalse(bytes.isascii, io.BytesIO(data)), _SAMPLE_LINE_COUNT)
        sample, candidates = b"".join(lines), _CODE_PAGES
    matches = from_bytes(sample, cp_isolation=candidates, threshold=10, preemptive_behaviour=False)
    # `best()` breaks a tie alphabetically, which would read Peña in Windows-1252 as Peńa.
    by_name = {name: match for match in matches for name in match.could_be_from_charset}
    encoding = min(filter(by_name.get, candidates), key=by_name.__getitem__, default="")
    best = by_name.get(encoding)
    if best is None or not _is_text(best.output()) or (candidates is _UTF16 and best.chaos > 0.2):
        raise build_unsupported_error("binary data in an unknown format")
    return encoding
