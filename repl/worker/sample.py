"""A short sample of `context` for a loop's first prompt, which saves the turn spent on looking."""

import reprlib
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from posixpath import splitext
from typing import Any

import pandas as pd

from rlm_memory.text import clip, counted, shorten

_CHARACTERS = 2400
_TEXT_CHARACTERS, _VALUE_CHARACTERS = 1000, 120
_ROWS, _KEYS, _COLUMNS, _ENTRIES = 3, 15, 20, 30

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxdict, _brief.maxlist = 3, 10, 3
_brief.maxstring = _brief.maxother = _VALUE_CHARACTERS


def sample(value: Any) -> str:
    if isinstance(value, str):
        return clip(value, _TEXT_CHARACTERS)
    if isinstance(value, pd.DataFrame):
        is_folder = list(value.columns) == ["path", "text"] and len(value)
        is_folder = is_folder and all(type(each) is str for each in value.to_numpy().flat)
        lines = _folder(value) if is_folder else _table(value)
    elif isinstance(value, Mapping):
        lines = [f"{_line(key)}: {_line(item)}" for key, item in islice(value.items(), _KEYS)]
        lines += [f"… {counted(len(value) - _KEYS, 'more key')}"] * (len(value) > _KEYS)
    elif isinstance(value, list | tuple):
        shown = sorted({*range(min(_ROWS, len(value))), len(value) - 1} - {-1})
        lines = [f"[{index}] {_line(value[index])}" for index in shown]
    else:
        lines = _table(value.to_frame()) if isinstance(value, pd.Series) else [_line(value)]
    return clip("\n".join(lines), _CHARACTERS)


def _line(value: Any) -> str:
    if isinstance(value, pd.DataFrame):
        columns = ", ".join(map(str, value.columns[:_COLUMNS]))
        return shorten(f"DataFrame of {counted(len(value), 'row')} ({columns})", 300)
    size = f" ({len(value):,} long)" if isinstance(value, str | list) and len(value) > 99 else ""
    return _brief.repr(value)[:400] + size


def _table(table: pd.DataFrame) -> list[str]:
    head = table.iloc[:_ROWS, :_COLUMNS]
    width = min(_VALUE_CHARACTERS, 500 // max(1, head.shape[1]))
    header = " | ".join(f"{shorten(str(name), 40)} ({kind})" for name, kind in head.dtypes.items())
    rows = head.itertuples(index=False, name=None)
    return [header, *(" | ".join(shorten(str(cell), width) for cell in row) for row in rows)]


def _folder(files: pd.DataFrame) -> list[str]:
    """The tree, as deep as fits, with the characters in each part."""
    sizes = dict(zip(files["path"], map(len, files["text"]), strict=True))
    kinds = Counter(splitext(path)[1] or "other" for path in sizes).most_common(6)
    lines = [
        f"A folder, one row a file: {counted(sum(sizes.values()), 'character')}; "
        + ", ".join(f"{count:,} {kind}" for kind, count in kinds)
    ]
    parts, pending = {"": sizes}, [""]
    for folder in pending:
        inner = _entries(folder, parts[folder])
        if not folder or len(parts) + len(inner) <= _ENTRIES:
            del parts[folder]
            parts |= inner
            pending += [name for name in inner if name.endswith("/") and name != folder]
    largest = sorted(parts, key=lambda name: (not name.endswith("/"), -sum(parts[name].values())))
    for name in sorted(largest[:_ENTRIES]):
        count = f"{counted(len(parts[name]), 'file')}, " * name.endswith("/")
        lines.append(f"{shorten(name, 80)} ({count}{sum(parts[name].values()):,})")
    lines += [f"… {len(parts) - _ENTRIES:,} more"] * (len(parts) > _ENTRIES)
    return [*lines, f"The first text begins: {files['text'].iloc[0][:200]!r}"]


def _entries(folder: str, sizes: dict[str, int]) -> dict[str, dict[str, int]]:
    """The files and folders directly in `folder`, each with the sizes of the files under it."""
    entries: dict[str, dict[str, int]] = {}
    for path, size in sizes.items():
        name, slash, _ = path.removeprefix(folder).partition("/")
        entries.setdefault(folder + name + slash, {})[path] = size
    return entries
