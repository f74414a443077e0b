"""Takes back logged changes by writing new versions, so an undo can itself be undone."""

from rlm_memory.env.records import checked_count
from rlm_memory.env.sql import changes, links, memories, origins, versions
from rlm_memory.env.sql.memories import Stored
from rlm_memory.env.writer import Writer
from rlm_memory.errors import ConflictError, InputError, NotFoundError
from rlm_memory.memory import FIELDS, Change, Memory

_BOOKKEEPING = ("version", "updated_at", "last_accessed", "access_count")
# A version's `valid_to` is stamped again when a later version ends it, so it cannot be compared.
_COMPARED = tuple(name for name in FIELDS if name not in (*_BOOKKEEPING, "valid_to"))


def undo(writer: Writer, change: int | str) -> list[Change]:
    """Take back one change by its id, or a whole batch by its name."""
    if isinstance(change, str):
        found = changes.select(writer.connection, writer.user, batch=change)
    else:
        found = changes.select(writer.connection, writer.user, id=checked_count("change", change))
    if not found:
        raise NotFoundError(f"there is no change or batch {change!r}")
    if any(each.action == "purge" for each in found):
        raise InputError(f"change {change} is a purge, which cannot be undone")
    if not (standing := [each for each in found if each.undone_by is None]):
        raise ConflictError(f"{change!r} was already undone by change {found[0].undone_by}")
    for each in standing:
        _undo_one(writer, each)
    return standing


def _undo_one(writer: Writer, change: Change) -> None:
    """Forget what `change` added, and put back the fields that it altered."""
    connection, user = writer.connection, writer.user
    added = []
    for id in changes.written_by(connection, user, change.id):
        history = versions.history(connection, user, id)
        own = [index for index, (_, by) in enumerate(history) if by == change.id]
        if own[0] == 0:
            added.append(id)
        elif stored := memories.by_id(connection, user, id):
            _revert(writer, stored, history[own[0] - 1][0], history[own[-1]][0], change)
    for id in added:
        writer.withdraw(id)
    links.revert(connection, user, change.id, writer.change())
    origins.release(connection, user, change.id)
    changes.mark_undone(connection, change.id, writer.change())


def _revert(writer: Writer, stored: Stored, before: Memory, after: Memory, change: Change) -> None:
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
    if fields:
        writer.revise(stored, **fields)
