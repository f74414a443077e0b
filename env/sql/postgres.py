"""Transactions and locks on a PostgreSQL server, where each agent's store is a schema.

Every setting and lock lasts for one transaction only, so a pooler in transaction mode is safe.
"""

import hashlib
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from rlm_memory.env.sql.database import PATIENCE, BusyError, Database, UnwritableError
from rlm_memory.env.sql.migrate import migrate, pending
from rlm_memory.env.sql.postgres_connection import PostgresConnection
from rlm_memory.errors import ConfigError, InputError, StoreError
from rlm_memory.settings.addresses import passwords_in, without_password

_RECONNECT_SECONDS = 5.0
# It differs after a restart, a crash or a failover, when a transaction's number may be used again.
_SERVER_RUN = "concat(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())"


class PostgresDatabase(Database):
    shared = True

    def __init__(self, url: str, agent: str, connections: int) -> None:
        self._connections, self._passwords = connections, passwords_in(url)
        self.schema = _schema_of(agent)
        self.name = f"{without_password(url)} (schema {self.schema})"
        try:
            self._options = conninfo_to_dict(url)
        except psycopg.Error:  # Its message would quote the URL.
            raise ConfigError(f"database: {without_password(url)} is not a valid URL") from None
        self._reached = False
        super().__init__()

    @contextmanager
    def reading(self) -> Iterator[PostgresConnection]:
        if own := self._own_transaction():
            yield own
            return
        with self._begun("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
            yield connection

    @contextmanager
    def writing(
        self, *, casual: bool = False, user: str | None = None, alone: bool = False
    ) -> Iterator[PostgresConnection]:
        take = "pg_try_advisory_xact_lock" if casual else "pg_advisory_xact_lock"
        whole = f"{take}{'' if alone else '_shared'}({self._key('store')})"
        locks = f"SELECT {whole}, {take}({self._key('write', user)})"
        if own := self._own_transaction():
            with self._translated(), own.raw.transaction():
                self._check_held(own.execute(locks).fetchone())
                yield own
            return
        begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
        begin += "; SET LOCAL synchronous_commit = off" if casual else ""
        with self._begun(
            begin, f"{locks}, pg_current_xact_id()::text, {_SERVER_RUN}"
        ) as connection:
            *held, number, run = connection.first_row
            self._check_held(held)
            self._thread.writing = connection
            try:
                yield connection
            finally:
                self._thread.writing = None
            self._commit(connection, number, run)

    @contextmanager
    def locked(self, name: str, user: str | None = None, *, wait: bool = True) -> Iterator[bool]:
        # Its holder may be waiting for this thread's own write, and the server cannot see that.
        wait = not self._own_transaction() and wait
        lock = f"SELECT pg_{'' if wait else 'try_'}advisory_xact_lock({self._key(name, user)})"
        lasting = "SET LOCAL lock_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0"
        with self._begun("BEGIN ISOLATION LEVEL READ COMMITTED", f"{lasting}; {lock}") as held:
            yield held.first_row[0] is not False

    def size(self) -> int:
        with self.reading() as connection:
            sizes = "SELECT coalesce(sum(pg_total_relation_size(oid)), 0) FROM pg_class "
            sizes += "WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"
            return int(connection.execute(sizes).fetchone()[0])

    def damage(self) -> list[str]:
        """The server checks each page as it reads it, so this asks only about the indexes."""
        with self.reading() as connection:
            sql = "SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid "
            sql += "WHERE NOT indisvalid AND relnamespace = current_schema()::regnamespace"
            return [f"the index {name} is not valid" for (name,) in connection.execute(sql)]

    def rewrite(self) -> None:
        """Left to the server's own vacuum, as writing tables afresh would stop every other user."""

    def empty_log(self, seconds: float) -> None:
        """The log is the server's, and its replicas and backups rest on it."""

    def _reset(self) -> None:
        super()._reset()
        self._slots = threading.BoundedSemaphore(self._connections)

    def _prepare(self) -> None:
        with self.reading() as connection:
            missing = pending(connection, self.name)
        self._reached = True
        if missing:
            with self.writing(alone=True) as connection:
                # The extension belongs to the whole database, and so to other agents' first starts.
                connection.execute("SELECT pg_advisory_xact_lock(hashtext('rlm-memory'))")
                connection.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
                if (
                    connection.execute("SELECT to_regnamespace(?)", [self.schema]).fetchone()[0]
                    is None
                ):
                    connection.execute(f"CREATE SCHEMA {self.schema}")
                migrate(connection, self.name)

    @contextmanager
    def _begun(self, begin: str, then: str = "") -> Iterator[PostgresConnection]:
        """A connection in a new transaction, which ends with the block if it has not yet."""
        if self.closed:
            raise StoreError(f"the store {self.name} is closed")
        script = (
            f"{begin}; SET LOCAL search_path = {self.schema}, public, extensions; "
            f"SET LOCAL jit = off; SET LOCAL lock_timeout = {int(PATIENCE * 1000)}; {then}"
        )
        with self._slot(), self._translated():
            connection = self._take(script)
            try:
                yield connection
            finally:
                self._give_back(connection)

    @contextmanager
    def _slot(self) -> Iterator[None]:
        """Bounds the threads at work. One may nest transactions, and must not wait for itself."""
        thread, slots = self._thread.__dict__, self._slots
        outermost = not thread.get("has_slot")
        if outermost and not slots.acquire(timeout=PATIENCE):
            raise BusyError(f"all {self._connections} connections to {self.name} are in use")
        thread["has_slot"] = True
        try:
            yield
        finally:
            if outermost:
                thread["has_slot"] = False
                slots.release()

    def _take(self, script: str) -> PostgresConnection:
        """Nothing has been done yet, so a connection that turns out to be lost is replaced."""
        deadline = time.monotonic() + _RECONNECT_SECONDS * self._reached
        while True:
            connection = None
            with suppress(IndexError):
                connection = self._pool.pop()
            pooled = connection is not None
            try:
                connection = connection or PostgresConnection(self._options)
                connection.run(script)
            except BaseException as error:
                lost = isinstance(error, psycopg.Error) and not (connection and connection.alive)
                if connection:
                    connection.close()
                if not lost:
                    raise
                if not pooled and time.monotonic() >= deadline:
                    raise StoreError(f"cannot reach {self.name}: {self._said(error)}") from None
                time.sleep(0 if pooled else 0.1)
            else:
                return connection

    def _give_back(self, connection: PostgresConnection) -> None:
        status = connection.raw.info
        with suppress(psycopg.Error):
            if status.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                connection.run("ROLLBACK")
        idle = status.transaction_status == TransactionStatus.IDLE
        if idle and not self.closed and len(self._pool) <= self._connections:
            self._pool.append(connection)
        else:
            connection.close()

    def _commit(self, connection: PostgresConnection, number: str, run: str) -> None:
        """A write is never sent again. If the answer is lost, the server is asked how it ended."""
        if connection.raw.info.transaction_status != TransactionStatus.INTRANS:
            # COMMIT would roll back, and report no error.
            raise StoreError(f"{self.name}: a step of this write failed, so none of it was kept")
        try:
            connection.run("COMMIT")
        except psycopg.Error as error:
            if connection.alive:
                raise
            outcome = self._outcome(number, run)
            if outcome == "aborted":
                raise
            if outcome != "committed":
                raise StoreError(
                    f"the connection to {self.name} was lost while committing "
                    f"({self._said(error)}), so the write may or may not be stored; look before "
                    "repeating it"
                ) from None

    def _outcome(self, number: str, run: str) -> str | None:
        sql = f"SELECT pg_xact_status(CAST(? AS xid8)) WHERE {_SERVER_RUN} = ?"
        deadline = time.monotonic() + _RECONNECT_SECONDS
        with suppress(StoreError):
            while time.monotonic() < deadline:
                with self.reading() as connection:
                    row = connection.execute(sql, (number, run)).fetchone()
                if row != ("in progress",):
                    return str(row[0]) if row else None
                time.sleep(0.05)
        return None

    def _check_held(self, answers: Iterable[object]) -> None:
        if any(answer is False for answer in answers):
            raise BusyError(f"another process is writing to {self.name}")

    def _key(self, name: str, user: str | None = None) -> int:
        digest = hashlib.blake2b(ascii((self.schema, name, user)).encode(), digest_size=8).digest()
        return int.from_bytes(digest) >> 1

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """Turns the driver's errors into ours. They are not chained, as some quote the URL."""
        try:
            yield
        except psycopg.Error as error:
            said, state = f"{self.name}: {self._said(error)}", error.sqlstate or ""
            if isinstance(error, errors.DiskFull | errors.ReadOnlySqlTransaction):
                raise UnwritableError(f"cannot write to {said}") from None
            if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected):
                raise BusyError(f"{said}; another process is holding it") from None
            if isinstance(error, errors.ProgramLimitExceeded):
                limit = "a key, id, path or name may take about 2,000 bytes on PostgreSQL"
                raise InputError(f"{said}; {limit}") from None
            if isinstance(error, psycopg.OperationalError) and state[:3] in (
                "",
                "080",
                "08P",
                "57P",
            ):
                said = f"lost the connection to {said}. Nothing was written, so try again"
            raise StoreError(said) from None

    def _said(self, error: BaseException) -> str:
        primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
        text = primary or str(error).partition("\n")[0]
        for password in self._passwords:
            text = text.replace(password, "***")
        if '"vector"' in text:
            text += "; install pgvector, and have an administrator run CREATE EXTENSION vector"
        return text


def _schema_of(agent: str) -> str:
    """A name that needs no quotes. An agent's own may be too long, or differ only in case."""
    if re.fullmatch("[a-z0-9]{1,50}", agent):
        return f"rlm_memory_{agent}"
    plain = re.sub("[^a-z0-9]", "_", agent.lower())[:36]
    return f"rlm_memory_{plain}_{hashlib.sha256(agent.encode()).hexdigest()[:12]}"
