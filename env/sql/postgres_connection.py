"""A connection to PostgreSQL that takes SQLite's statements, and gives the values that it would."""

import json
import re
from collections.abc import Iterable
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Dumper, Loader

from rlm_memory.env.sql.database import Cursor, Parameters
from rlm_memory.env.sql.dialect import Translated, translate
from rlm_memory.env.sql.vectors import HalfVector

_ESCAPED = re.compile("\x01([\x01\x02])")
_DEFAULTS = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 30}


class _TextDumper(Dumper):
    """PostgreSQL's text cannot hold NUL, so it and U+0001 become pairs that sort as they do."""

    def dump(self, obj: str) -> bytes:
        return obj.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        if "\1" in text:
            return _ESCAPED.sub(lambda pair: chr(ord(pair[1]) - 1), text)
        return text


class _VectorDumper(Dumper):
    """It names no type, so the server takes the one that the statement calls for."""

    format = psycopg.pq.Format.BINARY

    def dump(self, obj: HalfVector) -> bytes:
        return bytes(obj)


class _NumberLoader(Loader):
    """Sums and quotients, which would otherwise come as decimals."""

    def load(self, data: Buffer) -> float:
        digits = bytes(data)
        return float(digits) if b"." in digits else int(digits)


_ADAPTERS = AdaptersMap(psycopg.adapters)
_ADAPTERS.register_dumper(str, _TextDumper)
_ADAPTERS.register_dumper(HalfVector, _VectorDumper)
_ADAPTERS.register_loader("text", _TextLoader)
_ADAPTERS.register_loader("numeric", _NumberLoader)


class PostgresConnection:
    """It keeps nothing in the server's session, since a pooler may lend that to another client."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.raw = psycopg.connect(
            **{"application_name": "rlm-memory", **_DEFAULTS, **options, "client_encoding": "utf8"},
            autocommit=True,
            prepare_threshold=None,
            context=_ADAPTERS,
            cursor_factory=psycopg.RawCursor,
        )
        self.first_row: Any = None
        """What the last statement of the last `run` gave."""

    @property
    def alive(self) -> bool:
        return not self.raw.closed

    def run(self, script: str) -> None:
        """Several statements in PostgreSQL's own words, in one round trip."""
        cursor = self.raw.execute(script.encode())
        while cursor.nextset():
            pass
        self.first_row = cursor.fetchone() if cursor.rownumber is not None else None

    def execute(self, sql: str, parameters: Parameters = (), /) -> Cursor:
        statement = translate(sql)
        return self.raw.execute(statement.sql.encode(), _values(statement, parameters))

    def executemany(self, sql: str, rows: Iterable[Parameters], /) -> None:
        statement = translate(sql)
        values = [_values(statement, row) for row in rows]
        if len(values) == 1:
            self.raw.execute(statement.sql.encode(), values[0])
        elif values:
            self.raw.cursor().executemany(statement.sql.encode(), values)

    def close(self) -> None:
        self.raw.close()


def _values(statement: Translated, given: Any) -> list[Any]:
    values = [given[source] for source in statement.sources]
    for place in statement.lists:
        if values[place] is not None:
            values[place] = _array(values[place])
    return [int(value) if type(value) is bool else value for value in values]


def _array(listed: str) -> object:
    # Numbers need only other brackets, and a search passes thousands of them.
    return json.loads(listed) if '"' in listed else f"{{{listed[1:-1]}}}"
