"""Rows as a model sees them, and which of them go into which call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pandas as pd

from rlm_memory.errors import InputError
from rlm_memory.repl.wire.values import plain
from rlm_memory.subcalls.caller import Caller
from rlm_memory.subcalls.endpoints import Endpoint
from rlm_memory.subcalls.storage import digest
from rlm_memory.subcalls.text import as_data
from rlm_memory.tokens import count_tokens

_MEMORY_COLUMNS = {"id", "content", "created_at"}
_NUMBERING_TOKENS = 3


@dataclass(frozen=True)
class Rows:
    source: Any
    lines: list[str]
    """Each row as one line of JSON."""
    ids: list[str] | None
    """The rows' memory ids, if they have them."""

    def aligned(self, values: list[Any]) -> Any:
        """One value a row: a Series with a table's index, or else a list."""
        if isinstance(self.source, list):
            return values
        gaps = not values or any(value is None for value in values)
        return pd.Series(values, index=self.source.index, dtype=object if gaps else None)

    def chosen(self, indexes: list[int]) -> Any:
        if isinstance(self.source, list):
            return [self.source[index] for index in indexes]
        return self.source.iloc[indexes]

    def with_ids(self) -> list[str]:
        """The lines, for a reader that may cite them."""
        if self.ids is None:
            return self.lines
        pairs = zip(map(as_data, self.ids), self.lines, strict=True)
        return [line if name in line else f"[{name}, {line}]" for name, line in pairs]

    def labels(self) -> Sequence[Any]:
        """What the caller knows each row by."""
        if isinstance(self.source, list):
            return range(len(self.lines))
        return list(self.source.index)


def read_rows(given: Any) -> Rows:
    items: list[Any]
    if isinstance(given, pd.DataFrame):
        if set(given.columns) >= _MEMORY_COLUMNS:
            wanted = given.columns.isin([*_MEMORY_COLUMNS, "speaker", "role"])
            items = _records(given.loc[:, wanted])
        else:
            items = _records(given)
    elif isinstance(given, pd.Series):
        items = given.tolist()
    elif isinstance(given, list | tuple | set):
        items = given = list(given)
    else:
        raise InputError(
            f"rows must be a DataFrame, a Series or a list, not {type(given).__name__}. "
            "Make a list of a long text with chunk(text, tokens)"
        )
    ids = [item.get("id") if isinstance(item, Mapping) else None for item in items]
    named = [each for each in ids if isinstance(each, str)]
    lines = [as_data(_shown(item)) for item in items]
    return Rows(given, lines, named if len(named) == len(items) else None)


def block(lines: Iterable[str]) -> str:
    """Numbered from 1, so that the same rows make the same prompt wherever they stood."""
    numbered = (f"{number}: {line}" for number, line in enumerate(lines, 1))
    return "<rows>\n" + "\n".join(numbered) + "\n</rows>"


def _records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    rows = frame.itertuples(index=False, name=None)
    return [dict(zip(frame.columns, row, strict=False)) for row in rows] or [{}] * len(frame)


def _shown(item: Any) -> Any:
    """A memory is shown as when, who and what. Its other fields would triple the tokens."""
    if not isinstance(item, Mapping):
        return plain(item)
    if item.keys() >= _MEMORY_COLUMNS:
        who = next((w for w in (item.get("speaker"), item.get("role")) if isinstance(w, str)), "")
        return f"{item['created_at']!s:.10} {who}".rstrip() + f": {item['content']}"
    return plain(next(iter(item.values())) if len(item) == 1 else item)


def pack_size(caller: Caller, endpoint: Endpoint) -> int:
    return min(caller.endpoints.calls.pack_tokens, endpoint.max_input_tokens // 2)


def full_packs(lines: Sequence[str], tokens: int, most: int, least: int = 1) -> list[range]:
    """As few packs as fit. One exceeds `tokens` only to reach `least` rows."""
    packs, start, used = [], 0, 0
    for index, line in enumerate(lines):
        size = count_tokens(line) + _NUMBERING_TOKENS
        if index - start >= most or (index - start >= least and used + size > tokens):
            packs.append(range(start, index))
            start, used = index, 0
        used += size
    return [*packs, range(start, len(lines))] if lines else []


def stable_packs(lines: Sequence[str], tokens: int) -> list[range]:
    """Packs cut where the rows' own hashes say, so that a new row changes only the one it joins."""
    ends = [0, *accumulate(count_tokens(line) + _NUMBERING_TOKENS for line in lines)]
    hashes = [digest(line) for line in lines]
    packs, pending = [], [range(len(lines))]
    while pending:
        span = pending.pop()
        if len(span) <= 1 or ends[span.stop] - ends[span.start] <= tokens:
            packs.append(span)
            continue
        lowest = min(hashes[span.start + 1 : span.stop])
        tied = [index for index in span[1:] if hashes[index] == lowest]
        cut = tied[len(tied) // 2]
        pending += [range(cut, span.stop), range(span.start, cut)]
    return packs
