"""The process behind a named REPL. `launch` starts it, and briefs it on standard input."""

import json
import logging
import math
import os
import sys
import threading
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from rlm_memory.errors import RLMMemoryError
from rlm_memory.harness_bridges.assembly.kernel import serve
from rlm_memory.harness_bridges.assembly.recipe import Recipe, opened
from rlm_memory.repl.named.files import ConnectionInfo, KernelFiles, remove_sockets, socket_path
from rlm_memory.settings import load_settings

if TYPE_CHECKING:
    from rlm_memory.memory_store import MemoryStore

_log = logging.getLogger(__name__)
_QUIET_SECONDS = 60.0
_WINDING_UP_SECONDS = 5.0


class Tenancy:
    """Decides how long the kernel stays, and puts its quiet spells to use."""

    def __init__(
        self, place: KernelFiles, connection: ConnectionInfo, store: "MemoryStore", *, upkeep: bool
    ) -> None:
        self._place = place
        self._connection = connection
        self._store = store
        self._idle_timeout = store.settings.repl.idle_timeout
        self._may_maintain = upkeep
        self._upkeep: threading.Thread | None = None
        self._last_upkeep = -math.inf
        self._leaving = threading.Event()

    def carry_on(self, idle: float) -> bool:
        if not self._held():
            return False
        if self._upkeep and self._upkeep.is_alive():
            return True
        if idle >= self._idle_timeout:
            return False
        if self._may_maintain and min(idle, time.monotonic() - self._last_upkeep) >= _QUIET_SECONDS:
            self._last_upkeep = time.monotonic()
            self._upkeep = threading.Thread(target=self._maintain, name="upkeep", daemon=True)
            self._upkeep.start()
        return True

    def leave(self) -> None:
        """From here on, commands start a new kernel."""
        if self._held():
            self._place.connection_file.unlink(missing_ok=True)
        remove_sockets(self._connection)
        self._leaving.set()
        if self._upkeep:
            self._upkeep.join(_WINDING_UP_SECONDS)

    def _held(self) -> bool:
        """False after a purge, or once nobody could reach this kernel again."""
        reachable = os.path.exists(socket_path(self._connection, "shell"))
        return reachable and self._place.read() == self._connection

    def _maintain(self) -> None:
        try:
            self._store.maintain_if_due(self._leaving)
        except RLMMemoryError as error:
            _log.warning("maintenance failed: %s", error)


def main() -> None:
    order = json.load(sys.stdin)
    # Whatever a library prints from here on must not pass for the report.
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def tell(failure: dict[str, str]) -> None:
        with report:
            print(json.dumps(failure), file=report)

    with ExitStack() as stack:
        try:
            settings = load_settings(order["home"], order["settings"])
            place = KernelFiles.of(settings, order["name"])
            if (connection := place.read()) is None:
                return
            recipe = Recipe(**order["recipe"])
            store, repl = stack.enter_context(opened(settings, recipe))
        except RLMMemoryError as error:
            tell({"ename": type(error).__name__, "evalue": str(error)})
            return
        except OSError as error:
            tell({"ename": "InputError", "evalue": f"{error.filename}: {error.strerror}"})
            return
        tenancy = Tenancy(place, connection, store, upkeep=not (recipe.read_only or recipe.load))
        serve(
            connection,
            lambda: repl,
            carry_on=tenancy.carry_on,
            ready=lambda: tell({}),
            leave=tenancy.leave,
            close=stack.close,
        )


if __name__ == "__main__":
    main()
