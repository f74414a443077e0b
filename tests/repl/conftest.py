import contextlib
import time

import psutil
import pytest

from rlm_memory.repl.sandbox import Sandbox
from rlm_memory.settings.loading import load_settings


@pytest.fixture
def start(home):
    """`start(store, timeout=1, ...)` opens a Sandbox; keywords that it lacks are repl settings."""
    with contextlib.ExitStack() as stack:

        def open_sandbox(store=None, *, context=None, read_only=False, functions=(), **limits):
            settings = load_settings(home, {f"repl.{k}": v for k, v in limits.items()})
            sandbox = Sandbox(
                store, settings=settings, context=context, read_only=read_only, functions=functions
            )
            return stack.enter_context(sandbox)

        yield open_sandbox


@pytest.fixture
def value():
    """`value(sandbox, code)` is the last expression's value, from a cell that must succeed."""

    def run(sandbox, code):
        result = sandbox.run(code, rich=True)
        assert result.ok, result.text()
        return result.value

    return run


@pytest.fixture
def time_out():
    """`time_out(sandbox, code)` is the result of a cell that prints something and never ends.

    On a busy machine the limit may come before the print, so the cell is retried with a longer one.
    """

    def run(sandbox, code):
        for seconds in (0.5, 2, 8, 32):
            if (result := sandbox.run(code, timeout=seconds)).output:
                break
        return result

    return run


@pytest.fixture
def wait_until():
    """For a change in another process, which sends no event. Fails if it never comes."""

    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.01)

    return wait


@pytest.fixture
def alive():
    def check(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return check
