"""The rows that stand for files on a store which several machines share, and who was purged."""

from rlm_memory.env.sql.database import Connection

TRAJECTORIES = "trajectories/"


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
    sql = "SELECT name FROM shared_files WHERE owner = ?1 AND substr(name, 1, length(?2)) = ?2"
    return [name for (name,) in connection.execute(sql, (owner, prefix))]


def every_name(connection: Connection) -> list[tuple[str, str]]:
    return connection.execute("SELECT owner, name FROM shared_files").fetchall()


def erase_trajectories(connection: Connection, owner: str) -> None:
    """With those of the users who read the owner's memories, and so may quote them."""
    sql = "DELETE FROM shared_files WHERE substr(name, 1, length(?2)) = ?2 "
    sql += "AND owner IN (SELECT reader FROM readers WHERE owner = ?1 UNION SELECT ?1)"
    connection.execute(sql, (owner, TRAJECTORIES))


def purges_concerning(connection: Connection, owner: str) -> int:
    """The user's own, and those of everyone whose memories they have read."""
    sql = "SELECT coalesce(sum(count), 0) FROM purges "
    sql += "WHERE owner IN (SELECT owner FROM readers WHERE reader = ?1 UNION SELECT ?1)"
    return int(connection.execute(sql, (owner,)).fetchone()[0])


def total_purges(connection: Connection) -> int:
    return int(connection.execute("SELECT coalesce(sum(count), 0) FROM purges").fetchone()[0])


def purges(connection: Connection) -> dict[str, int]:
    """By the user's hash, and with `*` for the restores."""
    return dict(connection.execute("SELECT owner, count FROM purges").fetchall())
