"""What one server process shares among its requests, and who each request comes from."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self
from weakref import WeakValueDictionary

from rlm_memory import RLM, MemoryStore
from rlm_memory.env import access_tokens
from rlm_memory.env.access_tokens import Grant
from rlm_memory.errors import (
    ConfigError,
    InputError,
    PermissionDeniedError,
    StoreError,
)
from rlm_memory.harness_bridges.background import BackgroundService
from rlm_memory.harness_bridges.server.errors import LimitError, UnauthorizedError
from rlm_memory.harness_bridges.server.repls import ServerRepls
from rlm_memory.harness_bridges.server.telemetry import logger
from rlm_memory.harness_bridges.tools.live import Rights
from rlm_memory.settings import Settings

USER_HEADER, SHARED_HEADER = "X-Memory-User", "X-Memory-Shared"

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
        self.service.background.visited(store)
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
        self.repls, self.rlm = ServerRepls(settings), RLM()
        self.import_places = threading.Semaphore(_IMPORTS)
        self._transferring: set[str] = set()
        self.draining = threading.Event()
        self._allowances: dict[str, tuple[float, float]] = {}
        self._write_locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._extractions = ThreadPoolExecutor(4, "rlm-memory-extraction")
        with suppress(StoreError, OSError):  # In a read-only home, the files go on working.
            access_tokens.adopt_files(self.store)
        self.background = BackgroundService(
            self.store, maintain=not read_only, on_tick=self._forget_idle
        )
        self.warm = self.background.warm

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.draining.set()
        self.repls.close()
        # A request for extraction is stored, so maintenance finishes those that are dropped here.
        self._extractions.shutdown(cancel_futures=True)
        self.background.close()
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
            self.background.visited(store)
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

    def extract_later(self, work: Callable[[], object]) -> None:
        self._extractions.submit(_extract, work)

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

    def _forget_idle(self) -> None:
        self.repls.stop_idle()
        now = time.monotonic()
        with self._lock:
            self._allowances = {u: a for u, a in self._allowances.items() if now - a[1] < 60}


def _extract(work: Callable[[], object]) -> None:
    try:
        work()
    except Exception:  # noqa: BLE001 (nobody waits for it, and maintenance tries again)
        logger.exception("extraction failed")
