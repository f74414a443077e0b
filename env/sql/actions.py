"""The rows of `actions`: what agents did with their tools."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import IN_LIST, from_micros, to_json, to_micros
from rlm_memory.memory import ToolCall

_COLUMNS = "session_id, project, created_at, tool, command, path, arguments, ok, result_id"
_STANDING = "user_id = ? AND removed_by IS NULL"


class Ending(NamedTuple):
    ok: bool | None
    result_id: str | None


def ending(connection: Connection, user: str, id: str) -> Ending | None:
    """None if the call is not stored."""
    sql = f"SELECT ok, result_id FROM actions WHERE {_STANDING} AND id = ? AND part = ?"
    row = connection.execute(sql, (user, *_key(id))).fetchone()
    return None if row is None else Ending(_flag(row[0]), row[1])


def awaiting(connection: Connection, user: str, session_id: str, call_id: str) -> str | None:
    """The id of the latest call of that name whose end is not known."""
    sql = (
        f"SELECT id FROM actions WHERE {_STANDING} AND session_id = ? AND call_id = ? "
        "AND ok IS NULL ORDER BY change_id DESC, seq DESC LIMIT 1"
    )
    row = connection.execute(sql, (user, session_id, call_id)).fetchone()
    return str(row[0]) if row else None


def insert(
    connection: Connection, user: str, call: ToolCall, call_id: str, change_id: int, seq: int
) -> None:
    """A row that an undo removed comes back."""
    connection.execute(
        f"INSERT INTO actions (user_id, id, part, call_id, change_id, seq, {_COLUMNS}) "
        f"VALUES ({', '.join('?' * 15)}) ON CONFLICT (user_id, id, part) DO UPDATE SET "
        "removed_by = NULL, change_id = excluded.change_id, seq = excluded.seq, "
        "ok = excluded.ok, result_id = excluded.result_id",
        (
            *(user, *_key(call.id), call_id, change_id, seq, call.session_id, call.project),
            *(to_micros(call.created_at), call.tool, call.command, call.path, call.arguments),
            *(_number(call.ok), call.result_id),
        ),
    )


def end(connection: Connection, user: str, id: str, how: Ending) -> None:
    sql = "UPDATE actions SET ok = ?, result_id = ? WHERE user_id = ? AND id = ?"
    connection.execute(sql, (_number(how.ok), how.result_id, user, _key(id)[0]))


def select(
    connection: Connection, user: str, sessions: Sequence[str] | None = None
) -> Iterator[ToolCall]:
    """Oldest first."""
    sql = f"SELECT id, part, {_COLUMNS} FROM actions WHERE {_STANDING}"
    sql += "" if sessions is None else f" AND session_id {IN_LIST}"
    values = (user,) if sessions is None else (user, to_json(list(sessions)))
    rows = connection.execute(f"{sql} ORDER BY created_at, change_id, seq, part", values)
    for id, part, session, project, at, tool, command, path, arguments, ok, result in rows:
        name, time = f"{id}.{part}" if part else id, from_micros(at)
        yield ToolCall(
            name, session, project, time, tool, command, path, arguments, _flag(ok), result
        )


def revert(connection: Connection, user: str, change_id: int, by: int) -> None:
    """Remove the calls that a change stored, and bring back those that it removed."""
    values = {"user": user, "id": change_id, "by": by}
    connection.execute(
        "UPDATE actions SET removed_by = CASE WHEN removed_by IS NULL THEN :by END, "
        "change_id = CASE WHEN removed_by IS NULL THEN change_id ELSE :by END "
        "WHERE user_id = :user AND coalesce(removed_by, change_id) = :id",
        values,
    )


def erase(connection: Connection, user: str, ids: list[str]) -> None:
    sql = f"DELETE FROM actions WHERE user_id = ? AND id {IN_LIST}"
    connection.execute(sql, (user, to_json(ids)))


def _key(id: str) -> tuple[str, int]:
    """The rows after a call's first are named `ID.1`, `ID.2` and so on."""
    call, _, part = id.partition(".")
    return (call, int(part)) if part.isdecimal() and len(part) < 5 else (id, 0)


def _flag(stored: int | None) -> bool | None:
    return None if stored is None else bool(stored)


def _number(flag: bool | None) -> int | None:
    return None if flag is None else int(flag)
