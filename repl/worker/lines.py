"""The lines and pages of a text, or of the files in a folder."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from numbers import Integral
from pathlib import PurePath
from typing import Any

import pandas as pd

from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.repl.worker.render import Verbatim

Snippet = Callable[[re.Match[str]], str]

_PAGE = re.compile(r"^\[page (\d+)\]$", re.MULTILINE)
_FIRST_PAGE = "[page 1]\n"
# In these a line may be a paragraph or a whole file, so each match is worth a row.
_PROSE_AND_DATA = (
    ".txt .text .md .markdown .rst .org .tex .log .srt .vtt .eml .pdf .docx .html .htm .xhtml .xml "
    ".csv .tsv .json .jsonl .ndjson .xlsx .xlsm .parquet .db .sqlite .sqlite3"
)
_PATHS_SUGGESTED = 5


def is_folder(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) and "content" not in data and {"path", "text"} <= {*data}


def grep_text(regex: re.Pattern[str], text: str, path: str, snippet: Snippet) -> pd.DataFrame:
    """`path` is the file that the text came from, or ""."""
    return _frame(list(_matches(regex, text, path, snippet)), [text]).drop(columns="path")


def grep_folder(regex: re.Pattern[str], folder: pd.DataFrame, snippet: Snippet) -> pd.DataFrame:
    files = zip(folder["path"], folder["text"], strict=True)
    found = [row for path, text in files for row in _matches(regex, text, path, snippet)]
    return _frame(found, folder["text"])


def _frame(found: list[tuple[Any, ...]], texts: Any) -> pd.DataFrame:
    frame = pd.DataFrame(found, columns=["path", "page", "line", "offset", "snippet"])
    if any(text.startswith(_FIRST_PAGE) for text in texts):
        return frame.astype({"page": "Int64"})
    return frame.drop(columns="page")


def _matches(
    regex: re.Pattern[str], text: str, path: Any, snippet: Snippet
) -> Iterator[tuple[Any, ...]]:
    name = PurePath(str(path).lower())
    is_code = name.suffix not in ("", *_PROSE_AND_DATA.split()) or name.name.endswith("file")
    pages = [each.start() for each in _PAGE.finditer(text)] if text.startswith(_FIRST_PAGE) else []
    line, counted, last = 1, 0, 0
    for match in regex.finditer(text):
        line += text.count("\n", counted, match.start())
        counted = match.start()
        if not (is_code and line == last):
            page = pages and _PAGE.match(text, pages[bisect_right(pages, counted) - 1])
            yield path, int(page[1]) if page else None, line, counted, snippet(match)
        last = line


def read_lines(context: Any, own_path: str, path: Any, start: Any, end: Any) -> str:
    if isinstance(path, Integral):  # As in read_lines(10, 20), for a context that is one text.
        path, start, end = None, path, start
    start = 1 if start is None else start
    if not (isinstance(start, Integral) and isinstance(end, Integral | None)):
        raise InputError("start and end are line numbers, as in read_lines('a.py', 10, 40)")
    lines = _text_of(context, own_path, path).removesuffix("\n").split("\n")
    first, last = max(int(start), 1), len(lines) if end is None else min(int(end), len(lines))
    if first > last:
        raise InputError(f"there is no line from {start} to {end or 'the end'}, of {len(lines):,}")
    numbered = enumerate(lines[first - 1 : last], first)
    return Verbatim(
        "\n".join(f"{number}: {line.removesuffix(chr(13))}" for number, line in numbered)
    )


def _text_of(context: Any, own_path: str, path: Any) -> str:
    if isinstance(context, str) and (path is None or path is context or path == own_path):
        return context
    if not is_folder(context):
        raise InputError("`context` is no folder. For one text, write read_lines(10, 40)")
    if not isinstance(path, str):
        raise InputError("name a file of the folder, as in read_lines('a.py', 10, 40)")
    texts = context["text"][context["path"] == path.removeprefix("./")]
    if texts.empty:
        paths = context["path"].tolist()
        near = [each for each in paths if each.endswith(f"/{PurePath(path).name}")]
        near = near[:_PATHS_SUGGESTED] or get_close_matches(path[:200], paths, _PATHS_SUGGESTED)
        hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else "See context.path."
        raise NotFoundError(f"there is no file {path!r:.200}. {hint}")
    return str(texts.iloc[0])
