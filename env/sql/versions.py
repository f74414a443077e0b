"""The earlier versions of memories, and the table as it stood at a time."""

from datetime import datetime

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import GREATEST
from rlm_memory.env.sql.rows import COLUMNS, from_micros, to_memory, to_micros, to_row
from rlm_memory.memory import FIELDS, Memory

ALL_VERSIONS = (
    f"(SELECT {COLUMNS}, change_id FROM versions UNION ALL "
    f"SELECT {COLUMNS}, change_id FROM memories) v"
)


def archive(connection: Connection, memory: Memory, change_id: int) -> None:
    sql = f"INSERT INTO versions ({COLUMNS}, change_id) VALUES ({'?, ' * len(FIELDS)}?)"
    connection.execute(sql, (*to_row(memory), change_id))


def end_validity(connection: Connection, user: str, id: str, time: datetime) -> None:
    """Say that no earlier version of a memory held past `time`."""
    for later in ("IS NULL", "> :time"):  # Apart, each is one range of the index.
        connection.execute(
            f"UPDATE versions SET valid_to = {GREATEST}(valid_from, :time) "
            f"WHERE user_id = :user AND id = :id AND valid_to {later}",
            {"time": to_micros(time), "user": user, "id": id},
        )


def starting_at(connection: Connection, user: str, id: str, time: datetime) -> list[str]:
    """The contents of the earlier versions that held from exactly `time`."""
    sql = "SELECT content FROM versions WHERE user_id = ? AND id = ? AND valid_from = ?"
    return [content for (content,) in connection.execute(sql, (user, id, to_micros(time)))]


def next_start(connection: Connection, user: str, id: str, time: datetime) -> datetime | None:
    """When the first earlier version that began after `time` did so."""
    sql = "SELECT min(valid_from) FROM versions WHERE user_id = ? AND id = ? AND valid_from > ?"
    start = connection.execute(sql, (user, id, to_micros(time))).fetchone()[0]
    return None if start is None else from_micros(start)


def history(connection: Connection, user: str, id: str) -> list[tuple[Memory, int]]:
    """Every version, oldest first, each with the change that wrote it."""
    sql = f"SELECT * FROM {ALL_VERSIONS} WHERE user_id = ? AND id = ? ORDER BY version"
    return [(to_memory(row), row[-1]) for row in connection.execute(sql, (user, id))]


def as_of(connection: Connection, user: str, time: datetime, recorded: bool) -> list[Memory]:
    held = "status = 'current' AND valid_from <= :time AND (valid_to IS NULL OR valid_to > :time)"
    sql = f"""SELECT {COLUMNS} FROM (
        SELECT v.*, row_number() OVER (PARTITION BY id ORDER BY version DESC) AS age
        FROM {ALL_VERSIONS} WHERE user_id = :user AND {"updated_at <= :time" if recorded else held}
    ) aged WHERE age = 1 AND status = 'current' AND (expires_at IS NULL OR expires_at > :time)
    ORDER BY created_at, session_id NULLS FIRST, seq NULLS FIRST, change_id, id"""
    return list(map(to_memory, connection.execute(sql, {"user": user, "time": to_micros(time)})))
