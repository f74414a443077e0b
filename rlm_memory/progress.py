"""Long steps say that they are running. Only the command line draws them, on a terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

Item = TypeVar("Item")

# A step that ends sooner neither flickers nor waits for rich to be imported.
_QUIET_SECONDS = 0.5


class _RunningStep:
    def __init__(self, label: str) -> None:
        self.label, self.began = label, time.monotonic()
        self.done = self.total = 0

    def advance(self, done: int, total: int) -> None:
        self.done, self.total = done, total


class _ThisThread(threading.local):
    steps: list[_RunningStep] | None = None
    """The outermost first. None if they are not drawn."""


_this_thread = _ThisThread()


@contextmanager
def drawing(on: bool) -> Iterator[None]:
    """Whether to draw this thread's steps. Those of background threads would spoil its output."""
    before, _this_thread.steps = _this_thread.steps, [] if on else None
    try:
        yield
    finally:
        _this_thread.steps = before


def on_my_behalf(work: Callable[[], None]) -> Callable[[], None]:
    """`work`, for another thread to run while this one waits. Its steps count as this one's."""
    steps = _this_thread.steps

    def run() -> None:
        _this_thread.steps = steps
        work()

    return run


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """A step, as a block or a decorator. Yields `advance(done, total)`; until then, it pulses."""
    step, steps = _RunningStep(label), _this_thread.steps
    with ExitStack() as stack:
        if steps is not None:
            if not steps:
                stack.enter_context(_drawn_if_slow(steps))
            steps.append(step)
            stack.callback(steps.remove, step)
        yield step.advance


def tracked(label: str, items: Sequence[Item]) -> Iterator[Item]:
    """A step that is one loop."""
    with progress(label) as advance:
        for done, item in enumerate(items):
            advance(done, len(items))
            yield item


@contextmanager
def _drawn_if_slow(steps: list[_RunningStep]) -> Iterator[None]:
    with ExitStack() as shown:
        timer = threading.Timer(_QUIET_SECONDS, _draw, [steps, shown])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def _draw(steps: list[_RunningStep], until: ExitStack) -> None:
    # Each file that an import reads hands Python to the busy thread for a whole interval, and at
    # the usual one these imports would take seconds.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(usual / 50)
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    sys.setswitchinterval(usual)

    def table() -> Table:
        rows = Table.grid(padding=(0, 1))
        for step in list(steps):
            done, total, seconds = step.done, step.total, time.monotonic() - step.began
            if seconds >= _QUIET_SECONDS:
                bar = ProgressBar(total or None, done, width=24)
                share = f"{done / total:4.0%}" if total else ""
                rows.add_row(Text(step.label), bar, share, f"{seconds:.0f} s")
        return rows

    console = Console(stderr=True)
    until.enter_context(
        Live(console=console, get_renderable=table, transient=True, redirect_stdout=False)
    )
