"""What one server process shares among its requests, and who each request comes from."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Self
from weakref import WeakValueDictionary

from rlm_memory import RLM, MemoryStore
from rlm_memory.env import access_tokens
from rlm_memory.env.access_tokens import Grant
from rlm_memory.env.capturing import warm_search
from rlm_memory.errors import (
    ConfigError,
    EmbedderError,
    InputError,
    PermissionDeniedError,
    StoreError,
)
from rlm_memory.harness_bridges.server.errors import LimitError, UnauthorizedError
from rlm_memory.harness_bridges.server.repls import LiveRepls, Rights
from rlm_memory.harness_bridges.server.telemetry import logger
from rlm_memory.settings import Settings
from rlm_memory.tokens import encoding

USER_HEADER, SHARED_HEADER = "X-Memory-User", "X-Memory-Shared"

_TICK_SECONDS = 5.0
_MOST_SHARED, _IMPORTS = 20, 4


@dataclass(frozen=True)
class Visitor:
    """Who a request comes from. `store` is that user's, and reads the shared users too."""

    service: "Service"
    grant: Grant
    rights: Rights
    store: MemoryStore

    def writer(self, owner: str | None = None) -> MemoryStore:
        """The store to write to: the user's own, or the shared user's that is named."""
        if self.rights.read_only:
            raise PermissionDeniedError("this token, or this server, is read-only")
        if owner is None:
            return self.store.own
        store = self.store.writing_to(owner)
        self.service.note_activity(owner)
        return store

    def reader(self, owner: str | None = None) -> MemoryStore:
        """The store of one user alone: this one, or the shared user that is named."""
        if owner in (None, self.rights.user):
            return self.store.own
        if owner not in self.store.shared:
            raise PermissionDeniedError(f"this token may not read the user {owner!r:.80}")
        return self.store.shared[owner]


class Service:
    """Opens the store, loads the embedder, and maintains each user's memory once they are idle."""

    def __init__(self, settings: Settings, *, read_only: bool = False) -> None:
        self.settings, self._read_only = settings, read_only
        self.store = MemoryStore(settings=settings)
        self.repls, self.rlm = LiveRepls(settings), RLM()
        self.import_places = threading.Semaphore(_IMPORTS)
        self._transferring: set[str] = set()
        self.warm, self.draining = threading.Event(), threading.Event()
        self._allowances: dict[str, tuple[float, float]] = {}
        self._unmaintained: dict[str, tuple[float, float]] = {}
        self._write_locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._extractions = ThreadPoolExecutor(4, "rlm-memory-extraction")
        with suppress(StoreError, OSError):  # In a read-only home, the files go on working.
            access_tokens.adopt_files(self.store)
        self._thread = threading.Thread(target=self._run, name="rlm-memory-background", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.draining.set()
        self.repls.close()
        # A request for extraction is stored, so maintenance finishes those that are dropped here.
        self._extractions.shutdown(cancel_futures=True)
        self._thread.join()
        self.store.close()

    def admit(self, token: str, user: str | None = None, shared: Sequence[str] = ()) -> Visitor:
        """Check a token, and count one request. Only a service token names a `user` or `shared`."""
        grant = access_tokens.grant_for(self.store, token)
        if grant is None:
            raise UnauthorizedError("this token is unknown, or was revoked")
        if grant.has_expired(self.store.clock()):
            raise UnauthorizedError(f"this token expired at {grant.expires_at:%Y-%m-%d %H:%M} UTC")
        if grant.user and (user not in (None, grant.user) or not set(shared) <= set(grant.shared)):
            raise PermissionDeniedError("only a service token may name another user")
        if not (user := grant.user or user):
            raise InputError(f"a service token needs the header {USER_HEADER}, to say for whom")
        if len(shared) > _MOST_SHARED:
            raise InputError(f"{SHARED_HEADER} may name at most {_MOST_SHARED} users")
        others = tuple(sorted({*grant.shared, *shared} - {user}))
        read_only = self._read_only or grant.read_only
        writable = () if read_only else tuple(sorted(set(grant.writable) - {user}))
        try:
            store = self.store.for_user(user, shared=others, writable=writable)
        except ConfigError as error:
            raise InputError(str(error)) from None
        self._count_request(user)
        if not read_only:
            self.note_activity(user)
        return Visitor(self, grant, Rights(user, others, writable, read_only), store)

    def check_jail(self) -> None:
        if self.settings.repl.jail == "off":
            raise PermissionDeniedError(
                "this server runs no cells, because repl.jail is off: code could read every "
                "user's memories"
            )

    def write_lock(self, user: str) -> threading.Semaphore:
        """A user's writes take turns anyway. Waiting here, they hold none of the connections."""
        with self._lock:
            return self._write_locks.setdefault(user, threading.Semaphore())

    @contextmanager
    def transferring(self, user: str) -> Iterator[None]:
        with self._lock:
            if user in self._transferring:
                raise LimitError("this user has an import or an export running; wait for it", 5)
            self._transferring.add(user)
        try:
            yield
        finally:
            self._transferring.discard(user)

    def note_activity(self, user: str) -> None:
        due = time.monotonic() + self.settings.bridges.idle_seconds
        with self._lock:
            self._unmaintained[user] = due, due + 60 * self.settings.lifecycle.maintain_minutes

    def extract_later(self, work: Callable[[], object]) -> None:
        self._extractions.submit(_logging_failure, "extraction failed", work)

    def _count_request(self, user: str) -> None:
        """A token bucket that holds one minute's requests."""
        most, now = self.settings.server.requests_per_minute, time.monotonic()
        with self._lock:
            left, at = self._allowances.get(user, (most, now))
            left = min(most, left + (now - at) * most / 60)
            if left < 1:
                raise LimitError(
                    f"this user is past {most:,} requests a minute (server.requests_per_minute)",
                    (1 - left) * 60 / most,
                )
            self._allowances[user] = left - 1, now

    def _run(self) -> None:
        _logging_failure("warming up failed", self._warm_up)
        self.warm.set()
        quiet = self.settings.bridges.idle_seconds
        while not self.draining.wait(min(_TICK_SECONDS, quiet / 2)):
            self.repls.stop_idle()
            now = time.monotonic()
            with self._lock:
                self._allowances = {u: a for u, a in self._allowances.items() if now - a[1] < 60}
                idle = [user for user, (due, _) in self._unmaintained.items() if due <= now]
            for user in idle:
                if self.draining.is_set() or time.monotonic() - now > _TICK_SECONDS:
                    break
                _logging_failure("maintenance failed", partial(self._maintain, user))

    def _maintain(self, user: str) -> None:
        """A pass may not be due yet, so the user is kept in mind until it must have been."""
        with self._lock:
            _, last_try = self._unmaintained.pop(user)
        ran, now = self.store.for_user(user).maintain_if_due(self.draining), time.monotonic()
        if ran is None and now < last_try:
            with self._lock:
                again = now + self.settings.bridges.idle_seconds
                self._unmaintained.setdefault(user, (again, last_try))

    def _warm_up(self) -> None:
        encoding()
        if self.settings.search.semantic:
            with suppress(EmbedderError):  # Searches then go by keyword, and say so.
                warm_search(self.store)


def _logging_failure(message: str, work: Callable[[], object]) -> None:
    try:
        work()
    except Exception:  # noqa: BLE001 (the server goes on, and so do later passes)
        logger.exception(message)
