"""Functions that a cell calls and the host runs, and the form in which their results cross.

A host function is a plain function `f(call: Call, ...)`. Its name, its other parameters and its
docstring give the name inside the REPL, `help()`, the prompts and the reference page.

Its arguments come from untrusted code, so it checks their types. They are JSON values, tuples,
sets, bytes, dates, the types `str`, `int`, `float`, `bool`, `list` and `dict`, and DataFrames and
Series with their index; it may return the same. What it raises is raised in the cell, under the
same class if that is one of `rlm_memory.errors` or a built-in one.

It runs on a thread of its own, and its time counts against `repl.wait_timeout`.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from rlm_memory.env.sql.rows import to_row
from rlm_memory.memory import Memory
from rlm_memory.repl.wire.values import encode


@dataclass(frozen=True)
class HostCall:
    notice: Callable[[str], None] = lambda text: None
    """Adds a line to the cell's output. Any thread may call it."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set when the cell was interrupted or ran out of time, and nobody waits for the reply."""


HostFunction = Callable[..., Any]


@dataclass(frozen=True)
class HostReply:
    """The worker makes the DataFrames, so that the host need not import pandas."""

    value: Any
    shape: Literal["value", "record", "memories", "columns"] = "value"
    wrote: bool = False
    descriptor: int | None = None


def to_reply(value: Any) -> HostReply:
    return value if isinstance(value, HostReply) else HostReply(encode(value))


def memory_frame(memories: Sequence[Memory], **extra: list[Any]) -> HostReply:
    # As SQLite would give them, with flags as numbers. No row number is needed.
    rows = [[*(int(v) if type(v) is bool else v for v in to_row(each)), 0] for each in memories]
    return HostReply({"rows": rows, "extra": extra}, "memories")


def plain_frame(kind: type, items: Sequence[Any]) -> HostReply:
    """A frame with a column for each field of the dataclass `kind`."""
    columns = {each.name: [getattr(item, each.name) for item in items] for each in fields(kind)}
    return HostReply(encode(columns), "columns")
