"""Links between memories. A removed link keeps its row, so that the removal can be undone."""

from rlm_memory.env.sql.database import Connection
from rlm_memory.memory import Link


def add(connection: Connection, user: str, link: Link, change_id: int) -> None:
    connection.execute(
        "INSERT INTO links VALUES (?, ?, ?, ?, ?, NULL) "
        "ON CONFLICT (user_id, from_id, kind, to_id) DO UPDATE "
        "SET change_id = excluded.change_id, removed_by = NULL WHERE links.removed_by IS NOT NULL",
        (user, link.from_id, link.kind, link.to_id, change_id),
    )


def remove(connection: Connection, user: str, link: Link, change_id: int) -> None:
    connection.execute(
        "UPDATE links SET removed_by = ? "
        "WHERE user_id = ? AND from_id = ? AND kind = ? AND to_id = ? AND removed_by IS NULL",
        (change_id, user, link.from_id, link.kind, link.to_id),
    )


def select(
    connection: Connection,
    user: str,
    *,
    from_id: str | None = None,
    kind: str | None = None,
    to_id: str | None = None,
) -> list[Link]:
    named = {"from_id": from_id, "kind": kind, "to_id": to_id}
    given = {name: value for name, value in named.items() if value is not None}
    index = " INDEXED BY links_by_target" if to_id is not None and from_id is None else ""
    sql = f"SELECT from_id, kind, to_id FROM links{index} WHERE user_id = ? AND removed_by IS NULL"
    sql += "".join(f" AND {name} = ?" for name in given)
    sql += " ORDER BY from_id, kind, to_id"
    return [Link(*row) for row in connection.execute(sql, (user, *given.values()))]


def revert(connection: Connection, user: str, change_id: int, by: int) -> None:
    """Remove the links that a change made, and bring back those that it removed."""
    connection.execute(
        "UPDATE links SET removed_by = CASE WHEN removed_by IS NULL THEN :by END, "
        "change_id = CASE WHEN removed_by IS NULL THEN change_id ELSE :by END "
        "WHERE user_id = :user AND coalesce(removed_by, change_id) = :id "
        "AND (removed_by IS NULL OR change_id != :id)",
        {"user": user, "id": change_id, "by": by},
    )
