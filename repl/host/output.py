"""What a cell prints: held in bounded memory, shown by its head and tail, and paged through."""

import codecs
from collections import deque
from collections.abc import Callable

from rlm_memory.errors import InputError
from rlm_memory.repl.result import Display
from rlm_memory.text import split_ends

_HEAD, _TAIL = 2_000_000, 200_000
_MARKER_ROOM = 110


class CellOutput:
    """Holds the head and the tail of a stream, and passes the first `limit` characters on."""

    def __init__(self, limit: int, on_output: Callable[[str], None] | None = None) -> None:
        self._limit, self._on_output = limit, on_output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._printed = self._length = self._head_length = self._tail_length = 0
        self._line_is_open = False

    def feed(self, data: bytes) -> None:
        self._add(self._decoder.decode(data))

    def add_line(self, text: str) -> None:
        if not isinstance(text, Display):
            self._add("\n" * self._line_is_open + text + "\n")
            return
        self._add("\n" * (self._line_is_open and bool(text)))
        if self._on_output:
            self._on_output(text)
        self._hold(text)

    def finish(self, echo: str) -> str:
        """All that is held, then `echo`. If `on_output` stopped at the limit, it gets the tail."""
        lost = self._length - self._head_length - self._tail_length
        gap = f"\n[… {lost:,} characters were not kept …]\n" if lost else ""
        text = "".join([*self._head, gap, *self._tail])
        if self._on_output and (unsent := self._printed - self._limit) > 0:
            tail = text[-min(unsent, self._limit // 3) :]
            skipped = f"\n[… {unsent - len(tail):,} characters left out …]\n"
            self._on_output(skipped * (unsent > len(tail)) + tail)
        return text + "\n" * (self._line_is_open and bool(echo)) + echo

    def _add(self, text: str) -> None:
        if text and self._on_output and self._printed < self._limit:
            self._on_output(text[: self._limit - self._printed])
        self._printed += len(text)
        self._hold(text)

    def _hold(self, text: str) -> None:
        if not text:
            return
        self._length += len(text)
        self._line_is_open = not text.endswith("\n")
        if self._head_length < max(_HEAD, self._limit):
            self._head.append(text)
            self._head_length += len(text)
            return
        self._tail.append(text)
        self._tail_length += len(text)
        while self._tail_length - len(self._tail[0]) > _TAIL:
            self._tail_length -= len(self._tail.popleft())


class Pager:
    """The part of the latest long output that was left out."""

    def __init__(self, limit: int) -> None:
        self._size = limit * 8 // 10
        self._rest, self._page = "", 0

    def shorten(self, text: str, room: int) -> str:
        if len(text) <= room:
            return text
        head, self._rest, tail = split_ends(text, room - _MARKER_ROOM)
        self._page = 0
        marker = f"[… {len(self._rest):,} characters left out; more() shows them, or print less …]"
        return f"{head.removesuffix(chr(10))}\n{marker}\n{tail}"

    def page(self, number: object) -> str:
        pages = -(-len(self._rest) // self._size)
        number = self._page + 1 if number is None else number
        if type(number) is not int or (pages and not 1 <= number <= pages + (self._page == pages)):
            raise InputError(f"page must be from 1 to {pages}, not {number!r:.40}")
        if number > pages:
            return "[nothing more was left out]"
        self._page = number
        text = self._rest[(number - 1) * self._size : number * self._size]
        onward = "; more() shows the next" * (number < pages)
        return f"{text.removesuffix(chr(10))}\n[page {number} of {pages}{onward}]"
