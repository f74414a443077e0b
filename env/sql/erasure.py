"""Erases the rows of a memory, a session or a user from every table."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rlm_memory.env.sql import keywords, memories, origins, outbox
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import IN_LIST, to_json, to_micros
from rlm_memory.env.sql.versions import ALL_VERSIONS
from rlm_memory.home import user_hash
from rlm_memory.memory import DERIVED_FROM

_BATCH = 5_000


def ids_of(connection: Connection, user: str, session_id: str | None = None) -> list[str]:
    """A user's memories, or those that were ever in one session."""
    sql = f"SELECT DISTINCT id FROM {ALL_VERSIONS} "
    sql += "WHERE user_id = ?1 AND (?2 IS NULL OR session_id = ?2)"
    return [id for (id,) in connection.execute(sql, (user, session_id))]


def with_derived(connection: Connection, user: str, ids: Sequence[str]) -> list[str]:
    """Removed links count too: an undone summary still holds its sources' words."""
    sql = """WITH RECURSIVE derived(id) AS (
        SELECT value FROM json_each(?1)
        UNION SELECT from_id FROM derived CROSS JOIN links INDEXED BY links_by_target
            ON user_id = ?2 AND to_id = derived.id AND kind = ?3
    ) SELECT id FROM derived"""
    return [id for (id,) in connection.execute(sql, (to_json(ids), user, DERIVED_FROM))]


def erase_memories(connection: Connection, user: str, ids: Sequence[str]) -> list[int]:
    """Returns the numbers of the rows erased."""
    origins.mark_purged(connection, user, ids)
    owning = list(_tables_with(connection, "user_id", "memory_id"))
    numbers = []
    for start in range(0, len(ids), _BATCH):
        values = (user, to_json(ids[start : start + _BATCH]))
        chosen = f"user_id = ?1 AND id {IN_LIST.replace('?', '?2')}"
        sql = f"SELECT {', '.join(keywords.Indexed._fields)}, status FROM memories WHERE {chosen}"
        rows = connection.execute(sql, values).fetchall()
        numbers += [row[0] for row in rows]
        live = [keywords.Indexed(*row[:-1]) for row in rows if row[-1] == "current"]
        memories.reindex(connection, live, [])
        # A reason may quote the memory that it explains.
        changed = f"SELECT change_id FROM {ALL_VERSIONS} WHERE {chosen}"
        connection.execute(f"UPDATE changes SET reason = '' WHERE id IN ({changed})", values)
        owners = [("memories", "id"), ("versions", "id"), ("links", "from_id"), ("links", "to_id")]
        for table, column in [*owners, *((table, "memory_id") for table in owning)]:
            connection.execute(
                f"DELETE FROM {table} WHERE user_id = ? AND {column} {IN_LIST}", values
            )
    return numbers


def erase_session(connection: Connection, user: str, id: str) -> None:
    for table in _tables_with(connection, "user_id", "session_id"):
        connection.execute(f"DELETE FROM {table} WHERE user_id = ? AND session_id = ?", (user, id))
    sql = "UPDATE sessions SET parent_id = NULL WHERE user_id = ? AND parent_id = ?"
    connection.execute(sql, (user, id))
    sql = (
        "UPDATE changes SET reason = iif(instr(reason, ?2), '', reason), batch = nullif(batch, ?2) "
        "WHERE user_id = ?1 AND (instr(reason, ?2) OR batch = ?2)"
    )
    connection.execute(sql, (user, id))


def erase_user(connection: Connection, user: str) -> None:
    for table in _tables_with(connection, "user_id"):
        connection.execute(f"DELETE FROM {table} WHERE user_id = ?", (user,))


def finish(connection: Connection, user: str, now: datetime) -> None:
    """Clear the indexes of what was erased, and count the purge so that caches are dropped."""
    keywords.optimize(connection)
    outbox.request_rewrite(connection)
    connection.execute(
        "INSERT INTO purges VALUES (?, 1, ?) "
        "ON CONFLICT DO UPDATE SET count = count + 1, at = excluded.at",
        (user_hash(user), to_micros(now)),
    )


def _tables_with(connection: Connection, *columns: str) -> Iterator[str]:
    """Found by their columns, so that a new table cannot be left out of a purge."""
    sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE 'CREATE VIRTUAL%'"
    for (table,) in connection.execute(sql).fetchall():
        names = connection.execute("SELECT name FROM pragma_table_info(?)", (table,))
        if set(columns) <= {name for (name,) in names}:
            yield table
