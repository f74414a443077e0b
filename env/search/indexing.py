"""Embeds and indexes in the background, and keeps those failures from reaching keyword search."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from rlm_memory.env.search.flushing import Flusher
from rlm_memory.env.search.notices import say_once
from rlm_memory.env.sql import outbox
from rlm_memory.env.sql.database import Database, UnwritableError
from rlm_memory.errors import EmbedderError, RLMMemoryError
from rlm_memory.models import Embedder
from rlm_memory.settings import Settings

if TYPE_CHECKING:
    from rlm_memory.env.search.pgvector_index import PgvectorIndex
    from rlm_memory.env.search.semantic import Semantic


_QUIET = 2.0  # Seconds. A command that writes and exits is gone before the job starts.
_LONGEST_DELAY = 30.0  # The job starts after this long even if it is never quiet.

T = TypeVar("T")
Progress = Callable[[int, int], None]

_LONGEST_REST = 60.0


@dataclass(frozen=True)
class Synced:
    embedded: int = 0
    pending: int = 0
    """Memories that still wait for the embedder."""
    problem: str | None = None
    """Why the work could not be finished."""


class _ClosingError(RLMMemoryError):
    """Ends the background job. What it had not finished stays queued."""


def vector_index(db: Database, settings: Settings) -> "Flusher | PgvectorIndex":
    if not db.shared:
        return Flusher(db, settings)
    from rlm_memory.env.search.pgvector_index import PgvectorIndex

    return PgvectorIndex(db)


class Indexer:
    """One for all the users of an open store."""

    def __init__(
        self, db: Database, settings: Settings, hosted: Callable[[str], Embedder] | None
    ) -> None:
        self._db, self._settings, self._hosted = db, settings, hosted
        self._background = _Background(self._catch_up)
        self._loading = threading.Lock()
        self._semantic: Semantic | None = None
        self._failing, self._resting_until = False, 0.0
        self.problem: str | None = None
        """Why the embedder or the vector index failed, if it did when it was last used."""

    @cached_property
    def _index(self) -> "Flusher | PgvectorIndex":
        return vector_index(self._db, self._settings)

    def attempt(self, work: "Callable[[Semantic], T]") -> T | None:
        """The result, or None if the embedder or the vector index is down."""
        started = time.monotonic()
        if started < self._resting_until:
            return None
        try:
            result = self._run(work)
        except (EmbedderError, UnwritableError) as error:
            self._report(error)
            if self._failing:  # Rest, so that slow failures take at most a tenth of the time.
                now = time.monotonic()
                self._resting_until = now + min(_LONGEST_REST, 10 * (now - started))
            self._failing = True
            return None
        self._failing = False
        if self._semantic and self._semantic.behind:
            self.wake(postpone=False)
        return result

    def require(self, work: "Callable[[Semantic], T]") -> T:
        if not self._settings.search.semantic:
            raise EmbedderError("this needs vectors, and search.semantic is off")
        return self._run(work)

    def sync(self, progress: Progress | None) -> Synced:
        if not self._settings.search.semantic:
            return Synced()
        done, total, problem = 0, 0, None

        def report(count: int) -> None:
            nonlocal done, total
            done += count
            if progress and count:
                total = total if total >= done else done + self._pending()
                progress(done, total)

        try:
            self._run(lambda vectors: vectors.drain(report, everything=True))
            self._resting_until = 0.0
        except EmbedderError as error:
            self._report(error)
            problem = str(error)
        return Synced(done, self._pending(), problem)

    def wake(self, *, postpone: bool) -> None:
        if self._settings.search.semantic and self._settings.search.background:
            self._background.wake(postpone=postpone)

    def purge(self, ns: Sequence[int]) -> None:
        with self._index.locked():
            self._index.purge(ns)
        if self._semantic:
            self._semantic.reopen()

    def check(self) -> list[str]:
        with self._index.locked():
            return self._index.check()

    def repair(self) -> None:
        with self._index.locked():
            try:
                self._index.reconcile(thorough=True)
            except ImportError as error:
                self._report(error)
        self.sync(None)

    def close(self) -> None:
        self._background.stop()
        self._semantic = None

    def _run(self, work: "Callable[[Semantic], T]") -> T:
        try:
            result = self._retrying(work)
        except EmbedderError as error:
            self.problem = str(error)
            raise
        self.problem = None
        return result

    def _retrying(self, work: "Callable[[Semantic], T]") -> T:
        """Raises `EmbedderError` for whatever ONNX Runtime, LanceDB or their imports raise."""
        try:
            vectors = self._load()
            for reconcile in (False, True):
                try:
                    return work(vectors)
                except (RLMMemoryError, ImportError):
                    raise
                except Exception:  # noqa: BLE001 - The last try's failure is reported.
                    vectors.reopen(reconcile=reconcile)
            return work(vectors)
        except RLMMemoryError:
            raise
        except Exception as error:
            raise EmbedderError(f"vector search failed: {str(error)[:300]}") from error

    def _load(self) -> "Semantic":
        with self._loading:
            if self._semantic is None:
                from rlm_memory.env.search.semantic import Semantic

                self._semantic = Semantic(self._db, self._index, self._settings, self._hosted)
            return self._semantic

    def _catch_up(self) -> None:
        def pause(count: int) -> None:
            time.sleep(0.002)  # Lets whoever waits for the lock take it.
            if self._background.stopping.is_set():
                raise _ClosingError

        try:
            self._run(lambda vectors: vectors.drain(pause, everything=False))
        except _ClosingError:
            return
        except RLMMemoryError as error:
            self._report(error)

    def _pending(self) -> int:
        with self._db.reading() as connection:
            return outbox.count_waiting(connection)

    def _report(self, error: Exception) -> None:
        say_once(self._settings, "down", f"{error}; search goes on without it until that is fixed")


class _Background:
    """Runs a job in a thread once writes have paused.

    The job must not raise, and should return soon after `stopping` is set.
    """

    def __init__(self, job: Callable[[], None]) -> None:
        self.stopping = threading.Event()
        self._job = job
        self._lock = threading.Lock()
        self._due: float | None = None
        self._latest = 0.0
        self._thread: threading.Thread | None = None
        self._process = os.getpid()

    def wake(self, *, postpone: bool) -> None:
        with self._lock:
            now = time.monotonic()
            if self._due is None:
                self._due, self._latest = now + _QUIET, now + _LONGEST_DELAY
            elif postpone:
                self._due = min(now + _QUIET, self._latest)
            if self._thread is None and not self.stopping.is_set():
                self._thread = threading.Thread(target=self._run, name="rlm-embed", daemon=True)
                self._thread.start()
                # A thread that is inside native code when Python exits can crash the process.
                atexit.register(self.stop)

    def stop(self) -> None:
        self.stopping.set()
        thread = self._thread
        if thread and thread is not threading.current_thread() and self._process == os.getpid():
            thread.join()

    def _run(self) -> None:
        while (wait := self._next()) is not None:
            if wait > 0:
                self.stopping.wait(wait)
            else:
                self._job()

    def _next(self) -> float | None:
        """Seconds until the job is due, or None if the thread is to end."""
        with self._lock:
            if self._due is None or self.stopping.is_set():
                self._thread = None
                atexit.unregister(self.stop)
                return None
            wait = self._due - time.monotonic()
            if wait <= 0:
                self._due = None
            return wait
