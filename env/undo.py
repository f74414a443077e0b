"""Takes back logged changes by writing new versions, so an undo can itself be undone."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rlm_memory.env.records import checked_count
from rlm_memory.env.sql import actions, changes, links, memories, origins, versions
from rlm_memory.env.sql.database import POLL, Connection
from rlm_memory.env.sql.memories import Stored
from rlm_memory.env.writer import Writer
from rlm_memory.errors import ConflictError, InputError, NotFoundError
from rlm_memory.memory import FIELDS, Change
from rlm_memory.progress import progress

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

Step = Callable[[Writer], object]

_AT_ONCE = 1_000  # Memories in one transaction, which then holds up a hook for a fifth of a second.
_BOOKKEEPING = ("version", "updated_at", "last_accessed", "access_count")
# A version's `valid_to` is stamped again when a later version ends it, so it cannot be compared.
_COMPARED = tuple(name for name in FIELDS if name not in (*_BOOKKEEPING, "valid_to"))


@progress("Undoing")
def undo(store: "Store", change: int | str, last: Step = lambda writer: None) -> list[Change]:
    """Take back one change by its id, or a whole batch by its name. `last` commits with its end.

    A large batch goes in short transactions, as it came. If that is cut short, it can be repeated.
    """
    user, reason = store.settings.user, f"undo of {change}"
    with store.db.reading() as connection:
        standing = _standing(connection, user, change)
        large = isinstance(change, str) and sum(each.memories for each in standing) > _AT_ONCE
        if large:
            _check_all(connection, user, standing)
    if not large:
        with store.transaction("undo", reason) as writer:
            standing = _standing(writer.connection, user, change)
            for each in standing:
                _undo_one(each, writer)
            last(writer)
        return standing
    steps = _steps(store, standing)
    while True:
        with store.transaction("undo", reason, f"undo-{change}") as writer:
            room = _AT_ONCE
            while room > 0 and (step := next(steps, None)):
                step[0](writer)
                room -= step[1]
            if room > 0:
                last(writer)
                return standing
        time.sleep(2 * POLL)  # Lets whoever waits for the lock take it.


def _standing(connection: Connection, user: str, change: int | str) -> list[Change]:
    """What is still in force of it, newest first."""
    if isinstance(change, str):
        found = changes.select(connection, user, batch=change)
    else:
        found = changes.select(connection, user, id=checked_count("change", change))
    if not found:
        raise NotFoundError(f"there is no change or batch {change!r}")
    if any(each.action == "purge" for each in found):
        raise InputError(f"change {change} is a purge, which cannot be undone")
    if not (standing := [each for each in found if each.undone_by is None]):
        raise ConflictError(f"{change!r} was already undone by change {found[0].undone_by}")
    return standing


def _steps(store: "Store", standing: list[Change]) -> Iterator[tuple[Step, int]]:
    """Each with the number of memories that it writes. The last of them ends the last change."""
    for change in standing:
        with store.db.reading() as connection:
            written = changes.written_by(connection, store.settings.user, change.id)
        # Withdrawing what nothing links to touches no other memory, so it can come first.
        alone = [each.id for each in written if each.added and not each.linked]
        yield from ((partial(Writer.withdraw, id=id), 1) for id in alone)
        weight = 0 if change is standing[-1] else len(written) - len(alone)
        yield partial(_undo_one, change), weight


def _check_all(connection: Connection, user: str, standing: list[Change]) -> None:
    """Find a conflict before anything is undone, as one transaction would by rolling back."""
    latest: dict[str, Stored] = {}
    for change in standing:
        for each in changes.written_by(connection, user, change.id):
            if each.added:
                continue
            if stored := latest.get(each.id) or memories.by_id(connection, user, each.id):
                fields = _former_fields(connection, stored, change)
                latest[each.id] = stored._replace(memory=replace(stored.memory, **fields))


def _undo_one(change: Change, writer: Writer) -> None:
    """Forget what `change` added, and put back the fields that it altered."""
    connection, user = writer.connection, writer.user
    written = changes.written_by(connection, user, change.id)
    for each in written:
        stored = None if each.added else memories.by_id(connection, user, each.id)
        if stored and (fields := _former_fields(connection, stored, change)):
            writer.revise(stored, **fields)
    for each in written:
        if each.added and each.status != "forgotten":
            writer.withdraw(each.id)
    links.revert(connection, user, change.id, writer.change())
    actions.revert(connection, user, change.id, writer.change())
    origins.release(connection, user, change.id)
    changes.mark_undone(connection, change.id, writer.change())


def _former_fields(connection: Connection, stored: Stored, change: Change) -> dict[str, Any]:
    """The fields that `change` altered, as they were before it."""
    history = versions.history(connection, stored.memory.user_id, stored.memory.id)
    own = [index for index, (_, by) in enumerate(history) if by == change.id]
    before, after = history[own[0] - 1][0], history[own[-1]][0]
    altered = [name for name in _COMPARED if getattr(before, name) != getattr(after, name)]
    for name in altered:
        if getattr(stored.memory, name) != getattr(after, name):
            raise ConflictError(
                f"change {change.id} cannot be undone: the {name} of {before.id} has changed "
                f"since, last in change {stored.change_id}; undo that first"
            )
    fields = {name: getattr(before, name) for name in altered}
    if "status" in fields:
        fields["valid_to"] = None if before.status == "current" else before.valid_to
    return fields
