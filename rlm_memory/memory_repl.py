"""The public REPL: a sandbox, joined to the configured models."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, Literal, Self

from rlm_memory.budget import Budget, Usage
from rlm_memory.errors import CancelledError, InputError
from rlm_memory.models import Model
from rlm_memory.repl.result import CellResult, Completion
from rlm_memory.repl.wire.values import well_formed
from rlm_memory.settings import Overrides, Settings, load_settings
from rlm_memory.settings.loading import KNOWN
from rlm_memory.subcalls.caller import Caller, TreePosition
from rlm_memory.subcalls.concurrency import off_the_event_loop
from rlm_memory.subcalls.endpoints import Endpoints
from rlm_memory.subcalls.functions import declarations
from rlm_memory.subcalls.ledger import Ledger
from rlm_memory.subcalls.replay import Recording
from rlm_memory.subcalls.trace import Listener, Trace
from rlm_memory.subcalls.trajectory import read_trajectory
from rlm_memory.subcalls.user_functions import Functions, user_functions
from rlm_memory.subcalls.workspace import Workspace

if TYPE_CHECKING:
    from rlm_memory.memory_store import MemoryStore


def settings_for(
    store: "MemoryStore | Repl | None", given: Overrides | Settings | None
) -> Settings:
    """`given` over the store's own. The scope is always the store's, so a purge finds the cache."""
    if store is None:
        return load_settings(None, given)
    own = getattr(store, "settings", None)
    if not isinstance(own, Settings):
        raise InputError(
            f"store must be a MemoryStore, not {type(store).__name__}. Pass data as context="
        )
    if given is None:
        return own
    if not isinstance(given, Settings):
        current = {key: reduce(getattr, key.split("."), own) for key in KNOWN}
        given = load_settings(own.home, {**current, **given})
    return replace(given, home=own.home, agent=own.agent, user=own.user)


def checked_budget(budget: object) -> Budget | None:
    if not isinstance(budget, Budget | None):
        raise InputError(f"budget must be a Budget, as in Budget(max_calls=50), not {budget!r:.60}")
    return budget


def checked_instructions(instructions: object) -> str:
    if not isinstance(instructions, str | None):
        raise InputError(f"instructions must be text, not {instructions!r:.60}")
    return well_formed(instructions or "").strip()


class Repl:
    """A sandboxed Python REPL over a store, a `context`, both or neither.

    `model` and `sub_model` answer its sub-calls. A `budget` given here covers the REPL's whole
    life, apart from `max_seconds`, which is for each cell. With none, each cell gets the configured
    budget. `recording` is a trajectory whose replies answer the sub-calls in place of any model.

    Cells may call `functions`, which run on the host. `instructions` go to every loop that works
    in this REPL or beneath it.
    """

    def __init__(
        self,
        store: "MemoryStore | None" = None,
        context: Any = None,
        model: Model | None = None,
        budget: Budget | None = None,
        *,
        sub_model: Model | None = None,
        read_only: bool = False,
        settings: Overrides | Settings | None = None,
        recording: str | os.PathLike[str] | None = None,
        functions: Functions | None = None,
        instructions: str | None = None,
    ) -> None:
        self.settings = settings_for(store, settings)
        self._budget = checked_budget(budget) or self.settings.budget
        whole_life = replace(budget, max_seconds=None) if budget else Budget(None, None, None, None)
        self._ledger = Ledger(whole_life)
        self._instructions = checked_instructions(instructions)
        own = user_functions(functions)
        self._make_caller: Callable[[Ledger, Trace], Caller]
        if recording is not None:
            replies = Recording(read_trajectory(recording), self.settings)
            self._make_caller, self._budget = replies.caller, replies.budget
            own = own or replies.functions
        else:
            if endpoints := Endpoints.configured(self.settings, model, sub_model):
                endpoints.check_prices(self._budget)
            self._make_caller = partial(
                Caller, self.settings, endpoints, instructions=self._instructions
            )
        self._workspace = Workspace(
            store, self.settings, context, [*declarations(), *own], read_only=read_only
        )
        self._sandbox = self._workspace.sandbox

    @property
    def usage(self) -> Usage:
        """Of every cell so far."""
        return self._ledger.usage

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """The path of each file of `context` that was left out, wholly or in part, and why."""
        return list(self._sandbox.skipped)

    def run(
        self,
        code: str,
        timeout: float | None = None,
        *,
        on_output: Callable[[str], None] | None = None,
        on_event: Listener | None = None,
        rich: bool | Literal["table"] = False,
        number: int | None = None,
    ) -> CellResult:
        """Run one cell. Whatever the code does, the outcome is a result and not an exception.

        `on_output` receives printed text as it comes, and `on_event` the sub-calls' progress.
        `rich` also brings the last expression back as data, in `value`. `number` is what
        tracebacks call the cell, for a front end that keeps its own count.
        """
        with self._workspace.busy:
            ledger = Ledger(self._budget, self._ledger)
            trace = Trace(lambda: ledger.usage, [on_event] if on_event else [])
            caller = self._make_caller(ledger, trace)
            result = self._workspace.run(
                code,
                caller,
                TreePosition(),
                timeout=timeout,
                on_output=on_output,
                rich=rich,
                number=number,
            )
        return replace(result, usage=ledger.usage) if ledger.usage.by_depth else result

    async def arun(self, code: str, timeout: float | None = None, **options: Any) -> CellResult:
        """`run`, without blocking the event loop. Cancelling the task rolls its cell back."""
        started, cancelled = threading.Event(), threading.Event()

        def work() -> CellResult:
            with self._workspace.busy:
                if cancelled.is_set():
                    raise CancelledError("the task was cancelled before its cell ran")
                started.set()
                try:
                    return self.run(code, timeout, **options)
                finally:
                    started.clear()

        def cancel() -> None:
            cancelled.set()
            if started.is_set():  # One that waits for its turn must not stop the cell of another.
                self.interrupt()

        return await off_the_event_loop(work, cancel)

    def interrupt(self, *, keep_variables: bool = False) -> None:
        """Stop the running cell and its sub-calls, from any thread. Does nothing when idle.

        The cell is rolled back. With `keep_variables` it gets a `KeyboardInterrupt`, as in a
        notebook, and is rolled back only if it has not ended two seconds later.
        """
        self._sandbox.interrupt(keep_variables=keep_variables)

    def undo(self) -> int:
        """Take back the writes of the latest cell that committed any. Returns that change's id."""
        return self._sandbox.undo()

    def complete(self, code: str, cursor: int | None = None) -> Completion:
        """Names, attributes and columns that could follow `code[:cursor]`."""
        return self._sandbox.complete(code, cursor)

    def inspect(self, name: str) -> str:
        """Help on a dotted name as plain text, or "" if there is no such name."""
        return self._sandbox.inspect(name)

    def close(self) -> None:
        self._sandbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
