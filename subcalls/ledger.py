"""One budget for a whole tree: each call reserves its worst case first and settles afterwards."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from rlm_memory.budget import Budget, Usage
from rlm_memory.errors import BudgetExceededError
from rlm_memory.subcalls.concurrency import POLL_SECONDS, Stop
from rlm_memory.subcalls.endpoints import Quote

# Sums of floats may land a hair above a limit that each step kept to.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Allowance:
    """An amount of each thing that a budget limits. Infinite where it sets no limit."""

    calls: float = 0
    tokens: float = 0
    cost: float = 0
    seconds: float = 0


@dataclass(frozen=True, eq=False)
class Reservation:
    """What one call has reserved. Its reply must be capped at `max_output` tokens."""

    max_output: int
    tokens: int
    cost: float
    capped_by: str | None
    """The limit that made the cap smaller than was asked for, if one did."""


class Ledger:
    """The account of one budget, whose spending also counts in the ledger `within`. Thread-safe."""

    def __init__(self, budget: Budget, within: "Ledger | None" = None) -> None:
        self.budget = budget
        self.usage = Usage()
        self.refused: str | None = None
        """The limit that last turned a call away."""
        self.chain: tuple[Ledger, ...] = (self, *(within.chain if within else ()))
        self._changed: threading.Condition = within._changed if within else threading.Condition()
        self._started = time.monotonic()
        self._in_flight: set[Reservation] = set()
        self._held: dict[Ledger, Allowance] = {}
        self._unaccounted = Allowance()

    def left(self) -> Allowance:
        """What ordinary calls may still use, under this budget and every one around it."""
        with self._changed:
            rooms = [ledger._free() for ledger in self.chain]
        return Allowance(
            max(0, min(room.calls for room in rooms)),
            max(0, min(room.tokens for room in rooms)),
            max(0, min(room.cost for room in rooms)),
            max(0, self.seconds_left()),
        )

    def seconds_left(self) -> float:
        now = time.monotonic()
        ends = (ledger._started + _limit(ledger.budget.max_seconds) for ledger in self.chain)
        return min(ends) - now - self._held.get(self, Allowance()).seconds

    def extend(self, seconds: float) -> None:
        """Move the deadline back, for time that went on starting up."""
        self._started += seconds

    def hold_back(self, room: Allowance | None) -> None:
        """Keep `room` from all calls until this is called again with None."""
        with self._changed:
            for ledger in self.chain:
                ledger._held.pop(self, None)
            if room and self.left().calls >= room.calls:
                for ledger in self.chain:
                    ledger._held[self] = room
            self._changed.notify_all()

    def reserve(
        self, get_quote: Callable[[], Quote], stop: Stop, *, closing: bool = False
    ) -> Reservation:
        """Wait while calls in flight might leave enough, and refuse once they cannot.

        A `closing` call may use what this ledger held back.
        """
        with self._changed:
            while True:
                stop.check()
                quote = get_quote()  # The calls that were waited for may have changed it.
                if closing:
                    self._give_up_held_time()
                if self.seconds_left() <= 0:
                    raise self.refusal("max_seconds")
                best, limit = self._affordable(quote, closing, in_flight=False)
                if best < quote.least_output:
                    raise self.refusal(limit)
                cap = int(min(best, quote.most_output))
                if self._affordable(quote, closing, in_flight=True)[0] >= cap:
                    break
                self._changed.wait(POLL_SECONDS)
            cost = quote.price.of(quote.input_tokens, cap)
            capped_by = limit if cap < quote.most_output else None
            reservation = Reservation(cap, quote.input_tokens + cap, cost, capped_by)
            for ledger in self.chain:
                ledger._in_flight.add(reservation)
                if closing:
                    ledger._held.pop(self, None)
            return reservation

    def affords(self, quote: Quote, output_tokens: int) -> bool:
        """Whether a closing call could send this prompt and get that long a reply."""
        with self._changed:
            return self._affordable(quote, True, in_flight=False)[0] >= output_tokens

    def settle(
        self, reservation: Reservation | None, usage: Usage, *, unknown: bool = False
    ) -> None:
        """Record `usage`. If the real bill is `unknown`, the whole reservation stays spent."""
        with self._changed:
            for ledger in self.chain:
                ledger.usage += usage
                if reservation:
                    ledger._in_flight.discard(reservation)
                if reservation and unknown:
                    ledger._unaccounted = Allowance(
                        tokens=ledger._unaccounted.tokens + reservation.tokens - usage.tokens,
                        cost=ledger._unaccounted.cost + reservation.cost - usage.cost,
                    )
            self._changed.notify_all()

    def refusal(self, limit: str) -> BudgetExceededError:
        self.refused = limit
        values = [getattr(ledger.budget, limit) for ledger in self.chain]
        shown = " within ".join(dict.fromkeys(f"{v:,}" for v in values if v is not None))
        return BudgetExceededError(f"the budget has no room for this call ({limit} {shown})", limit)

    def _give_up_held_time(self) -> None:
        if held := self._held.get(self):
            self._held[self] = Allowance(held.calls, held.tokens, held.cost)

    def _free(self, releasing: "Ledger | None" = None) -> Allowance:
        kept = [room for owner, room in self._held.items() if owner is not releasing]
        kept.append(self._unaccounted)
        budget, used = self.budget, self.usage
        return Allowance(
            _limit(budget.max_calls)
            - used.calls
            - len(self._in_flight)
            - sum(r.calls for r in kept),
            _limit(budget.max_tokens) - used.tokens - sum(room.tokens for room in kept),
            _limit(budget.max_cost) - used.cost - sum(room.cost for room in kept),
        )

    def _affordable(self, quote: Quote, closing: bool, *, in_flight: bool) -> tuple[float, str]:
        """The longest reply that every budget could pay for, and the limit that decides it."""
        options = []
        for ledger in self.chain:
            free = ledger._free(self if closing else None)
            pending = ledger._in_flight if in_flight else set()
            if free.calls < 1:
                return -1, "max_calls"
            tokens = free.tokens - quote.input_tokens - sum(each.tokens for each in pending)
            cost = free.cost - quote.price.of(quote.input_tokens, 0) - sum(t.cost for t in pending)
            if quote.price.output:
                paid_for = (cost - _ROUNDING) / quote.price.output
            else:
                paid_for = math.inf if cost >= 0 else -1
            options += [(tokens, "max_tokens"), (paid_for, "max_cost")]
        return min(options)


def _limit(value: float | None) -> float:
    return math.inf if value is None else value
