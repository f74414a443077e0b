"""Reads, writes and compares whole tables, from a store on either engine to one on either."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple

from rlm_memory.env.sql import keywords, outbox
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import either, on_sqlite
from rlm_memory.env.sql.migrate import migrate, tables

Rows = list[tuple[Any, ...]]

_BATCH = 1000
# The indexes are made afresh, and the rest describes one database and not what it holds.
_LEFT_OUT = ("keyword", "speakers", "vector_", "sqlite_", "migrations", "unfinished_copy")


class CopiedTable(NamedTuple):
    name: str
    columns: tuple[str, ...]
    order: tuple[str, ...]
    """Columns that tell its rows apart, and sort alike on both engines."""
    counter: str | None
    """The column that the database numbers."""


@cache
def copied_tables() -> list[CopiedTable]:
    """Read off an empty store, so that a new table cannot be left out."""
    found = []
    with closing(sqlite3.connect(":memory:")) as empty:
        migrate(empty, "an empty store")
        sql = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        numbered = "SELECT 1 FROM sqlite_master WHERE name = ? AND instr(sql, 'AUTOINCREMENT')"
        for name, columns in tables(empty).items():
            key = [column for (column,) in empty.execute(sql, (name,))]
            counter = key[0] if empty.execute(numbered, (name,)).fetchone() else None
            if name == "sessions":
                columns, key, counter = [*columns, "rowid"], ["rowid"], "rowid"
            if not name.startswith(_LEFT_OUT):
                order = tuple(key) or ("user_id", "id", "version")  # `versions` has no primary key.
                found.append(CopiedTable(name, tuple(columns), order, counter))
    return found


def count(connection: Connection, table: CopiedTable) -> int:
    return int(connection.execute(f"SELECT count(*) FROM {table.name}").fetchone()[0])


def batches(connection: Connection, table: CopiedTable) -> Iterator[Rows]:
    """Each batch is a query of its own, since PostgreSQL sends a whole answer at once."""
    order = ", ".join(table.order)
    sql = f"SELECT {', '.join(table.columns)} FROM {table.name} "
    sql += f"{{}} ORDER BY {order} LIMIT {_BATCH}"
    later = sql.format(f"WHERE ({order}) > ({', '.join('?' * len(table.order))})")
    rows = connection.execute(sql.format("")).fetchall()
    while rows:
        yield rows
        last = [rows[-1][table.columns.index(column)] for column in table.order]
        rows = connection.execute(later, last).fetchall()


def append(connection: Connection, table: CopiedTable, rows: Rows) -> None:
    marks = ", ".join("?" * len(table.columns))
    sql = f"INSERT INTO {table.name} ({', '.join(table.columns)}) VALUES ({marks})"
    connection.executemany(sql, rows)


def clear(connection: Connection, table: CopiedTable) -> None:
    connection.execute(f"DELETE FROM {table.name}")


def replace_all(source: Connection, target: Connection) -> None:
    """Make `target` hold what `source` does, in the transaction that it is in."""
    for table in copied_tables():
        clear(target, table)
        for rows in batches(source, table):
            append(target, table, rows)
    complete(source, target)


def complete(source: Connection, target: Connection) -> None:
    """Once the tables are copied: the counters, the keyword index, and the queue to embed."""
    raise_counters(target, counters(source))
    if not on_sqlite(target):
        target.execute(f"ANALYZE {', '.join(table.name for table in copied_tables())}")
    keywords.rebuild(target)
    outbox.start_over(target)


def counters(connection: Connection) -> dict[str, int]:
    """For each numbered table, the highest number that was ever given."""
    given = either(
        "(SELECT seq FROM sqlite_sequence WHERE name = '{0}')",
        "pg_sequence_last_value(pg_get_serial_sequence('{0}', '{1}'))",
    )
    sql = f"SELECT coalesce({given}, max({{1}}), 0) FROM {{0}}"
    return {
        table.name: connection.execute(sql.format(table.name, table.counter)).fetchone()[0]
        for table in copied_tables()
        if table.counter
    }


def raise_counters(connection: Connection, least: Mapping[str, int]) -> None:
    own = counters(connection)
    for table in copied_tables():
        if not (table.counter and (value := max(own[table.name], least[table.name]))):
            continue
        if not on_sqlite(connection):
            sql = "SELECT setval(pg_get_serial_sequence(?, ?), ?)"
            connection.execute(sql, (table.name, table.counter, value))
        elif table.counter != "rowid":
            connection.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
            connection.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, value))


def unfinished_source(connection: Connection) -> str | None:
    row = connection.execute("SELECT source FROM unfinished_copy").fetchone()
    return str(row[0]) if row else None


def mark_unfinished(connection: Connection, source: str | None) -> None:
    connection.execute("DELETE FROM unfinished_copy")
    if source is not None:
        connection.execute("INSERT INTO unfinished_copy VALUES (?)", (source,))


def users(connection: Connection) -> list[str]:
    """Those who have a current memory."""
    return [user for (user,) in connection.execute("SELECT user_id FROM keyword_totals")]
