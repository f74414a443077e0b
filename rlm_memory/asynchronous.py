"""Gives a blocking method an async twin, so that nothing is written twice."""

import threading
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

Owner = TypeVar("Owner")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

_REPEAT_SECONDS = 0.1


def threaded(
    method: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Coroutine[Any, Any, Result]]:
    """`method` in the event loop's pool of threads. A call that has begun runs to its end."""
    name = method.__name__

    @wraps(method)
    async def twin(self: Owner, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        import asyncio

        # By name, so that a subclass's own method is the one that runs.
        bound: Callable[..., Result] = getattr(self, name)
        return await asyncio.to_thread(bound, *args, **kwargs)

    twin.__name__ = f"a{name}"
    twin.__qualname__ = f"{method.__qualname__.removesuffix(name)}a{name}"
    twin.__doc__ = f"`{name}`, without blocking the event loop."
    return twin


async def stoppable(work: Callable[[threading.Event], Result], stop: Callable[[], None]) -> Result:
    """Run long `work` on a thread of its own, which leaves the loop's pool free for short calls.

    If the task is cancelled, the event that `work` was given is set, and `stop` is called until
    the work has ended, since a stop that comes before it has started does nothing.
    """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    cancelled, thread = threading.Event(), ThreadPoolExecutor(1, "rlm-memory-cell")
    running = asyncio.wrap_future(thread.submit(work, cancelled))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled.set()
        while not running.done():
            stop()
            await asyncio.wait([running], timeout=_REPEAT_SECONDS)
        running.exception()  # Taken, or the loop would log it.
        raise
