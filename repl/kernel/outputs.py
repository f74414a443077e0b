"""A cell's result as a notebook's outputs."""

import base64
import re
from collections.abc import Callable, Iterator
from typing import Any

from rlm_memory.repl.result import CellResult, Display

AsHtml = Callable[[Any], str | None]
"""Draws a table from its data. No markup is ever taken from the jail."""

Output = tuple[str, dict[str, Any]]

_EXCEPTION = re.compile(r"^([A-Z]\w*)(?:: (.*))?$", re.MULTILINE)
_DRAWN = re.compile(r"\d+ figures? drawn")
_NAMES = {"timeout": "TimeoutError", "interrupted": "KeyboardInterrupt", "memory": "MemoryError"}
_CONTROL = re.compile(r"\x1b(?!\[[0-9;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]")


def inert(text: str) -> str:
    """`text` without control codes other than colours, since a front end may be a terminal."""
    return _CONTROL.sub("\ufffd", text)


def stream(text: str, name: str = "stdout") -> Output:
    return "stream", {"name": name, "text": inert(text)}


def remarks(result: CellResult) -> str:
    """The lines that follow a cell's own output."""
    notes = (note for note in result.notes if not (result.images and _DRAWN.fullmatch(note)))
    lines = [result.buffer_text, *(f"[{note}]" for note in notes)]
    if result.usage.calls or result.usage.cache_hits:
        lines.append(f"[sub-calls: {result.usage}]")
    return "".join(f"{line}\n" for line in lines if line)


def failure(result: CellResult) -> dict[str, Any]:
    """The `ename`, `evalue` and `traceback` of a cell that failed."""
    error = inert(result.error)
    raised = _EXCEPTION.findall(error) if result.status == "error" else []
    name, value = raised[0] if raised else (_NAMES.get(result.status, "Error"), error)
    return {"ename": name, "evalue": value, "traceback": error.splitlines()}


def as_it_comes(text: str, as_html: AsHtml) -> Output:
    """A piece of what `on_output` receives."""
    if isinstance(text, Display) and text.image:
        return _figure(text.image)
    if isinstance(text, Display) and (html := as_html(text.table)):
        return _display_data({"text/plain": inert(text), "text/html": html})
    return stream(text)


def figures_left(result: CellResult, streamed: list[str]) -> tuple[bytes, ...]:
    """Those that the cell did not show as it ran."""
    return result.images[sum(isinstance(each, Display) and bool(each.image) for each in streamed) :]


def outputs(
    result: CellResult, streamed: list[str], count: int, as_html: AsHtml
) -> Iterator[Output]:
    if result.echo:
        data = {"text/plain": inert(result.echo)}
        if html := as_html(result.value):
            data["text/html"] = html
        yield "execute_result", {"execution_count": count, "data": data, "metadata": {}}
    yield from map(_figure, figures_left(result, streamed))
    if not result.ok:
        yield "error", failure(result)
    if said := remarks(result):
        yield stream("\n" * ("".join(streamed)[-1:] not in ("", "\n")) + said)


def _figure(image: bytes) -> Output:
    return _display_data({"image/png": base64.b64encode(image).decode(), "text/plain": "<Figure>"})


def _display_data(data: dict[str, str]) -> Output:
    return "display_data", {"data": data, "metadata": {}, "transient": {}}
