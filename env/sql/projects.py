"""Which values of the `project` field name the same project."""

from collections.abc import Iterable
from typing import NamedTuple

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import to_json


class ProjectName(NamedTuple):
    name: str
    project: str
    """Equal for all the names of one project."""
    remote: str | None = None
    early_commit: str | None = None
    inode: str | None = None


def select(connection: Connection, user: str) -> list[ProjectName]:
    sql = f"SELECT {', '.join(ProjectName._fields)} FROM projects WHERE user_id = ? ORDER BY name"
    return [ProjectName(*row) for row in connection.execute(sql, (user,))]


def save(connection: Connection, user: str, rows: Iterable[ProjectName]) -> None:
    changes = ", ".join(f"{field} = excluded.{field}" for field in ProjectName._fields[1:])
    connection.executemany(
        f"INSERT INTO projects (user_id, {', '.join(ProjectName._fields)}) "
        f"VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (user_id, name) DO UPDATE SET {changes}",
        [(user, *row) for row in rows],
    )


def names(connection: Connection, user: str, name: str) -> list[str]:
    """`name`, and the other names of its project."""
    rows = connection.execute(
        "SELECT other.name FROM projects own JOIN projects other USING (user_id, project) "
        "WHERE user_id = ? AND own.name = ? AND other.name != own.name",
        (user, name),
    )
    return [name, *(other for (other,) in rows)]


def names_as_list(connection: Connection, user: str, name: str | None) -> str | None:
    """The same as the parameter of an `IN_LIST`. None stays None, which stands for any project."""
    return None if name is None else to_json(names(connection, user, name))


def in_use(connection: Connection, user: str) -> dict[str, int]:
    """How many current memories bear each name."""
    sql = (
        "SELECT project, count(*) FROM memories WHERE user_id = ? AND status = 'current' "
        "AND project IS NOT NULL GROUP BY project"
    )
    return dict(connection.execute(sql, (user,)).fetchall())


def with_trusted(connection: Connection, user: str) -> list[str]:
    """The names that trusted memories bear. An index holds them, so a hook can afford it."""
    sql = (
        "SELECT DISTINCT project FROM memories WHERE user_id = ? AND status = 'current' "
        "AND trusted = 1 AND project IS NOT NULL"
    )
    return [name for (name,) in connection.execute(sql, (user,))]
