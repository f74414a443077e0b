"""Where a sub-call was made, and how its failures are told to the cell."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import BudgetExceededError, RLMMemoryError, SandboxError
from rlm_memory.subcalls.caller import Caller, ModelRequest, TreePosition
from rlm_memory.subcalls.endpoints import Endpoint
from rlm_memory.subcalls.trace import Span

if TYPE_CHECKING:
    from rlm_memory.subcalls.workspace import Workspace

_LISTED_ITEMS, _LISTED_CAUSES = 8, 3


@dataclass(frozen=True)
class CallContext:
    """`place.depth` is that of the calls to be made: one below the cell's."""

    workspace: "Workspace"
    caller: Caller
    place: TreePosition
    notice: Callable[[str], None]

    def endpoint(self, model: object) -> Endpoint:
        """The model to call, if the budget allows a call this deep."""
        deepest = self.caller.ledger.budget.max_depth
        if self.place.depth > deepest:
            message = f"sub-calls are not allowed here (max_depth {deepest}). Use plain code"
            raise BudgetExceededError(message, "max_depth")
        endpoint = self.caller.roster.pick(model)
        self.caller.ledger.excuse(endpoint.load())
        return endpoint

    def query(self, endpoint: Endpoint, prompt: str, sample: int = 0) -> str:
        request = ModelRequest([{"role": "user", "content": prompt}], endpoint, sample)
        reply = self.caller.call(request, self.place)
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

        parent, depth = self.place.parent, self.place.depth
        with self.caller.trace.start(
            "batch", parent, depth, name=name, items=items, **data
        ) as span:
            span.result["failed"] = 0
            yield replace(self, place=replace(self.place, parent=span), notice=notice), span

    def without_errors(
        self, name: str, outcomes: Sequence[Any], labels: Sequence[Any], fate: str = "are None"
    ) -> list[Any]:
        """`outcomes` with None for each error, and a notice of which failed and why."""
        self.place.stop.check()
        causes: dict[str, list[Any]] = {}
        for label, outcome in zip(labels, outcomes, strict=True):
            if isinstance(outcome, SandboxError):
                raise outcome
            if isinstance(outcome, RLMMemoryError):
                causes.setdefault(str(outcome), []).append(label)
        if failed := sum(map(len, causes.values())):
            if self.place.parent:
                self.place.parent.result["failed"] = failed
            lines = [f"{name}: {failed} of {len(outcomes)} items failed and {fate}."]
            for cause, items in list(causes.items())[:_LISTED_CAUSES]:
                listed = ", ".join(map(str, items[:_LISTED_ITEMS]))
                lines.append(f"At {listed}{', ...' * (len(items) > _LISTED_ITEMS)}: {cause}.")
            self.notice(" ".join(lines))
        return [None if isinstance(each, RLMMemoryError) else each for each in outcomes]
