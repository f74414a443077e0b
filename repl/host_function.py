"""Functions that a cell calls and the host runs, and the form in which their results cross.

A host function is a plain function `f(call: HostCall, ...)`. Its name, its other parameters and its
docstring give the name inside the REPL, `help()`, the prompts and the reference page.

Its arguments come from untrusted code, so it checks their types. They are JSON values, tuples,
sets, bytes, dates, the types `str`, `int`, `float`, `bool`, `list` and `dict`, and DataFrames and
Series with their index; it may return the same. What it raises is raised in the cell, under the
same class if that is one of `rlm_memory.errors` or a built-in one.

It runs on a thread of its own, and its time counts against `repl.wait_timeout`.
"""

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class HostCall:
    notice: Callable[[str], None] = lambda text: None
    """Adds a line to the cell's output. Any thread may call it."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set when the cell was interrupted or ran out of time, and nobody waits for the reply."""


HostFunction = Callable[..., Any]


@dataclass(frozen=True)
class HostReply:
    """An encoded result. The worker builds the `shape`, so that the host need not import pandas."""

    value: Any
    shape: Literal["value", "record", "memories", "columns"] = "value"
    wrote: bool = False
    descriptor: int | None = None


def signature_of(function: HostFunction) -> str:
    """As a cell calls it, such as `around(id, n=2)`: without annotations, `self` and `call`."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "call")
    ]
    return f"{function.__name__}{inspect.Signature(parameters)}"
