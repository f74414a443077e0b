"""Search by meaning: embeds what waits in the outbox, and keeps views of users' vectors."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from rlm_memory.env.search.embedders import Encoder, Hosted, Pause, Vectors, load_encoder, unit
from rlm_memory.env.search.flushing import FLUSH_AT, Flusher
from rlm_memory.env.search.matrix import VectorMatrix, pack
from rlm_memory.env.search.notices import say_once
from rlm_memory.env.search.quantized import open_quantized
from rlm_memory.env.search.vector_search import VectorSearch, VectorTable, VectorView
from rlm_memory.env.sql import keywords, outbox
from rlm_memory.env.sql.database import BusyError, Database
from rlm_memory.errors import EmbedderError
from rlm_memory.home import make_private, user_path
from rlm_memory.settings import Settings

if TYPE_CHECKING:
    from rlm_memory.env.search.pgvector_index import PgvectorIndex

_BATCH, _BATCH_CHARACTERS = 128, 40_000
_PLANNED = 20_000  # Memories of the backlog that are put in order at a time.
_SMALL, _SMALL_CHARACTERS = 1000, 200_000  # A search embeds a smaller backlog before it answers.
_WORTH_A_FILE = 1000  # Fewer vectors are read from a server as quickly as from a file.
# Views are kept for the users who searched last, up to so many and so many memories in all.
_KEPT_USERS, _KEPT_MEMORIES = 256, 100_000


@dataclass
class _UserVectors:
    user: str
    lock: threading.Lock = field(default_factory=threading.Lock)
    flushed: tuple[object, VectorMatrix | VectorTable | None] = (None, None)
    view: tuple[outbox.State, VectorView] | None = None


class Semantic:
    def __init__(
        self,
        db: Database,
        index: "Flusher | PgvectorIndex",
        settings: Settings,
        hosted: Hosted | None,
    ) -> None:
        self._db, self._settings = db, settings
        self._index = index
        self._encoder: Encoder = load_encoder(settings, hosted)
        self._claimed = False
        self._keeping = threading.Lock()
        self._kept: dict[str, _UserVectors] = {}
        self.behind = False
        """Whether the last view left work that a search should not wait for."""

    def searching(self, user: str, text: str) -> VectorSearch:
        query = self._encoder.query(text)
        return VectorSearch(self.view(user), query)

    def embed(self, texts: Sequence[str]) -> Vectors:
        sums = [chunks.sum(axis=0) for chunks in self._encoder.documents(texts)]
        return unit(np.array(sums, np.float32).reshape(len(texts), self._encoder.dimensions))

    def vectors(self, user: str, ns: Collection[int]) -> dict[int, Vectors]:
        self._claim()
        self._reconcile_if_free()
        with self._db.reading() as connection:
            rows = outbox.waiting_among(connection, ns)
        for start in range(0, len(rows), _BATCH):
            self._stage(user, rows[start : start + _BATCH])
        return self.view(user).means(ns)

    def view(self, user: str) -> VectorView:
        """The user's view, made again only after a change."""
        kept = self._kept_for(user)
        with kept.lock:
            state = self._index.state(user)
            if not (kept.view and kept.view[0] == state and self._index.in_step(state)):
                self._claim()
                self._reconcile_if_free()
                kept.view = self._new_view(kept)
            return kept.view[1]

    def drain(self, report: Callable[[int], None], *, everything: bool) -> None:
        """Embed every user's backlog, and `report` each count of memories embedded.

        It is also called, with 0, in the midst of a long text. To stop, it raises.
        """
        self._claim(insist=everything)
        for user, wait in self._index.backlogs(everything=everything):
            batches = self._batches(user)
            while True:
                with self._index.locked(user, wait=wait) as held:
                    if not held:
                        break
                    self._claim()
                    self._index.reconcile()
                    rows = next(batches)
                    self._stage(user, rows, pause=lambda: report(0))
                    if (everything and not rows) or self._index.is_due(user, drained=not rows):
                        self._index.flush(user, compact=not rows or not everything)
                if not rows:
                    break
                report(len(rows))

    def reopen(self, *, reconcile: bool = False) -> None:
        """Open the table afresh: another process may have compacted it, or it may be damaged."""
        with self._keeping:
            self._kept.clear()
        if reconcile:
            with self._index.locked():
                self._index.reconcile(thorough=True)

    def _claim(self, *, insist: bool = False) -> None:
        """Make this the store's model. Only once, or two processes would keep undoing it."""
        model = self._index.state().model
        if model != self._encoder.model:
            if self._claimed and model and not insist:
                raise EmbedderError(f"another process has changed the store's embedder to {model}")
            with self._db.writing(alone=True) as connection:
                outbox.claim(connection, self._encoder.model, self._encoder.dimensions)
        self._claimed = True

    def _batches(self, user: str | None) -> Iterator[list[outbox.Waiting]]:
        """The backlog, most wanted first, with new writes ahead of it. Empty when none is left."""
        plan: list[tuple[int, int]] = []
        seen = 0
        while True:
            with self._db.reading() as connection:
                newer = outbox.backlog(
                    connection, user, seen if plan else 0, _PLANNED, _BATCH_CHARACTERS
                )
                seen = outbox.state(connection, user).last_ticket or 0
                plan = (newer + plan)[:_PLANNED]
                sizes = accumulate(length for _, length in plan[:_BATCH])
                count = max(1, sum(size <= _BATCH_CHARACTERS for size in sizes))
                tickets, plan = [ticket for ticket, _ in plan[:count]], plan[count:]
                rows = outbox.still_waiting(connection, tickets)
            if rows or not tickets:
                yield rows

    def _stage(
        self,
        user: str | None,
        rows: list[outbox.Waiting],
        *,
        casual: bool = False,
        pause: Pause | None = None,
    ) -> dict[int, bytes]:
        if not rows:
            return {}
        vectors = self._encoder.documents([row.content for row in rows], pause)
        packed = [pack(each) for each in vectors]
        patience = contextlib.suppress(BusyError) if casual else contextlib.nullcontext()
        with patience, self._db.writing(casual=casual, user=user) as connection:
            outbox.stage(connection, user, self._encoder.model, rows, packed)
        return {row.n: blob for row, blob in zip(rows, packed, strict=True)}

    def _reconcile_if_free(self) -> None:
        if not (self._db.shared or self._index.in_step(self._index.state())):
            with self._index.locked(wait=False) as held:
                if held:
                    self._index.reconcile()

    def _kept_for(self, user: str) -> _UserVectors:
        with self._keeping:
            kept = self._kept.pop(user, None) or _UserVectors(user)
            sizes = [len(each.view[1].ns) if each.view else 0 for each in self._kept.values()]
            held = sum(sizes)
            for oldest, size in zip(list(self._kept), sizes, strict=True):
                if len(self._kept) < _KEPT_USERS and held <= _KEPT_MEMORIES:
                    break
                del self._kept[oldest]
                held -= size
            self._kept[user] = kept
            return kept

    def _new_view(self, kept: _UserVectors) -> tuple[outbox.State, VectorView]:
        rows, fresh = self._waiting(kept.user), {}
        if rows and self._db.shared:
            # Other machines search too, and whichever comes second need only wait.
            with self._index.locked(kept.user):
                fresh = self._stage(kept.user, rows := self._waiting(kept.user), casual=True)
        elif rows:
            fresh = self._stage(kept.user, rows, casual=True)
        with self._db.reading() as connection:
            state, queued = (
                outbox.state(connection, kept.user),
                outbox.of_user(connection, kept.user),
            )
            total = keywords.totals(connection, kept.user).memories
            unsaved = outbox.waiting_among(connection, fresh)
        if state.model != self._encoder.model:
            raise EmbedderError("another process has just changed the store's embedder")
        queued |= {row.n: fresh[row.n] for row in set(unsaved) & set(rows)}
        self.behind |= len(queued) >= FLUSH_AT or None in queued.values()
        limit = self._settings.search.exact_limit
        exact = total <= (self._index.exact_limit if limit is None else limit)
        if kept.flushed[0] != (state.token, exact):
            kept.flushed = (state.token, exact), self._open(kept.user, state, exact)
        owner = keywords.owner_of(kept.user)
        return state, VectorView(kept.flushed[1], queued, owner, state.dimensions)

    def _waiting(self, user: str) -> list[outbox.Waiting]:
        """The user's backlog, or none of it if a search should not wait for so much."""
        with self._db.reading() as connection:
            rows = outbox.waiting(connection, user, _SMALL + 1, _SMALL_CHARACTERS)
        self.behind = len(rows) > _SMALL or sum(len(r.content) for r in rows) >= _SMALL_CHARACTERS
        if self.behind:
            advice = "`rlm-memory sync` finishes that; until then they are found by keyword only"
            say_once(self._settings, "behind", f"many memories are not embedded yet: {advice}")
        return [] if self.behind else rows

    def _open(
        self, user: str, state: outbox.State, exact: bool
    ) -> VectorMatrix | VectorTable | None:
        """The user's flushed vectors. A file keeps them, so that few processes import LanceDB."""
        if not state.token:
            return None
        folder = user_path(replace(self._settings, user=user)) / "vectors"
        if not exact:
            if not isinstance(self._index, Flusher):
                return self._index.open(state)
            with contextlib.suppress(OSError):  # With no room for files, all is read into memory.
                return open_quantized(folder, self._index, state, user)
        path = folder / f"{state.token}.f32"
        with contextlib.suppress(OSError, ValueError):
            return VectorMatrix.load(path, state.dimensions)
        block = self._index.open(state).read(keywords.owner_of(user))
        if len(block.ns) >= (_WORTH_A_FILE if self._db.shared else 1):
            with contextlib.suppress(OSError), self._index.locked(user, wait=False) as held:
                if held and self._index.in_step(state):
                    for older in make_private(path.parent).iterdir():
                        older.unlink()
                    block.save(path)
                    if self._index.state(user).token != state.token:  # A purge may have come.
                        path.unlink()
        return block
