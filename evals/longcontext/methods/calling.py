"""Plain model calls for one question: budgeted, cached and logged as the RLM's own are."""

import time
from collections.abc import Callable

from rlm_memory import __version__, clock
from rlm_memory.errors import BudgetExceededError, CancelledError, InputError, ModelError
from rlm_memory.evals.longcontext.methods.base import CANCELLED, DOES_NOT_FIT, ERROR, Attempt, Setup
from rlm_memory.subcalls.caller import Caller, ModelRequest, TreePosition
from rlm_memory.subcalls.concurrency import Stop
from rlm_memory.subcalls.ledger import Ledger
from rlm_memory.subcalls.text import without_thinking
from rlm_memory.subcalls.trace import Trace
from rlm_memory.subcalls.trajectory import FORMAT, TrajectoryWriter


class TooLongError(InputError):
    """The prompt is past the model's window, by our count or by its server's."""


class Calls:
    def __init__(self, caller: Caller, place: TreePosition) -> None:
        self._caller = caller
        self._place = place

    def ask(
        self, prompt: str, accept: Callable[[str], bool] | None = None, *, sub: bool = False
    ) -> str:
        roster = self._caller.endpoints
        messages = [{"role": "user", "content": prompt}]
        request = ModelRequest(messages, roster.sub if sub else roster.main, accept=accept)
        try:
            return without_thinking(self._caller.call(request, self._place).text)
        except (InputError, ModelError) as error:
            if isinstance(error, InputError) or "ContextWindowExceeded" in str(error):
                raise TooLongError(str(error)) from None
            raise


def attempt(setup: Setup, question: str, work: Callable[[Calls], str]) -> Attempt:
    """Run `work`, whose result is the reply."""
    started, ledger = time.monotonic(), Ledger(setup.settings.budget, setup.ledger)
    reply, ending, problem = "", "answered", None
    head = {
        "format": FORMAT,
        "version": __version__,
        "time": clock.now().isoformat(timespec="seconds"),
        "question": question,
        "model": setup.roster.main.name,
        "sub_model": setup.roster.sub.name,
    }
    with TrajectoryWriter(setup.settings) as writer:
        trace = Trace(lambda: ledger.usage, [writer])
        with trace.start("ask", None, 0, **head) as span:
            caller = Caller(setup.settings, setup.roster, ledger, trace)
            try:
                reply = work(Calls(caller, TreePosition(0, span, Stop((setup.cancel,)))))
            except TooLongError:
                ending = DOES_NOT_FIT
            except BudgetExceededError as error:
                ending = error.limit
            except CancelledError:
                ending = CANCELLED
            except ModelError as error:
                ending, problem = ERROR, str(error)
            span.result |= {"value": reply, "stop_reason": ending, "error": problem}
            span.result["usage"] = ledger.usage.to_dict()
    return Attempt(reply, ending, ledger.usage, time.monotonic() - started, writer.path, problem)
