"""Streams the values of a JSON or JSON Lines file, each with its line.

The standard decoder runs over a sliding window. Unlike an event parser, it builds values at C
speed, knows where each one starts, and accepts the lone surrogates that real exports hold.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from rlm_memory.env.importing.items import LARGEST_VALUE, Problem

_DECODER = json.JSONDecoder(strict=False)
_WINDOW = 1 << 20
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
# What is left at the place of an error when the text merely stops: part of a word or an escape.
_STUB = re.compile(r"(t|tru?|f|fal?s?|n|nul?|-|\.|[eE][+-]?|\\?u[\\u0-9a-fA-F]{0,10})?\s*")
_CUT_OFF = "the file is cut off here, in the middle of a record"
TOO_DEEP = "nested too deeply to read: the limit is about 1,000 levels"
_TOO_LARGE = f"one record is over the limit of {LARGEST_VALUE:,} characters"


@dataclass(slots=True)
class Value:
    data: Any
    line: int
    group: int = 0
    """Which top-level list it came from, counted from 1."""


class LinedList(list[Any]):
    """A list inside a top-level object, which knows the line of each element."""

    lines: list[int]


def elements(items: list[Any], line: int) -> Iterator[Value]:
    """The elements of a list that was found in the value at `line`."""
    lines = items.lines if isinstance(items, LinedList) else [line] * len(items)
    return (Value(data, at) for data, at in zip(items, lines, strict=True))


def is_json_lines(head: str) -> bool:
    """Whether a file that starts with `head` has an object a line, even if one line is damaged."""
    lines = [line for line in head.lstrip("\ufeff").split("\n") if line.strip()][:5]
    if len(lines) < 2 or lines[0].lstrip().startswith("["):
        return False
    opens_a_document = lines[0].rstrip().endswith(("[", "{"))
    return not opens_a_document and any(_is_object(line) for line in lines)


def _is_object(line: str) -> bool:
    try:
        return isinstance(_DECODER.decode(line), dict)
    except (ValueError, RecursionError):
        return False


def line_values(stream: TextIO) -> Iterator[Value | Problem]:
    for number, raw in enumerate(iter(lambda: stream.readline(LARGEST_VALUE), ""), 1):
        line = raw.strip(" \t\n\ufeff\x1a\x00")
        if not line or line.isspace():
            continue
        if len(raw) >= LARGEST_VALUE:
            yield Problem(number, _TOO_LARGE)
            return
        try:
            yield Value(_DECODER.decode(line), number)
        except (ValueError, RecursionError) as error:
            problem = Problem(number, _explain(error))
            # A line with its line ending was written in full, so it is wrong and not cut off.
            if _ran_out(error) and line[0] in "{[" and not raw.endswith("\n"):
                problem = Problem(number, _CUT_OFF, cut_off=True)
            yield problem


def document_values(stream: TextIO) -> Iterator[Value | Problem]:
    """Each element of a top-level list, or each top-level object. An error ends the file."""
    window, group = _Window(stream), 0
    whole: dict[str, Any] = {}
    line = 1
    try:
        while first := window.peek():
            line = window.line
            if first == "[":
                group += 1
                for _ in window.members("]"):
                    line = window.line
                    yield Value(window.value(), line, group)
            elif first == "{":
                _fill(whole, window)
                yield Value(whole, line)
                whole = {}
            else:
                yield Value(window.value(), line)
    except _StopError as stop:
        if any(isinstance(each, LinedList) and each for each in whole.values()):
            yield Value(whole, line)
        yield stop.problem


def _fill(whole: dict[str, Any], window: "_Window") -> None:
    start = window.consumed
    for _ in window.members("}"):
        key = window.value()
        window.expect(":" if isinstance(key, str) else '"')
        if window.peek() != "[":
            whole[key] = window.value()
            continue
        items = whole[key] = LinedList()
        items.lines = []
        for _ in window.members("]"):
            line = window.line
            items.append(window.value())
            items.lines.append(line)
            if window.consumed - start > LARGEST_VALUE:
                raise _StopError(Problem(line, _TOO_LARGE))


class _StopError(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class _Window:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._text = ""
        self._at = 0
        self.line = 1
        self.consumed = 0

    def peek(self) -> str:
        """The next character that is not space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._refill():
                return self._text[self._at : self._at + 1]

    def expect(self, wanted: str) -> None:
        found = self.peek()
        if not found:
            raise _StopError(Problem(self.line, _CUT_OFF, cut_off=True))
        if found != wanted:
            message = f"not valid JSON: expected {wanted!r}, found {found!r}"
            raise _StopError(Problem(self.line, message))
        self._advance(self._at + 1)

    def members(self, closer: str) -> Iterator[None]:
        """Stops at the start of each member of a list or an object. A trailing comma is fine."""
        self._advance(self._at + 1)
        while self.peek() != closer:
            yield
            if self.peek() != closer:
                self.expect(",")
        self._advance(self._at + 1)

    def value(self) -> Any:
        while True:
            try:
                data, end = _DECODER.raw_decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                if not _ran_out(error):
                    inside = self._text.count("\n", self._at, getattr(error, "pos", 0))
                    raise _StopError(Problem(self.line + inside, _explain(error, False))) from None
                if not self._refill():
                    raise _StopError(Problem(self.line, _CUT_OFF, cut_off=True)) from None
                continue
            # A number at the window's edge may go on beyond it.
            if len(self._text) - end > 2 or not self._refill():
                self._advance(end)
                return data

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self.consumed += to - self._at
        self._at = to

    def _refill(self) -> bool:
        """Doubles what is held, so that a long value is decoded in linear time overall."""
        held = len(self._text) - self._at
        if held > LARGEST_VALUE:
            raise _StopError(Problem(self.line, _TOO_LARGE))
        more = self._stream.read(max(_WINDOW, min(held, LARGEST_VALUE + 1 - held)))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _ran_out(error: Exception) -> bool:
    if not isinstance(error, json.JSONDecodeError) or error.msg == "Extra data":
        return False
    return error.msg.startswith("Unterminated") or bool(_STUB.fullmatch(error.doc, error.pos))


def _explain(error: Exception, column: bool = True) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return TOO_DEEP if isinstance(error, RecursionError) else "holds a number too long to read"
    place = f"column {error.colno}" if column else repr(error.doc[error.pos : error.pos + 30])
    return f"not valid JSON: {error.msg.removesuffix(' at')} at {place}"
