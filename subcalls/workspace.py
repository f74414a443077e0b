"""A sandbox whose cells can make sub-calls, and the context in which those calls run."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rlm_memory.errors import (
    BudgetExceededError,
    CancelledError,
    RLMMemoryError,
    SandboxError,
)
from rlm_memory.repl import reference
from rlm_memory.repl.host_function import HostCall, HostFunction
from rlm_memory.repl.result import CellResult
from rlm_memory.repl.sandbox import Sandbox
from rlm_memory.settings import Settings
from rlm_memory.subcalls.caller import Caller, ModelRequest, TreePosition
from rlm_memory.subcalls.concurrency import POLL_SECONDS, start_thread
from rlm_memory.subcalls.endpoints import Endpoint
from rlm_memory.subcalls.trace import Span

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

# Lets a cell whose sub-calls were refused at the deadline still store what it got.
_GRACE_SECONDS = 2.5 * POLL_SECONDS
_SETTLING_SECONDS = 2.0
_LISTED_ITEMS, _LISTED_CAUSES = 8, 3

SubCall = Callable[..., Any]
"""A host function whose first parameter, `call`, is a `CallContext`. The user's have an `entry`."""


class Workspace:
    def __init__(
        self,
        store: "Store | None",
        settings: Settings,
        context: Any,
        sub_calls: Sequence[SubCall],
        *,
        read_only: bool,
    ) -> None:
        self.store = store
        self.settings = settings
        self.has_context = context is not None
        self.origin = {
            "functions": [vars(each.entry) for each in sub_calls if hasattr(each, "entry")],
            "has_store": store is not None,
            "has_context": context is not None,
            "context_path": os.path.abspath(context) if isinstance(context, Path) else None,
        }
        """What it was made from, for a trajectory."""
        self.is_used = False
        self.variables: set[str] = set()
        """The names that a model's cells assigned, or tried to."""
        self._answered: list[tuple[int, str, str]] = []
        self.busy = threading.RLock()
        """Held for a cell, and for the whole of a question."""
        self._read_only = read_only
        self._running: tuple[Caller, TreePosition] | None = None
        self._active = 0
        self._settled = threading.Condition()
        self._sub_calls = sub_calls
        self._functions = [self._bound(function) for function in sub_calls]
        self.sandbox = Sandbox(
            store,
            settings=settings,
            context=context,
            read_only=read_only,
            functions=self._functions,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sandbox.close()

    def names(self, *, sub_calls: bool) -> list[reference.Name]:
        return reference.names(
            [each for each in self._functions if sub_calls or hasattr(each, "entry")],
            store=self.store is not None,
            read_only=self._read_only,
        )

    def offers(self, functions: Sequence[SubCall]) -> bool:
        return {each.__name__ for each in functions} <= {each.__name__ for each in self._functions}

    def earlier(self) -> list[tuple[str, str]]:
        """The questions asked here with their answers, back to the last purge."""
        purges = self.purges()
        self._answered = [each for each in self._answered if each[0] == purges]
        return [(question, answer) for _, question, answer in self._answered]

    def note_answer(self, purges: int, question: str, answer: str) -> None:
        self._answered.append((purges, question, answer))

    def purges(self) -> int:
        return 0 if self.store is None else self.store.revision().purges

    def child(self, context: Any) -> "Workspace":
        return Workspace(self.store, self.settings, context, self._sub_calls, read_only=True)

    def run(
        self,
        code: str,
        caller: Caller,
        position: TreePosition,
        *,
        supervised: bool = False,
        **options: Any,
    ) -> CellResult:
        """Run a cell. A `supervised` one is interrupted when its run is stopped or out of time."""
        with self.busy:
            self.is_used = True
            with (
                caller.trace.start("cell", position.parent, position.depth, code=code) as span,
                self._supervision(caller, position) if supervised else nullcontext(),
            ):
                self._running = (caller, TreePosition(position.depth + 1, span, position.stop))
                try:
                    result = self.sandbox.run(code, **options)
                finally:
                    self._running = None
                    # Sub-calls of an interrupted cell are still winding up, and their bills count.
                    with self._settled:
                        self._settled.wait_for(lambda: not self._active, _SETTLING_SECONDS)
                span.result |= {"status": result.status, "output": result.text()}
            return result

    def _bound(self, function: SubCall) -> HostFunction:
        """`function` as the sandbox calls it: within the running cell's budget and trace."""

        @wraps(function)
        def run(call: HostCall, /, *args: Any, **keywords: Any) -> Any:
            if (running := self._running) is None:
                raise CancelledError("the cell has ended")
            caller, position = running
            position = replace(position, stop=position.stop.also(call.cancelled))
            with self._settled:
                self._active += 1
            try:
                return function(CallContext(self, caller, position, call.notice), *args, **keywords)
            finally:
                with self._settled:
                    self._active -= 1
                    self._settled.notify_all()

        return run

    @contextmanager
    def _supervision(self, caller: Caller, position: TreePosition) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(POLL_SECONDS):
                if position.stop.is_set() or caller.ledger.seconds_left() < -_GRACE_SECONDS:
                    self.sandbox.interrupt()

        watcher = start_thread(watch)
        try:
            yield
        finally:
            done.set()
            watcher.join()


@dataclass(frozen=True)
class CallContext:
    """What a sub-call function is given. `position.depth` is one below that of its cell."""

    workspace: Workspace
    caller: Caller
    position: TreePosition
    notice: Callable[[str], None]

    def endpoint(self, model: object) -> Endpoint:
        """The model to call, if the budget allows a call this deep."""
        deepest = self.caller.ledger.budget.max_depth
        if self.position.depth > deepest:
            message = f"sub-calls are not allowed here (max_depth {deepest}). Use plain code"
            raise BudgetExceededError(message, "max_depth")
        endpoint = self.caller.endpoints.pick(model)
        self.caller.ledger.extend(endpoint.load())
        return endpoint

    def query(self, endpoint: Endpoint, prompt: str, sample: int = 0) -> str:
        request = ModelRequest([{"role": "user", "content": prompt}], endpoint, sample)
        reply = self.caller.call(request, self.position)
        if reply.cut_off:
            self.notice("A reply was cut off at the output limit (calls.max_output_tokens).")
        return reply.text

    @contextmanager
    def batch(self, name: str, items: int, **data: Any) -> Iterator[tuple["CallContext", Span]]:
        """A step that groups many calls. Within it, the same notice is given once."""
        given: set[str] = set()

        def notice(text: str) -> None:
            if text not in given:
                given.add(text)
                self.notice(text)

        parent, depth = self.position.parent, self.position.depth
        with self.caller.trace.start(
            "batch", parent, depth, name=name, items=items, **data
        ) as span:
            span.result["failed"] = 0
            yield replace(self, position=replace(self.position, parent=span), notice=notice), span

    def without_errors(
        self, name: str, outcomes: Sequence[Any], labels: Sequence[Any], fate: str = "are None"
    ) -> list[Any]:
        """`outcomes` with None for each error, and a notice of which failed and why."""
        self.position.stop.check()
        causes: dict[str, list[Any]] = {}
        for label, outcome in zip(labels, outcomes, strict=True):
            if isinstance(outcome, SandboxError):
                raise outcome
            if isinstance(outcome, RLMMemoryError):
                causes.setdefault(str(outcome), []).append(label)
        if failed := sum(map(len, causes.values())):
            if self.position.parent:
                self.position.parent.result["failed"] = failed
            lines = [f"{name}: {failed} of {len(outcomes)} items failed and {fate}."]
            for cause, items in list(causes.items())[:_LISTED_CAUSES]:
                listed = ", ".join(map(str, items[:_LISTED_ITEMS]))
                lines.append(f"At {listed}{', ...' * (len(items) > _LISTED_ITEMS)}: {cause}.")
            self.notice(" ".join(lines))
        return [None if isinstance(each, RLMMemoryError) else each for each in outcomes]
