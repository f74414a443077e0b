"""Chooses the engine. Only a store on PostgreSQL imports its driver."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from weakref import WeakSet

from rlm_memory.env.sql.database import Database
from rlm_memory.env.sql.sqlite import SqliteDatabase
from rlm_memory.errors import ConfigError
from rlm_memory.home import database_path, make_private
from rlm_memory.settings import Settings

_OPEN: dict[tuple[str | None, str], WeakSet[Database]] = {}


def open_database(settings: Settings) -> Database:
    if settings.database is None:
        return SqliteDatabase(database_path(settings))
    try:
        from rlm_memory.env.sql.postgres import PostgresDatabase
    except ImportError as error:
        install = "pip install 'rlm-memory[postgres]'"
        raise ConfigError(f"PostgreSQL needs its driver ({error}): {install}") from None
    make_private(settings.home)
    db = PostgresDatabase(settings.database, settings.agent, settings.database_connections)
    _OPEN.setdefault((settings.database, settings.agent), WeakSet()).add(db)
    return db


@contextmanager
def borrowed(settings: Settings) -> Iterator[Database]:
    """For code that has only settings: a database that this process has open, or else a new one."""
    known = list(_OPEN.get((settings.database, settings.agent), ()))
    if db := next((each for each in known if not each.closed), None):
        yield db
    else:
        with closing(open_database(settings)) as db:
            yield db
