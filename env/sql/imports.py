"""The record of imports, and of watched folders and their files."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import from_micros


class PastImport(NamedTuple):
    id: str
    at: datetime
    paths: str
    finished: bool
    undone: bool


def unfinished(connection: Connection, user: str, inputs: str) -> str | None:
    sql = "SELECT id FROM imports WHERE user_id = ? AND inputs = ? AND finished = 0"
    row = connection.execute(sql, (user, inputs)).fetchone()
    return str(row[0]) if row else None


def begin(connection: Connection, user: str, id: str, inputs: str) -> None:
    connection.execute(
        "INSERT INTO imports VALUES (?, ?, ?, 0) ON CONFLICT DO NOTHING", (user, id, inputs)
    )


def finish(connection: Connection, user: str, id: str) -> None:
    connection.execute("UPDATE imports SET finished = 1 WHERE user_id = ? AND id = ?", (user, id))


def history(connection: Connection, user: str) -> list[PastImport]:
    """Those that changed something, newest first."""
    rows = connection.execute(
        "SELECT i.id, min(at), max(reason), finished, count(undone_by) = count(*) "
        "FROM changes c "
        "JOIN imports i ON i.user_id = c.user_id AND i.id = c.batch WHERE c.user_id = ? "
        "GROUP BY i.id, finished ORDER BY max(c.id) DESC",
        (user,),
    )
    return [PastImport(id, from_micros(at), p, bool(f), bool(u)) for id, at, p, f, u in rows]


def has_turns(connection: Connection, user: str, session_id: str) -> bool:
    sql = "SELECT 1 FROM memories WHERE user_id = ? AND session_id = ? AND status = 'current'"
    return connection.execute(sql, (user, session_id)).fetchone() is not None


def drop_emptied_sessions(connection: Connection, user: str, batch: str) -> None:
    """Delete the sessions that `batch` wrote to and that now hold nothing."""
    connection.execute(
        "DELETE FROM sessions WHERE user_id = :user AND session_id IN ("
        " SELECT session_id FROM versions WHERE user_id = :user AND change_id IN"
        " (SELECT id FROM changes WHERE user_id = :user AND batch = :batch)"
        ") AND NOT EXISTS (SELECT 1 FROM memories m WHERE m.user_id = :user"
        " AND m.session_id = sessions.session_id AND m.status != 'forgotten')",
        {"user": user, "batch": batch},
    )


def folders(connection: Connection, user: str) -> list[str]:
    sql = "SELECT path FROM watched_folders WHERE user_id = ? ORDER BY path"
    return [path for (path,) in connection.execute(sql, (user,))]


def add_folder(connection: Connection, user: str, path: str) -> None:
    connection.execute(
        "INSERT INTO watched_folders VALUES (?, ?) ON CONFLICT DO NOTHING", (user, path)
    )


def remove_folder(connection: Connection, user: str, path: str) -> bool:
    sql = "DELETE FROM watched_folders WHERE user_id = ? AND path = ?"
    return connection.execute(sql, (user, path)).rowcount > 0


def stamps(connection: Connection, user: str) -> dict[str, str]:
    sql = "SELECT path, stamp FROM watched_files WHERE user_id = ?"
    return dict(connection.execute(sql, (user,)).fetchall())


def set_stamp(connection: Connection, user: str, path: str, stamp: str | None) -> None:
    """None says that the file is gone."""
    connection.execute("DELETE FROM watched_files WHERE user_id = ? AND path = ?", (user, path))
    if stamp is not None:
        connection.execute("INSERT INTO watched_files VALUES (?, ?, ?)", (user, path, stamp))


def present_in(connection: Connection, user: str, path: str) -> set[str]:
    sql = (
        "SELECT memory_id FROM watched_entries WHERE user_id = ? AND path = ? AND state = 'present'"
    )
    return {id for (id,) in connection.execute(sql, (user, path))}


def mark(connection: Connection, user: str, path: str, ids: Iterable[str], state: str) -> None:
    sql = (
        "INSERT INTO watched_entries VALUES (?, ?, ?, ?, NULL, NULL) "
        "ON CONFLICT (user_id, path, memory_id) "
        "DO UPDATE SET state = excluded.state, version = NULL, successor = NULL"
    )
    connection.executemany(sql, [(user, path, id, state) for id in ids])


def set_successor(connection: Connection, user: str, path: str, id: str, successor: str) -> None:
    sql = "UPDATE watched_entries SET successor = ? "
    sql += "WHERE user_id = ? AND path = ? AND memory_id = ?"
    connection.execute(sql, (successor, user, path, id))


def successor(connection: Connection, user: str, id: str) -> str | None:
    """None if there was none, or it has been purged since."""
    sql = (
        "SELECT successor FROM watched_entries e WHERE user_id = ? AND memory_id = ? "
        "AND EXISTS (SELECT 1 FROM memories WHERE user_id = e.user_id AND id = e.successor)"
    )
    row = connection.execute(sql, (user, id)).fetchone()
    return str(row[0]) if row else None


def gone(connection: Connection, user: str) -> list[tuple[str, str, str | None]]:
    """Each entry that left its file: the path, the memory, and a file that still holds it."""
    sql = (
        "SELECT path, memory_id, (SELECT min(path) FROM watched_entries INDEXED BY "
        "watched_entries_by_memory WHERE user_id = :user AND memory_id = e.memory_id AND "
        "state = 'present') FROM watched_entries e WHERE user_id = :user AND state = 'gone'"
    )
    return connection.execute(sql, {"user": user}).fetchall()


def settle(connection: Connection, user: str, path: str, id: str, retired_at: int | None) -> None:
    """Be done with a gone entry. `retired_at` is the version that retired it, if one did."""
    sql = "DELETE FROM watched_entries WHERE user_id = ? AND path = ? AND memory_id = ?"
    connection.execute(sql, (user, path, id))
    if retired_at is not None:
        sql = "INSERT INTO watched_entries VALUES (?, ?, ?, 'retired', ?, NULL)"
        connection.execute(sql, (user, path, id, retired_at))


def was_retired_at(connection: Connection, user: str, id: str, version: int) -> bool:
    sql = "SELECT 1 FROM watched_entries WHERE user_id = ? AND memory_id = ? AND version = ?"
    return connection.execute(sql, (user, id, version)).fetchone() is not None


def is_mirrored(connection: Connection, user: str, id: str) -> bool:
    sql = "SELECT 1 FROM watched_entries WHERE user_id = ? AND memory_id = ?"
    return connection.execute(sql, (user, id)).fetchone() is not None
