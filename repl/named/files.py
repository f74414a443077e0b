"""A named REPL's files. They are in the user's folder, so a purge ends the REPL too."""

import json
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rlm_memory import home
from rlm_memory.errors import InputError
from rlm_memory.files import locked
from rlm_memory.settings import Settings

ConnectionInfo = dict[str, Any]
"""A Jupyter connection file's content, with what the REPL was started with under `OURS`."""

OURS = "rlm_memory"
PORTS = {"shell_port": 1, "iopub_port": 2, "stdin_port": 3, "control_port": 4, "hb_port": 5}
SPARE_PREFIX = "rlm-memory-repl-"

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@:-]{0,99}")


def folder_of(settings: Settings) -> Path:
    return home.user_path(settings) / "repls"


@dataclass(frozen=True)
class KernelFiles:
    folder: Path
    name: str

    @classmethod
    def of(cls, settings: Settings, name: str) -> Self:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InputError(
                "a REPL's name is 1 to 100 ASCII letters, digits and _ . @ : -, beginning with a "
                f"letter or digit, not {name!r:.120}"
            )
        return cls(folder_of(settings), name)

    @property
    def connection_file(self) -> Path:
        return self.folder / f"{self.name}.json"

    @property
    def log(self) -> Path:
        """The kernel's standard error. It outlasts a REPL that ended without being stopped."""
        return self.folder / f"{self.name}.log"

    def read(self) -> ConnectionInfo | None:
        try:
            connection: ConnectionInfo = json.loads(self.connection_file.read_bytes())
            whole = {"ip", "key", OURS, *PORTS} <= connection.keys()
        except (FileNotFoundError, NotADirectoryError, ValueError, AttributeError):
            return None
        return connection if whole else None

    def live(self) -> ConnectionInfo | None:
        """The connection, if a kernel is listening on it. A stored pid may have been reused."""
        connection = self.read()
        return connection if connection and listening(connection) else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held while a kernel starts, so that two commands at once end up sharing one."""
        home.make_private(self.folder)
        lock = self.folder / f"{self.name}.lock"
        with locked(lock):
            lock.touch()  # Its age tells a later start whether this REPL's files are stale.
            yield

    def clear(self) -> None:
        """Remove what a dead kernel left. The caller holds the lock."""
        if connection := self.read():
            remove_sockets(connection)
        self.connection_file.unlink(missing_ok=True)


def socket_path(connection: ConnectionInfo, channel: str) -> str:
    return f"{connection['ip']}-{connection[f'{channel}_port']}"


def listening(connection: ConnectionInfo) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(socket_path(connection, "shell"))
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True


def remove_sockets(connection: ConnectionInfo) -> None:
    for port in PORTS.values():
        Path(f"{connection['ip']}-{port}").unlink(missing_ok=True)
    folder = Path(connection["ip"]).parent
    if folder.name.startswith(SPARE_PREFIX):
        with suppress(OSError):
            folder.rmdir()
