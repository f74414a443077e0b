"""Bytes to text, for every file that a user gives us.

Western text is read as UTF-8 in which any stray byte is Windows-1252. charset-normalizer is asked
only about the rest: it takes short Windows-1252 texts for Cyrillic, and refuses a UTF-8 file that
holds one stray byte.
"""

import codecs
import io
from typing import IO, TextIO

from rlm_memory.errors import InputError

_HEAD = 64 * 1024
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UNMARKED = ["utf_16_le", "utf_16_be"]
_OTHER_SCRIPTS = [
    *("cp1251", "koi8_r", "cp866", "iso8859_5", "cp1253", "iso8859_7", "cp1255", "cp1256"),
    *("cp874", "cp932", "euc_jp", "gb18030", "big5", "cp949"),
]
_CONTROLS = bytes([*range(7), *range(14, 27), *range(28, 32)])
_STRAY_BYTES = "rlm_memory.windows-1252"


class NotTextError(InputError):
    """The file is binary."""


def decode(raw: bytes, *, refuse_binary: bool = False) -> str:
    """The text of a whole file, with its line endings as they are."""
    encoding = _encoding_of(raw[:_HEAD], refuse_binary)
    return raw.decode(encoding, _error_handler(encoding))


def open_text(raw: IO[bytes], encoding: str | None = None) -> TextIO:
    """A seekable file as a stream of text, with every line ending as LF. Refuses a binary one."""
    encoding = encoding or _encoding_of(raw.read(_HEAD), refuse_binary=True)
    raw.seek(0)
    return io.TextIOWrapper(raw, encoding, _error_handler(encoding))


def _encoding_of(head: bytes, refuse_binary: bool) -> str:
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
        return marked
    controls = len(head) - len(head.translate(None, _CONTROLS))
    binary = head.startswith(b"%PDF-") or controls > 2 + len(head) / 20
    if candidates := _candidates(head, binary):
        from charset_normalizer import from_bytes

        if best := from_bytes(head, cp_isolation=candidates).best():
            return best.encoding
    if binary and refuse_binary:
        raise NotTextError("not a text file; unpack it, or save it as text, CSV or JSON")
    return "utf-8"


def _candidates(head: bytes, binary: bool) -> list[str]:
    """The encodings other than UTF-8 that a file with no byte-order mark may be in."""
    fewer, more = sorted((head[0::2].count(0), head[1::2].count(0)))
    if more > len(head) / 8 and fewer <= more / 8:
        return _UNMARKED
    # Western text has a stray byte here and there, while other scripts have runs of them.
    runs = head.decode("utf-8", "replace").count("\ufffd" * 3)
    return _OTHER_SCRIPTS if runs > 3 and not binary and "\ufffd".encode() not in head else []


def _error_handler(encoding: str) -> str:
    return _STRAY_BYTES if encoding.startswith("utf-8") else "replace"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    stray = error.object[error.start : error.end]
    return "".join(bytes([b]).decode("cp1252", "ignore") or chr(b) for b in stray), error.end


codecs.register_error(_STRAY_BYTES, _as_windows_1252)
