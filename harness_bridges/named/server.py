"""Serves a Jupyter kernel. Run as a module, it is the process behind a named REPL.

`launch` starts that process, sends its options on standard input, and reads one line back.
"""

import json
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from rlm_memory import __version__
from rlm_memory.errors import RLMMemoryError
from rlm_memory.harness_bridges.repl_options import ReplOptions, open_repl
from rlm_memory.repl.named.files import ConnectionInfo, KernelFiles, remove_sockets, socket_path
from rlm_memory.settings import load_settings

if TYPE_CHECKING:
    from rlm_memory import MemoryStore
    from rlm_memory.harness_bridges.background import BackgroundService
    from rlm_memory.repl.kernel.editing import UndoableRepl

_CLOSE_SECONDS = 5.0
BANNER = f"rlm-memory {__version__}: sandboxed Python over `memories`. help() lists the names.\n"


def serve(
    connection: Mapping[str, Any],
    repl: Callable[[], "UndoableRepl"],
    *,
    keep_running: Callable[[float], bool],
    close: Callable[[], None],
    ready: Callable[[], None] = lambda: None,
    unregister: Callable[[], None] = lambda: None,
) -> None:
    """Run a kernel until it stops. The sockets close last, so a client can wait on them."""
    from rlm_memory.display.cell import value_html
    from rlm_memory.repl.kernel.cells import Cells
    from rlm_memory.repl.kernel.channels import Channels
    from rlm_memory.repl.kernel.server import Kernel

    channels = Channels(connection)
    cells = Cells(channels, repl, BANNER, value_html)
    kernel = Kernel(channels, cells, keep_running)
    signal.signal(signal.SIGINT, lambda *_: cells.cancel())
    signal.signal(signal.SIGTERM, lambda *_: kernel.stop())
    with ExitStack() as stack:
        for step in (channels.close, close, kernel.turn_away, unregister):
            stack.callback(step)
        ready()
        kernel.serve()


class KernelLifetime:
    """Decides when a named REPL's kernel exits, and runs its background service until then."""

    def __init__(
        self,
        files: KernelFiles,
        connection: ConnectionInfo,
        store: "MemoryStore",
        *,
        maintain: bool,
    ) -> None:
        from rlm_memory.harness_bridges import background

        self._files, self._connection = files, connection
        self._idle, self._idle_timeout = 0.0, store.settings.repl.idle_timeout
        self._service: BackgroundService | None = None
        if maintain:
            self._service = background.BackgroundService(
                store, lambda: self._idle, maintain=True, preload=False
            )

    def keep_running(self, idle: float) -> bool:
        self._idle = idle
        maintaining = self._service is not None and self._service.maintaining
        return self._is_registered() and (maintaining or idle < self._idle_timeout)

    def unregister(self) -> None:
        """From here on, commands start a new kernel."""
        if self._is_registered():
            self._files.connection_file.unlink(missing_ok=True)
        remove_sockets(self._connection)
        if self._service:
            self._service.close(_CLOSE_SECONDS)

    def _is_registered(self) -> bool:
        """False once the kernel's socket or connection file is gone, as after a purge."""
        reachable = os.path.exists(socket_path(self._connection, "shell"))
        return reachable and self._files.read() == self._connection


def main() -> None:
    startup = json.load(sys.stdin)
    # Whatever a library prints from here on must not be mistaken for that line of ours.
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def report_start(failure: dict[str, str]) -> None:
        with report:
            print(json.dumps(failure), file=report)

    with ExitStack() as stack:
        try:
            settings = load_settings(startup["home"], startup["settings"])
            files = KernelFiles.of(settings, startup["name"])
            if (connection := files.read()) is None:
                return
            options = ReplOptions(**startup["options"])
            store, repl = stack.enter_context(open_repl(settings, options))
        except RLMMemoryError as error:
            report_start({"ename": type(error).__name__, "evalue": str(error)})
            return
        except OSError as error:
            report_start({"ename": "InputError", "evalue": f"{error.filename}: {error.strerror}"})
            return
        maintain = not (options.read_only or options.load)
        lifetime = KernelLifetime(files, connection, store, maintain=maintain)
        serve(
            connection,
            lambda: repl,
            keep_running=lifetime.keep_running,
            ready=lambda: report_start({}),
            unregister=lifetime.unregister,
            close=stack.close,
        )


if __name__ == "__main__":
    main()
