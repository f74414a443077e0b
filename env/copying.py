"""Copies a whole store, with every user and all history, to another on either engine.

Rows go in order and in short transactions, so a copy that was cut short is a prefix of the source,
and goes on from where the two first differ. Nothing can open it until it has been verified.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from rlm_memory.env import machines
from rlm_memory.env.search.indexing import vector_index
from rlm_memory.env.search.matrix import pack
from rlm_memory.env.sql import copying, erasure, keywords, outbox
from rlm_memory.env.sql.copying import CopiedTable
from rlm_memory.env.sql.database import Connection, Database
from rlm_memory.env.sql.opening import open_database
from rlm_memory.errors import InputError, StoreError
from rlm_memory.settings import Settings

_AT_ONCE = 2000


@dataclass(frozen=True)
class Copied:
    source: str
    target: str
    memories: int
    rows: int
    """In all the tables. Each was read back and compared."""
    written: int
    """Fewer than `rows`, if an earlier run had copied some."""
    to_embed: int
    source_changed: bool
    """Whether the source was written to meanwhile. The copy is of the moment when it began."""


def copy_store(settings: Settings, to: str, progress: Callable[[int, int], None]) -> Copied:
    """`to` is a PostgreSQL URL, or a home for SQLite. The agent stays the same."""
    if "://" in to or "password=" in to:
        destination = replace(settings, database=to)
    else:
        destination = replace(settings, database=None, home=Path(to).expanduser().absolute())
    with (
        closing(open_database(settings)) as source,
        closing(open_database(destination)) as target,
        target.locked("copy", wait=False) as alone,
    ):
        if not alone:
            raise InputError(f"another copy into {target.name} is running")
        with source.reading() as reader:
            _begin(reader, source.name, target)
            before, tally = copying.counters(reader), _Tally(reader, progress)
            written = sum(_copy_table(reader, target, each, tally) for each in tally.sizes)
            with target.writing(alone=True) as writer:
                copying.complete(reader, writer)
            _copy_vectors(reader, source, settings, target, destination)
            _verify(reader, target, tally)
        machines.copy_files(source, settings, target, destination)
        with target.writing() as writer, source.reading() as reader:
            copying.mark_unfinished(writer, None)
            to_embed = outbox.count_waiting(writer)
            changed = copying.counters(reader)["changes"] != before["changes"]
    memories = next(size for table, size in tally.sizes.items() if table.name == "memories")
    rows = sum(tally.sizes.values())
    return Copied(source.name, target.name, memories, rows, written, to_embed, changed)


class _Tally:
    """Each row counts twice: as it is copied, and as it is verified."""

    def __init__(self, reader: Connection, progress: Callable[[int, int], None]) -> None:
        self.sizes = {table: copying.count(reader, table) for table in copying.copied_tables()}
        self._progress, self._done = progress, 0

    def rows(self, reader: Connection, table: CopiedTable) -> Iterator[tuple[Any, ...]]:
        for batch in copying.batches(reader, table):
            yield from batch
            self._done += len(batch)
            self._progress(self._done, 2 * sum(self.sizes.values()))


def _begin(reader: Connection, source: str, target: Database) -> None:
    if copying.unfinished_source(reader):
        raise InputError(f"{source} is itself an unfinished copy")
    if erasure.unfinished(reader):
        raise InputError(f"{source} has an unfinished purge; `doctor --repair` finishes it")
    with target.writing(alone=True) as writer:
        begun = copying.unfinished_source(writer)
        if begun not in (None, source):
            raise InputError(f"{target.name} is an unfinished copy of another store, {begun}")
        if not begun and any(copying.count(writer, each) for each in copying.copied_tables()):
            raise InputError(f"{target.name} is not empty, and a copy never overwrites")
        copying.mark_unfinished(writer, source)


def _copy_table(reader: Connection, target: Database, table: CopiedTable, tally: _Tally) -> int:
    rows = tally.rows(reader, table)
    with target.reading() as held:
        intact = all(
            each == next(rows, None) for batch in copying.batches(held, table) for each in batch
        )
    if not intact:  # The source has changed since the run that was cut short.
        with target.writing() as writer:
            copying.clear(writer, table)
        rows = tally.rows(reader, table)
    written = 0
    while batch := list(islice(rows, _AT_ONCE)):
        with target.writing() as writer:
            copying.append(writer, table, batch)
        written += len(batch)
    return written


def _verify(reader: Connection, target: Database, tally: _Tally) -> None:
    with target.reading() as held:
        for table in tally.sizes:
            copied = chain.from_iterable(copying.batches(held, table))
            if any(
                ours != theirs for ours, theirs in zip_longest(tally.rows(reader, table), copied)
            ):
                raise StoreError(
                    f"{target.name} differs from the source in {table.name}; try again"
                )


def _copy_vectors(
    reader: Connection, source: Database, origin: Settings, target: Database, destination: Settings
) -> None:
    """Spares embedding again. A memory that is left without vectors simply waits for them."""
    model, dimensions, *_ = outbox.state(reader)
    if not model:
        return
    with target.writing(alone=True) as writer:
        outbox.claim(writer, model, dimensions)
    index, filled = vector_index(source, origin), vector_index(target, destination)
    for user in copying.users(reader):
        state, flushed = outbox.state(reader, user), {}
        if state.token and index.in_step(state):
            flushed = index.open(state).read(keywords.owner_of(user)).by_memory()
        # After a flush in the source, what was read may belong to a later version of a memory.
        if index.state(user).token != state.token:
            flushed = {}
        packed = {n: pack(each) for n, each in flushed.items()} | outbox.of_user(reader, user)
        known = {n: blob for n, blob in packed.items() if blob}
        ns = iter(known)
        while batch := list(islice(ns, _AT_ONCE)):
            with target.writing(user=user) as writer:
                rows = outbox.waiting_among(writer, batch)
                outbox.stage(writer, user, model, rows, [known[row.n] for row in rows])
    for backlog in filled.backlogs(everything=True):
        with filled.locked(backlog.user):
            filled.flush(backlog.user, compact=True)
