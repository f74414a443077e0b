"""Work that outlasts a request, such as a cell or an import. A page shows it as it stands."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rlm_memory.errors import NotFoundError, RLMMemoryError
from rlm_memory.harness_bridges.server.errors import LimitError
from rlm_memory.harness_bridges.server.service import Visitor
from rlm_memory.harness_bridges.server.telemetry import logger
from rlm_memory.harness_bridges.tools.live import Rights

_MOST_RUNNING, _MOST_KEPT = 4, 30  # For each user.
_KEPT_SECONDS = 3600
_QUICK_SECONDS = 0.15


@dataclass(eq=False)
class Job:
    """`kind` names its template, which draws the `state` that the work fills in."""

    kind: str
    state: dict[str, Any]
    rights: Rights
    purges: int | None
    """How many purges came before it. The next one ends it, unless this is None."""
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    started: float = field(default_factory=time.monotonic)
    cancel: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)
    error: Exception | None = None

    @property
    def running(self) -> bool:
        return not self.over.is_set()


class Jobs:
    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._lock = threading.Lock()

    def start(
        self, visitor: Visitor, kind: str, work: Callable[[Job], object], **state: Any
    ) -> Job:
        """Waits a moment, so that quick work is done by the time that its page is drawn."""
        purges = None if kind == "purge" else visitor.store.revision().purges
        job, since = Job(kind, state, visitor.rights, purges), time.monotonic() - _KEPT_SECONDS
        with self._lock:
            own = [each for each in self._jobs if each.rights.user == job.rights.user]
            if sum(each.running for each in own) >= _MOST_RUNNING:
                raise LimitError(f"{_MOST_RUNNING} things are running already; wait, or stop one")
            old = {*own[: 1 - _MOST_KEPT], *(each for each in self._jobs if each.started < since)}
            self._jobs = [each for each in self._jobs if each.running or each not in old] + [job]
        threading.Thread(target=_run, args=(job, work), name="rlm-memory-job", daemon=True).start()
        job.over.wait(_QUICK_SECONDS)
        return job

    def of(self, visitor: Visitor) -> list[Job]:
        """Oldest first. Those from before a purge are dropped, as they may show what it erased."""
        own = [each for each in self._jobs if each.rights == visitor.rights]
        valid = (None, visitor.store.revision().purges)
        self.drop([each for each in own if each.purges not in valid])
        return [each for each in own if each.purges in valid]

    def find(self, visitor: Visitor, id: str) -> Job:
        for job in self.of(visitor):
            if job.id == id:
                return job
        raise NotFoundError(
            "this result is gone: results last an hour, or until a purge or restart"
        )

    def drop(self, jobs: list[Job]) -> None:
        with self._lock:
            self._jobs = [each for each in self._jobs if each not in jobs]
        for job in jobs:
            job.cancel.set()


def _run(job: Job, work: Callable[[Job], object]) -> None:
    try:
        work(job)
    except Exception as error:  # noqa: BLE001 (its page shows it)
        job.error = error
        if not isinstance(error, RLMMemoryError):
            logger.exception("a job of the web app failed")
    finally:
        job.over.set()
