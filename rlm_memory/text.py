"""Fits text into a given room, and words a count."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x9f]")
_MARKER_CHARS = 45


def shorten(text: str, width: int) -> str:
    """`text` on one line of at most `width` characters."""
    text = text.strip()
    flat = " ".join(_CONTROL.sub(" ", text[: width * 4]).split())
    if len(flat) <= width and len(text) <= width * 4:
        return flat
    return f"{flat[: width - 1].rstrip()}…"


def clip(text: str, room: int, *, dropped: int = 0) -> str:
    """The head and the tail of `text` in at most `room` characters, with a count of the rest.

    The tail is kept because errors and conclusions come last. The count is always given, even
    if `room` is too small for it, and includes what was `dropped` from the middle beforehand.
    """
    if len(text) <= room:
        return text
    head, middle, tail = split_ends(text, room - _MARKER_CHARS)
    left_out = len(middle) + dropped
    return f"{head.removesuffix(chr(10))}\n[… {left_out:,} characters left out …]\n{tail}"


def split_ends(text: str, room: int) -> tuple[str, str, str]:
    """A head, a middle and a tail. The two ends fit in `room`, in whole lines if those are near."""
    room = max(room, 0)
    end, start = room * 2 // 3, len(text) - room // 3
    end = text.rfind("\n", end * 3 // 4, end) + 1 or end
    start = text.find("\n", start, start + room // 12) + 1 or start
    return text[:end], text[end:start], text[start:]


def counted(number: int, noun: str, plural: str = "") -> str:
    """Such as `1 row` or `1,200 rows`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
