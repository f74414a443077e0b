"""Lists and stops one user's named REPLs."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass

from rlm_memory.repl.named.connection import KernelConnection, KernelGoneError, request
from rlm_memory.repl.named.files import OURS, ConnectionInfo, KernelFiles, folder_of
from rlm_memory.settings import Settings

_STATUS_SECONDS = 3.0
_EXIT_SECONDS = 10.0


@dataclass(frozen=True)
class RunningRepl:
    name: str
    pid: int
    state: str
    """`idle`, `busy` or `unresponsive`."""
    cells: int | None
    idle_seconds: float | None
    started_at: str
    read_only: bool
    model: str | None
    context: str | None
    load: list[str]
    connection_file: str


def list_repls(settings: Settings) -> list[RunningRepl]:
    found = []
    for files in _all_files(settings):
        with suppress(KernelGoneError):
            if connection := files.live():
                found.append(_describe(files, connection))
    return found


def stop(settings: Settings, name: str) -> bool:
    """Returns once the REPL has closed its store; False if it was not running."""
    files = KernelFiles.of(settings, name)
    if not (files.connection_file.exists() or files.log.exists()):
        return False
    with files.locked():
        if connection := files.live():
            _shut_down(connection)
        files.clear()
        files.log.unlink(missing_ok=True)
    return connection is not None


def stop_all(settings: Settings) -> list[str]:
    """Stop every REPL of the settings' agent and user. Returns their names."""
    return [files.name for files in _all_files(settings) if stop(settings, files.name)]


def _all_files(settings: Settings) -> list[KernelFiles]:
    folder = folder_of(settings)
    return [KernelFiles(folder, file.stem) for file in sorted(folder.glob("*.json"))]


def _describe(files: KernelFiles, connection: ConnectionInfo) -> RunningRepl:
    status = request(connection, "control", "status_request", {}, _STATUS_SECONDS) or {}
    kept = ("pid", "started_at", "read_only", "model", "context", "load")
    return RunningRepl(
        name=files.name,
        state=("busy" if status["busy"] else "idle") if status else "unresponsive",
        cells=status.get("cells"),
        idle_seconds=status.get("idle_seconds"),
        connection_file=str(files.connection_file),
        **{name: connection[OURS][name] for name in kept},
    )


def _shut_down(connection: ConnectionInfo) -> None:
    with KernelConnection(connection, "control") as control:
        control.send("shutdown_request", {"restart": False})
        if not control.hung_up(_EXIT_SECONDS):
            # Its socket is still open, so the pid is still its own.
            with suppress(ProcessLookupError):
                os.kill(connection[OURS]["pid"], signal.SIGKILL)
            control.hung_up(_EXIT_SECONDS)
