"""Threads and cancellation.

The threads are daemons and not a `ThreadPoolExecutor`'s, which would keep the process alive behind
a request that hangs.
"""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from rlm_memory.errors import CancelledError, RLMMemoryError

Item = TypeVar("Item")
Result = TypeVar("Result")

POLL_SECONDS = 0.125
_LONGEST_GAP = 0.02


@dataclass(frozen=True)
class Stop:
    """Set when any of its events is: the caller's own, or that of a cell on the way down."""

    events: tuple[threading.Event, ...] = ()

    def also(self, event: threading.Event) -> "Stop":
        return Stop((*self.events, event))

    def is_set(self) -> bool:
        return any(event.is_set() for event in self.events)

    def check(self) -> None:
        if self.is_set():
            raise CancelledError("cancelled")

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.check()
            time.sleep(min(left, POLL_SECONDS))


class Watcher:
    """Waits for futures. One thread polls for all who wait, as waking each of them is costly."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._checks: dict[threading.Event, Callable[[], None]] = {}
        self._polling = False

    def wait(self, outcome: Future[Any], check: Callable[[], None]) -> None:
        """Until `outcome` is done, or `check` raises."""
        woken = threading.Event()
        outcome.add_done_callback(lambda _: woken.set())
        with self._lock:
            self._checks[woken] = check
            if not self._polling:
                start_thread(self._poll)
                self._polling = True
        try:
            while not outcome.done():
                woken.wait()
                woken.clear()
                if not outcome.done():
                    check()
        finally:
            with self._lock:
                del self._checks[woken]

    def _poll(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                if not (checks := dict(self._checks)):
                    self._polling = False
                    return
            for woken, check in checks.items():
                try:
                    check()
                except Exception:  # noqa: BLE001 - the thread that waits checks again, and raises.
                    woken.set()


class Stagger:
    """Starts requests as far apart as the CPU time that one takes.

    Python runs one thread at a time. Requests that start together also end together, and so wait
    for one another's CPU time in every round. Spaced out, they wait for it only once.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next = 0.0
        self._costs: deque[float] = deque(maxlen=9)

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._lock:
            now, costs = time.monotonic(), sorted(self._costs) or [_LONGEST_GAP / 2]
            start = max(now, self._next)
            self._next = start + min(costs[len(costs) // 2], _LONGEST_GAP)
        time.sleep(start - now)
        began = time.thread_time()
        yield
        with self._lock:
            self._costs.append(time.thread_time() - began)


def start_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    thread.start()
    return thread


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], width: int
) -> list[Result | RLMMemoryError]:
    """Each item's result, or the `RLMMemoryError` that it raised. Any other exception is raised.

    Each use has threads of its own, so work that fans out again never waits for a free one.
    """
    outcomes: dict[int, Result | RLMMemoryError] = {}
    faults: list[BaseException] = []
    numbers = iter(range(len(items)))

    def take_items() -> None:
        while not faults and (number := next(numbers, None)) is not None:
            try:
                outcomes[number] = work(items[number])
            except RLMMemoryError as error:
                outcomes[number] = error.with_traceback(None)
            except BaseException as fault:  # noqa: BLE001 - raised below, in the caller's thread.
                faults.append(fault)

    try:
        for thread in [start_thread(take_items) for _ in range(min(width, len(items)))]:
            thread.join()
    except KeyboardInterrupt as interrupt:
        faults.append(interrupt)
        raise
    if faults:
        raise faults[0]
    return [outcomes[number] for number in range(len(items))]


async def off_the_event_loop(work: Callable[[], Result], cancel: Callable[[], None]) -> Result:
    """Await blocking work. If the task is cancelled, call `cancel` until the work has wound up."""
    import asyncio

    waiting = asyncio.wrap_future(in_background(work))
    try:
        return await asyncio.shield(waiting)
    except asyncio.CancelledError:
        while not waiting.done():
            cancel()
            await asyncio.wait([waiting], timeout=0.5)
        waiting.exception()  # Marks it as seen: the cancellation is what the caller must get.
        raise


def in_background(work: Callable[[], Result]) -> Future[Result]:
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # noqa: BLE001 - raised to whoever reads the outcome.
            outcome.set_exception(error)

    start_thread(run)
    return outcome
