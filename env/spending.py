"""Each user's spend on models, and their daily limit, which holds across processes and machines.

Under a limit a call first holds its worst case in the database, and then its bill replaces that.
What a process that died was holding stays spent for the day, since the call may have been billed.
"""

import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from rlm_memory import clock
from rlm_memory.budget import Usage
from rlm_memory.env.sql import users
from rlm_memory.env.sql.database import BusyError, Connection, Database
from rlm_memory.env.sql.opening import borrowed
from rlm_memory.env.sql.users import Amount, BillKey
from rlm_memory.errors import BudgetExceededError, StoreError
from rlm_memory.settings import Settings

_POLL_SECONDS = 0.1
_ROUNDING = 1e-12  # Sums of floats may land a hair above a limit that each step kept to.


@dataclass(frozen=True)
class WorstCase:
    """What a call could use: its prompt, and then so much for each token of its reply."""

    model: str
    input_tokens: int
    input_cost: float
    cost_a_token: float
    least_output: int
    most_output: int
    seconds: float


@dataclass(frozen=True)
class Hold:
    call: BillKey
    amount: Amount
    max_output: int
    refusal: BudgetExceededError | None
    """If the limit made `max_output` smaller than was asked for, the error for a reply cut off."""


def start_of_day(now: datetime) -> datetime:
    """In UTC, so that no change of a user's zone starts a new day."""
    return clock.to_utc(now).replace(hour=0, minute=0, second=0, microsecond=0)


class Account:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._user, calls = settings, settings.user, settings.calls
        cost = calls.user_daily_max_cost.get(self._user, calls.daily_max_cost)
        limits = (calls.daily_max_tokens, cost)
        self._limit = Amount(*(math.inf if each is None else each for each in limits))
        self._db: Database | None = None
        self._one_at_a_time = threading.Lock()
        self._kept = ExitStack()
        weakref.finalize(self, self._kept.close)

    def hold(self, request: WorstCase, check: Callable[[], None]) -> Hold | None:
        """None if there is no limit. It waits while calls in flight may leave more room.

        `check` is called meanwhile, and ends the wait by raising.
        """
        if min(self._limit) == math.inf:
            return None
        while True:
            with self._writing() as connection:
                now = clock.now()
                used, in_flight = users.charged(connection, self._user, start_of_day(now), now)
                settled = Amount(used.tokens - in_flight.tokens, used.cost - in_flight.cost)
                best, limit = self._affordable(request, settled)
                if best < request.least_output:
                    raise self._refusal(limit)
                cap = int(min(best, request.most_output))
                if self._affordable(request, used)[0] >= cap:
                    call = BillKey(self._user, now, os.urandom(8).hex(), request.model)
                    cost = request.input_cost + cap * request.cost_a_token
                    amount = Amount(request.input_tokens + cap, cost)
                    until = now + timedelta(seconds=request.seconds)
                    users.save_call(connection, call, Usage(), amount, until)
                    refusal = self._refusal(limit) if cap < request.most_output else None
                    return Hold(call, amount, cap, refusal)
            time.sleep(_POLL_SECONDS)
            check()

    def settle(self, model: str, bill: Usage, hold: Hold | None, *, unknown: bool) -> None:
        """If the real bill is `unknown`, or cannot be written, all that was held stays spent."""
        call = hold.call if hold else BillKey(self._user, clock.now(), os.urandom(8).hex(), model)
        held = hold.amount if hold and unknown else Amount()
        rest = Amount(max(0, held.tokens - bill.tokens), max(0.0, held.cost - bill.cost))
        try:
            # First without waiting for the disk: a bill lost in a power cut leaves its hold.
            with suppress(BusyError), self._writing(casual=True) as connection:
                users.save_call(connection, call, bill, rest, call.at)
                return
            with self._writing() as connection:
                users.save_call(connection, call, bill, rest, call.at)
        except StoreError as error:  # A reply that was paid for must not be lost to this.
            from rlm_memory.env.search.notices import say_once

            say_once(self._settings, "spend", f"model spend is not being recorded: {error}")

    @contextmanager
    def _writing(self, *, casual: bool = False) -> Iterator[Connection]:
        """A batch's calls share one open database, and queue here rather than poll its lock."""
        with self._one_at_a_time:
            if self._db is None or self._db.closed:
                self._db = self._kept.enter_context(borrowed(self._settings))
            with self._db.writing(casual=casual, user=self._user) as connection:
                yield connection

    def _affordable(self, request: WorstCase, used: Amount) -> tuple[float, str]:
        """The longest reply that is within the limits, and the one that decides it."""
        tokens = self._limit.tokens - used.tokens - request.input_tokens
        cost = self._limit.cost - used.cost - request.input_cost
        if request.cost_a_token:
            paid_for = (cost - _ROUNDING) / request.cost_a_token
        else:
            paid_for = math.inf if cost >= 0 or not request.input_cost else -1
        return min((tokens, "max_tokens"), (paid_for, "max_cost"))

    def _refusal(self, limit: str) -> BudgetExceededError:
        tokens, cost = self._limit
        most = f"${cost:,g}" if limit == "max_cost" else f"{tokens:,} tokens"
        return BudgetExceededError(
            f"the daily limit of {most} for {self._user!r} has no room for this call "
            f"(calls.daily_{limit}); it starts over at 00:00 UTC",
            limit,
        )


def recorded(settings: Settings, since: datetime | None) -> dict[str, Usage]:
    """This user's spend, by model."""
    with borrowed(settings) as db, db.reading() as connection:
        return {model: used for _, model, used in users.spend(connection, settings.user, since)}


@dataclass(frozen=True)
class UserSummary:
    user: str
    memories: int
    characters: int
    last_active: datetime
    spend: Usage
    today: Usage


def summaries(settings: Settings, since: datetime | None) -> list[UserSummary]:
    """Every user of the store, the most recently active first."""
    totals: list[dict[str, Usage]] = [{}, {}]
    with borrowed(settings) as db, db.reading() as connection:
        sizes, active = users.sizes(connection), users.last_active(connection)
        for total, start in zip(totals, (since, start_of_day(clock.now())), strict=True):
            for user, _, used in users.spend(connection, None, start):
                total[user] = total.get(user, Usage()) + used
    spend, today = totals
    return [
        UserSummary(
            user, *sizes.get(user, (0, 0)), at, spend.get(user, Usage()), today.get(user, Usage())
        )
        for user, at in sorted(active.items(), key=lambda pair: pair[1], reverse=True)
    ]
