"""The rows that stand for files on a store which several machines share, and who was purged."""

from rlm_memory.env.sql.database import Connection

TRAJECTORIES = "trajectories/"
_UNDER = "owner = ?1 AND substr(name, 1, length(?2)) = ?2"


def read(connection: Connection, owner: str, name: str) -> str | None:
    sql = "SELECT content FROM shared_files WHERE owner = ? AND name = ?"
    row = connection.execute(sql, (owner, name)).fetchone()
    return str(row[0]) if row else None


def write(connection: Connection, owner: str, name: str, content: str) -> None:
    connection.execute(
        "INSERT INTO shared_files VALUES (?, ?, ?) "
        "ON CONFLICT (owner, name) DO UPDATE SET content = excluded.content",
        (owner, name, content),
    )


def names(connection: Connection, owner: str, prefix: str) -> list[str]:
    sql = f"SELECT name FROM shared_files WHERE {_UNDER}"
    return [name for (name,) in connection.execute(sql, (owner, prefix))]


def every_name(connection: Connection) -> list[tuple[str, str]]:
    return connection.execute("SELECT owner, name FROM shared_files").fetchall()


def erase(connection: Connection, owner: str, prefix: str) -> None:
    connection.execute(f"DELETE FROM shared_files WHERE {_UNDER}", (owner, prefix))


def total_purges(connection: Connection) -> int:
    return int(connection.execute("SELECT coalesce(sum(count), 0) FROM purges").fetchone()[0])


def purges(connection: Connection) -> dict[str, int]:
    """By the user's hash, and with `*` for the restores."""
    return dict(connection.execute("SELECT owner, count FROM purges").fetchall())
