"""Reads the tables of a SQLite file that is no store of ours, and leaves the file as it was."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

Table = tuple[str, list[str], Iterator[tuple[Any, ...]]]
"""Its name, its columns and its rows."""


@contextmanager
def read_only_tables(path: Path) -> Iterator[tuple[Iterator[Table], list[str]]]:
    """The tables as of one moment, and a list that gains what is left out as they are read."""
    # Even a reader would leave -wal and -shm files beside a database that nobody has open.
    in_use = any(Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
    address = f"{path.resolve().as_uri()}?{'mode=ro' if in_use else 'immutable=1'}"
    skipped: list[str] = []
    with closing(sqlite3.connect(address, uri=True, isolation_level=None)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("BEGIN")
        yield _tables(connection, skipped), skipped


def _tables(connection: sqlite3.Connection, skipped: list[str]) -> Iterator[Table]:
    listed = connection.execute("SELECT name, type FROM pragma_table_list ORDER BY name").fetchall()
    for name, kind in listed:
        if kind == "view":
            skipped.append(f"view {name!r}: views are not run, since one may never end")
        elif kind != "shadow" and not name.startswith("sqlite_"):
            quoted = name.replace('"', '""')
            try:
                rows = connection.execute(f'SELECT * FROM "{quoted}"')
            except sqlite3.OperationalError as error:  # It needs an extension.
                skipped.append(f"table {name!r}: {error}")
            else:
                yield name, [column[0] for column in rows.description], rows
