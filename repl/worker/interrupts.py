"""Turns SIGINT into `KeyboardInterrupt`, but only while a cell's own code runs.

Raised anywhere else, it could leave half a message on the socket or half an update in a table.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_allowed = _pending = False


def install() -> None:
    signal.signal(signal.SIGINT, _on_signal)


def reset() -> None:
    """Forget a signal that came too late for the cell that it was meant for."""
    global _allowed, _pending
    _allowed = _pending = False


@contextmanager
def allowed(allow: bool) -> Iterator[None]:
    """A signal that comes while it is not allowed is raised as soon as it is."""
    before = _allowed
    try:
        _set(allow)
        yield
    finally:
        _set(before)


def _set(allow: bool) -> None:
    global _allowed, _pending
    _allowed = allow
    if allow and _pending:
        _pending = False
        raise KeyboardInterrupt


def _on_signal(*_: object) -> None:
    global _pending
    # The cell may swallow the exception and be killed, and would then lose its last line.
    with suppress(Exception):
        sys.stdout.flush()
    _pending = True
    _set(_allowed)
