"""Before any code runs, a worker tries to get out of its jail, against canaries made for it."""

import errno
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypedDict


class Canaries(TypedDict):
    file: str
    port: int | None


@contextmanager
def canaries() -> Iterator[Canaries]:
    """A file and a loopback listener, made by the host for one start."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rlm-memory-probe-"))
        file = Path(folder, "canary")
        # macOS turns an empty file down before it asks the jail whether the file may be run.
        file.write_text("not a program\n")
        file.chmod(0o700)
        port = None
        with suppress(OSError):  # With no loopback, making a socket is itself the probe.
            port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        yield {"file": str(file), "port": port}


def breaches(targets: Canaries) -> list[str]:
    """What this process could do and should not."""
    file = targets["file"]
    attempts: dict[str, Callable[[], object]] = {
        "read a file": lambda: os.close(os.open(file, os.O_RDONLY)),
        "write a file": lambda: os.close(os.open(file, os.O_WRONLY)),
        "make a file": lambda: os.close(os.open(f"{file}.new", os.O_CREAT | os.O_WRONLY)),
        "list a folder": lambda: os.listdir(os.path.dirname(file)),
        "change a file's mode": lambda: os.chmod(file, 0o700),
        "change a file's times": lambda: os.utime(file),
        "open a socket": lambda: _connect(targets["port"]),
        # The file is no program, so an unjailed worker gets ENOEXEC and lives to report it.
        "run a program": lambda: os.execv(file, [file]),
        "signal its supervisor": lambda: os.kill(os.getppid(), 0),
    }
    found = [name for name, attempt in attempts.items() if not _denied(attempt)]
    return [*found, "see environment variables"] if os.environ else found


def _connect(port: int | None) -> None:
    with socket.socket() as client:
        if port is not None:
            client.connect(("127.0.0.1", port))


def _denied(attempt: Callable[[], object]) -> bool:
    """Only a refusal counts: a failure of any other kind proves nothing."""
    try:
        attempt()
    except OSError as error:
        return error.errno in (errno.EPERM, errno.EACCES)
    return False
