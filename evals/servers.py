"""A throwaway PostgreSQL server on loopback, for tests and benchmarks to use, pool and kill."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil
import psycopg

_ACCOUNT = "nobody" if os.geteuid() == 0 else None  # Neither program runs as root.


class ThrowawayServer:
    """`programs` is the folder of `initdb` and `postgres`."""

    def __init__(self, programs: Path, *options: str) -> None:
        self._programs, self._options = programs, options
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="rlm-postgres-")), _free_port()
        self.password = os.urandom(8).hex()
        self.url = f"postgresql://rlm:{self.password}@127.0.0.1:{self.port}/postgres"

    def __enter__(self) -> Self:
        (self.folder / "password").write_text(self.password)
        if _ACCOUNT:
            shutil.chown(self.folder, _ACCOUNT)
        flags = "-D data -U rlm -A md5 --pwfile=password -E UTF8 --no-locale --no-sync".split()  # noqa: SIM905
        self._spawn(self._programs / "initdb", *flags).wait()
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        flags = ("-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "")
        self._process = self._spawn(self._programs / "postgres", *flags, *self._options)
        self._await(self._process, self.url)

    def kill(self) -> None:
        """Every process at once, with no chance to write anything more."""
        if self._process.poll() is not None:
            return
        main = psutil.Process(self._process.pid)
        main.suspend()
        processes = [*main.children(), main]
        for each in processes:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        self._process.wait()
        while any(map(_is_running, processes)):
            time.sleep(0.01)

    @contextmanager
    def pooled(self, pgbouncer: str, size: int) -> Iterator[str]:
        """The URL of a pooler in transaction mode, with `size` connections to this server."""
        port = _free_port()
        (self.folder / "users").write_text(f'"rlm" "{self.password}"\n')
        (self.folder / "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {size}\nserver_round_robin = 1\n"
        )
        url = self.url.replace(f":{self.port}/", f":{port}/")
        with self._spawn(pgbouncer, "pool.ini") as pooler:
            try:
                self._await(pooler, url)
                yield url
            finally:
                pooler.kill()

    def _spawn(self, *command: str | Path) -> "subprocess.Popen[bytes]":
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(command, cwd=self.folder, user=_ACCOUNT, stdout=log, stderr=log)

    def _await(self, process: "subprocess.Popen[bytes]", url: str) -> None:
        while process.poll() is None:
            with suppress(psycopg.OperationalError), psycopg.connect(url):
                return
            time.sleep(0.05)
        raise RuntimeError(f"{process.args!r} ended: {(self.folder / 'log').read_text()[-2000:]}")


@contextmanager
def scratch_database(server: str) -> Iterator[str]:
    """The URL of a new database on a server, which is dropped afterwards."""
    name = f"rlm_scratch_{os.urandom(4).hex()}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}".encode())
    try:
        yield f"{server}{'&' if '?' in server else '?'}dbname={name}"
    finally:
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)".encode())


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
