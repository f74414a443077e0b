"""Runs work side by side, with waits that a deadline or a cancellation can end.

Starting a thread for every request slowed a batch by several per cent, and the standard pool's
threads would keep the process alive behind a request that hangs.
"""

import contextvars
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

from rlm_memory.errors import RLMMemoryError
from rlm_memory.models import Message
from rlm_memory.subcalls.backends.base import AttemptError, Backend, Response
from rlm_memory.subcalls.ledger import Ledger
from rlm_memory.subcalls.stop import POLL_SECONDS, Stop

Inbox = SimpleQueue[Callable[[], object]]

_IDLE_SECONDS = 1.0
_idle: list[Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)


def run_soon(work: Callable[[], object]) -> None:
    """Start `work` at once on another thread. It must not raise."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    inbox.put(partial(contextvars.copy_context().run, work))


def _serve(inbox: Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
            _idle.append(inbox)
        except Empty:
            with suppress(ValueError):  # Someone has just taken this inbox, and work is coming.
                _idle.remove(inbox)
                return


TIMED_OUT = 408


@contextmanager
def slot(slots: threading.Semaphore, ledger: Ledger, stop: Stop) -> Iterator[None]:
    """Held for one request and never while waiting on a child, so that a tree cannot deadlock."""
    while not slots.acquire(timeout=POLL_SECONDS):
        stop.check()
        if ledger.seconds_left() <= 0:
            raise ledger.refusal("max_seconds")
    try:
        yield
    finally:
        slots.release()


def send(
    backend: Backend, messages: list[Message], cap: int, timeout: float, ledger: Ledger, stop: Stop
) -> Response:
    """The request runs in a thread of its own, so that the wait can end although it does not."""
    outcome: Future[Response] = Future()
    abandoned, done = threading.Event(), threading.Lock()
    done.acquire()  # A bare lock wakes its waiter sooner than an event does.
    request = partial(backend.send, messages, cap, timeout, abandoned)

    def run() -> None:
        settle(outcome, request)
        done.release()

    run_soon(run)
    give_up = time.monotonic() + timeout
    try:
        while not done.acquire(timeout=POLL_SECONDS):
            stop.check()
            if ledger.seconds_left() <= 0:
                raise ledger.refusal("max_seconds")
            if time.monotonic() > give_up:
                raise AttemptError(f"no reply in {timeout:g} s (calls.timeout)", status=TIMED_OUT)
    finally:
        if not outcome.done():
            abandoned.set()
            done.acquire(timeout=POLL_SECONDS)  # Time for a command to be killed before we exit.
    return outcome.result()


Item = TypeVar("Item")
Result = TypeVar("Result")


def start_thread(work: Callable[[], object]) -> threading.Thread:
    """A daemon thread, because a pool's threads would keep the process alive behind a hung call."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    thread.start()
    return thread


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], width: int
) -> list[Result | RLMMemoryError]:
    """An item that fails on purpose gives its error. Any other exception is raised.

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


async def off_the_event_loop(work: Callable[[], Result], cancel: threading.Event) -> Result:
    """Await blocking work. If the task is cancelled, set `cancel` and wait for it to wind up."""
    import asyncio

    outcome: Future[Result] = Future()
    start_thread(lambda: settle(outcome, work))
    waiting = asyncio.wrap_future(outcome)
    try:
        return await asyncio.shield(waiting)
    except asyncio.CancelledError:
        cancel.set()
        await asyncio.wait([waiting])
        waiting.exception()  # Marks it as seen: the cancellation is what the caller must get.
        raise


def settle(outcome: Future[Result], work: Callable[[], Result]) -> None:
    try:
        outcome.set_result(work())
    except BaseException as error:  # noqa: BLE001 - raised to whoever reads the outcome.
        outcome.set_exception(error)
