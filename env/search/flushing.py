"""Moves staged vectors from the database to LanceDB, and repairs any difference between the two.

Whoever changes the table holds the folder's lock, writes a new token to a marker file first, and
gives the token to the database last. If the two tokens differ, the table was deleted, left in
mid-write or outlived a restore. That check spares the seconds that importing LanceDB takes.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rlm_memory.env.sql import changes, keywords, outbox
from rlm_memory.env.sql.database import Connection, Database
from rlm_memory.env.sql.keywords import owner_of
from rlm_memory.files import locked, replacing
from rlm_memory.home import vectors_path
from rlm_memory.settings import Settings

if TYPE_CHECKING:
    from rlm_memory.env.search.lance_table import LanceTable


FLUSH_AT = 2048  # Fewer vectors wait in the outbox, as each write to LanceDB makes a new file.
_BATCH = 4096


class Backlog(NamedTuple):
    """Memories to embed: one user's, or with None all. `wait` is for whoever is at them now."""

    user: str | None
    wait: bool


class Flusher:
    """The vector index on SQLite. One lock and one state cover all users."""

    exact_limit = 20_000  # Memories of one user, past which a quantized scan is quicker.

    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self.folder = LanceFolder(vectors_path(settings))

    def state(self, user: str | None = None) -> outbox.State:
        with self._db.reading() as connection:
            return outbox.state(connection)

    def locked(self, user: str | None = None, *, wait: bool = True) -> AbstractContextManager[bool]:
        return self.folder.locked(wait=wait)

    def backlogs(self, *, everything: bool) -> Iterator[Backlog]:
        yield Backlog(None, wait=True)

    def is_due(self, user: str | None, *, drained: bool) -> bool:
        with self._db.reading() as connection:
            return outbox.count_staged(connection, None) >= FLUSH_AT

    def in_step(self, state: outbox.State) -> bool:
        expected = (state.token, state.model) if state.token else ("", "")
        return self.folder.marker() == expected

    def purges(self, user: str) -> int | None:
        """A number that each of the user's purges raises. None while the table has purged rows."""
        with self._db.reading() as connection:
            unfinished = outbox.state(connection).rewrite
            return None if unfinished else changes.revision(connection, user).purges

    def open(self, state: outbox.State) -> "LanceTable":
        try:
            from rlm_memory.env.search.lance_table import LanceTable
        except Exception as error:
            raise ImportError(f"LanceDB cannot be imported: {error}") from error
        return LanceTable(self.folder.table, state.dimensions)

    def flush(self, user: str | None = None, *, compact: bool) -> None:
        """Needs the lock."""
        self.reconcile()
        while True:
            with self._db.reading() as connection:
                state, staged = outbox.state(connection), outbox.staged(connection, _BATCH)
            if not (staged and state.model and self.in_step(state)):
                break
            table = self.open(state)
            token = self.folder.mark(state.model)
            table.replace(staged)
            self._settle(state, token, [each.ticket for each in staged])
        if state.rewrite:
            self.purge(())
        if compact and (state := self.state()).token:
            table = self.open(state)
            if table.needs_compacting():
                table.compact()
                self._settle(state, self.folder.mark(state.model), [])  # Readers open it again.

    def reconcile(self, *, thorough: bool = False) -> None:
        """Queue whatever the table lacks, or should not hold. Needs the lock."""
        state = self.state()
        if self.in_step(state) and not thorough:
            return
        held = self._readable_stamps(state) if self.folder.marker()[1] == state.model else {}
        if not held:
            self.folder.erase()
        token = self.folder.mark(state.model) if held else ""
        with self._db.reading() as connection:
            wrong = differences(connection, held)
        with self._db.writing() as connection:
            outbox.enqueue(connection, wrong)
            outbox.settle(connection, state.model, token, [])

    def purge(self, ns: Collection[int]) -> None:
        """Leave no byte of `ns`, nor of any row that is out of date. Needs the lock."""
        state = self.state()
        try:
            self.reconcile()
            with self._db.reading() as connection:
                state, queued = outbox.state(connection), outbox.queued(connection)
            if state.token:
                table = self.open(state)
                token = self.folder.mark(state.model)
                table.rewrite(without={*ns, *queued})
                self._settle(state, token, [])
        except Exception:  # noqa: BLE001 - Vectors can be made again, but a purge must not fail.
            self.folder.erase()
        with self._db.writing() as connection:
            outbox.note_rewritten(connection, state.rewrite)

    def check(self) -> list[str]:
        """Needs the lock."""
        state = self.state()
        try:
            ours = state.token and self.folder.marker()[1] == state.model
            held = self.open(state).stamps() if ours else {}
        except Exception as error:  # noqa: BLE001 - LanceDB has no error class of its own.
            return [f"the vector index cannot be read: {error}"]
        with self._db.reading() as connection:
            wrong = len(differences(connection, held))
        return [f"the vector index is wrong for {wrong} memories"] if wrong else []

    def _readable_stamps(self, state: outbox.State) -> dict[int, tuple[str, int]]:
        try:
            return self.open(state).stamps() if self.folder.table.is_dir() else {}
        except (ImportError, MemoryError):
            raise
        except Exception:  # noqa: BLE001 - A damaged table is as good as none.
            return {}

    def _settle(self, state: outbox.State, token: str, tickets: list[int]) -> None:
        with self._db.writing() as connection:
            outbox.settle(connection, state.model, token, tickets)


def differences(
    connection: Connection, held: dict[int, tuple[str, int]]
) -> list[tuple[int, str, bytes | None]]:
    """Outbox rows for what differs from the owners and stamps in `held`, and is not yet queued."""
    rows: list[tuple[int, str, bytes | None]] = []
    extra, queued = dict(held), outbox.queued(connection)
    for batch in keywords.indexable(connection):
        for memory in batch:
            owner = owner_of(memory.user_id)
            if extra.pop(memory.n, None) != (owner, outbox.stamp(memory.content)):
                rows.append((memory.n, owner, None))
    rows += [(n, owner, b"") for n, (owner, _) in extra.items()]
    return [row for row in rows if row[0] not in queued]


class LanceFolder:
    """The folder that holds the table, with its lock and its marker."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.table = path / "vectors.lance"
        self._marker = path / "marker"

    def marker(self) -> tuple[str, str]:
        """The table's token and model, both empty if there is no table."""
        try:
            token, _, model = self._marker.read_text("utf-8", "replace").partition("\n")
        except (FileNotFoundError, NotADirectoryError):
            return "", ""
        return (token, model) if self.table.is_dir() else ("", "")

    def mark(self, model: str) -> str:
        """Call before changing the table. The database gets the token once the change is whole."""
        token = os.urandom(8).hex()
        self.path.mkdir(mode=0o700, exist_ok=True)
        with replacing(self._marker) as draft:
            draft.write_text(f"{token}\n{model}", "utf-8")
        return token

    def erase(self) -> None:
        if self.path.is_dir():
            for entry in self.path.iterdir():  # The folder itself may be a link or a mount.
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    def locked(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        """The right to change the table, against threads and processes."""
        return locked(Path(f"{self.path}.lock"), wait=wait)
