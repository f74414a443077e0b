"""Reads a model's reply: the code to run, and any ending written in its prose."""

import re
import symtable
import textwrap
from dataclasses import dataclass

from rlm_memory.subcalls.text import without_thinking

_OPENING = re.compile(r"(`{3,})[ \t]*([\w+-]*)[ \t]*\n")
_CODE = ("repl", "python", "python3", "py", "ipython")
_ENDING = re.compile(r"\bFINAL(_VAR)?[ \t]*\(")
_DECORATION = " \t\n*_`.>#-"
_MOST_INNER_FENCES = 40


@dataclass(frozen=True)
class ParsedReply:
    cells: tuple[str, ...] = ()
    final: str | None = None
    variable: str | None = None
    fault: str | None = None
    """Why there is nothing to act on."""


@dataclass(frozen=True)
class _Fence:
    start: int
    end: int
    language: str
    body: str | None
    """None if the fence never closes."""


def parse_reply(reply: str, *, cut_off: bool = False) -> ParsedReply:
    text = without_thinking(reply).replace("\r\n", "\n")
    fences = _fences(text)
    masked = text
    for fence in fences:
        masked = (
            masked[: fence.start]
            + "\0" * (fence.end - fence.start - 1)
            + "\n"
            + masked[fence.end :]
        )
    ending = None if cut_off else _ending(masked)
    if ending:
        fences = [fence for fence in fences if fence.start not in ending[1]]
    cells = tuple(f.body for f in fences if f.body and f.language in _CODE)
    if not cells and not ending:
        cells = tuple(f.body for f in fences if f.body and not f.language and not _fault(f.body))
    if ending:
        names_variable, span = ending
        inside = _unquoted(text[span.start : span.stop].strip())
        if inside:
            return (
                ParsedReply(cells, variable=inside)
                if names_variable
                else ParsedReply(cells, final=inside)
            )
    if cells:
        return ParsedReply(cells)
    if cut_off:
        return ParsedReply(
            fault="your message was cut off. Write less, or build the text in a variable"
        )
    if any(fence.body is None for fence in fences):
        return ParsedReply(fault="a fence was never closed")
    return ParsedReply(
        fault="your message had no code and no FINAL" if text else "your message was empty"
    )


def _fences(text: str) -> list[_Fence]:
    fences, position = [], 0
    while opening := _OPENING.search(text, position):
        language = opening[2].lower()
        closing = re.compile(
            rf"{opening[1]}`*(?=[ \t]*\)?[ \t]*$)|^[ \t]*{opening[1]}`*(?= )", re.M
        )
        fence = _Fence(opening.start(), len(text), language, None)
        for count, close in enumerate(closing.finditer(text, opening.end())):
            body = textwrap.dedent(text[opening.end() : close.start()]).strip("\n")
            # A fence inside a triple-quoted string, as in a Markdown answer, closes nothing.
            inside_string = language in _CODE and "unterminated triple" in _fault(body)
            if fence.body is None or not inside_string:
                fence = _Fence(opening.start(), close.end(), language, body.rstrip())
            if not inside_string or count > _MOST_INNER_FENCES:
                break
        fences.append(fence)
        position = fence.end
    return fences


def _ending(prose: str) -> tuple[bool, range] | None:
    """The last FINAL that starts a line or ends the message. One in mid-sentence is only talk."""
    found, position = None, 0
    while start := _ENDING.search(prose, position):
        leads = not prose[: start.start()].rpartition("\n")[2].strip(_DECORATION)
        close = _balanced(prose, start.end())
        if leads and (close is None or prose[close + 1 :].partition("\n")[0].strip(_DECORATION)):
            # Its own brackets may not balance, as in "1) tea 2) coffee".
            last = len(prose.rstrip(_DECORATION)) - 1
            close = last if last >= start.end() and prose[last] == ")" else close
        if close is None:
            break
        position = close + 1
        if leads or not prose[position:].strip(_DECORATION):
            found = (bool(start[1]), range(start.end(), close))
    return found


def _balanced(text: str, start: int) -> int | None:
    depth = 1
    for bracket in re.compile(r"[()]").finditer(text, start):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return bracket.start()
    return None


def _unquoted(text: str) -> str:
    for quote in ('"""', '"', "'"):
        inner = text[len(quote) : -len(quote)]
        quoted = len(text) >= 2 * len(quote) and text.startswith(quote) and text.endswith(quote)
        if quoted and quote not in inner.replace(f"\\{quote}", ""):
            return inner.replace(f"\\{quote}", quote).replace("\\n", "\n").strip()
    return text


def _fault(code: str) -> str:
    """Why `code` is not Python, or nothing if it is."""
    try:
        # Not ast.parse: on Python 3.11 it can raise SystemError when two threads are in it.
        symtable.symtable(code, "<cell>", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return str(error) or type(error).__name__
    return ""
