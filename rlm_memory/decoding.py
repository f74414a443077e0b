"""A small text file, such as a cell or the configuration, as editors save it."""

import codecs


def decode(raw: bytes) -> str:
    """UTF-8, or UTF-16 by its mark, or else Windows-1252."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", "replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")
