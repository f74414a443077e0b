"""Reaches a named REPL, and starts it if need be."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from rlm_memory.errors import InputError, NotFoundError, SandboxError
from rlm_memory.harness_bridges import repl_options
from rlm_memory.harness_bridges.repl_options import ReplOptions
from rlm_memory.repl.named.connection import (
    Content,
    KernelConnection,
    KernelGoneError,
    as_error,
    request,
)
from rlm_memory.repl.named.files import OURS, ConnectionInfo, KernelFiles
from rlm_memory.repl.result import CellResult
from rlm_memory.repl.wire.values import decode
from rlm_memory.settings import Settings

_TRIES = 3
_CONTROL_SECONDS = 2.0


class NamedRepl:
    """A handle on the REPL of that name for the settings' agent and user. It holds nothing open.

    The options take effect when the REPL starts. A live one that was started otherwise refuses the
    cell. `explicit` lists the settings that were given by a flag. For a `guest`, only those must
    match: a person who attaches seldom has the agent's environment. A guest's interrupt also keeps
    the variables, as a notebook's does.
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        *,
        read_only: bool = False,
        context: str | os.PathLike[str] | None = None,
        load: Iterable[str | os.PathLike[str]] = (),
        explicit: Collection[str] = (),
        guest: bool = False,
    ) -> None:
        self.files = KernelFiles.of(settings, name)
        self._settings = settings
        self._explicit = explicit
        self._guest = guest
        self._options = ReplOptions(
            read_only,
            None if context is None else os.path.realpath(context),
            tuple(os.path.realpath(path) for path in load),
        )
        self._sent: dict[str, ConnectionInfo] = {}

    def run(
        self,
        code: str,
        timeout: float | None = None,
        *,
        on_output: Callable[[str], None] | None = None,
        rich: bool = False,
    ) -> CellResult:
        """Run a cell, after any that others have sent. Ctrl-C interrupts it."""
        if not isinstance(code, str):
            raise InputError(f"a cell's code must be text, not {code!r:.80}")
        for _ in range(_TRIES):
            connection, replaced = self._connect()
            changed = self._check_options(connection)
            if timeout is None and repl_options.TIMEOUT in changed:
                timeout = self._settings.repl.timeout
            cell_options = {"timeout": timeout, "rich": rich, "stream": on_output is not None}
            cell_options["keep_variables"] = self._guest
            reply = self._execute(connection, code, cell_options, on_output)
            if reply["status"] == "aborted":
                # The kernel was shutting down and ran nothing, so start a new one.
                continue
            result = result_of(reply)
            note = (
                f"the REPL {self.files.name!r} had exited; this new one has none of its variables"
            )
            return replace(result, notes=(*result.notes, note)) if replaced else result
        raise SandboxError(f"the REPL {self.files.name!r} keeps exiting; see {self.files.log}")

    def interrupt(self) -> None:
        """Stop this handle's own cells, running or waiting. Any thread may call it."""
        for id, connection in list(self._sent.items()):
            self._interrupt(id, connection)

    def undo(self) -> int:
        """Take back the writes of the latest cell that committed any. Returns that change's id."""
        reply = request(self.existing(), "shell", "undo_request", {})
        assert reply
        return int(reply["change_id"])

    def attach(self) -> ConnectionInfo:
        """The connection of the REPL, started if need be, for a client that stays."""
        connection, _ = self._connect()
        self._check_options(connection)
        return connection

    def existing(self) -> ConnectionInfo:
        if connection := self.files.live():
            return connection
        raise NotFoundError(
            f"no REPL named {self.files.name!r} is running. `rlm-memory repls` lists them"
        )

    def _connect(self) -> tuple[ConnectionInfo, bool]:
        """The live REPL or a new one, and whether that replaces one which nobody had stopped."""
        if connection := self.files.live():
            return connection, False
        from rlm_memory.harness_bridges.named.launch import launch

        with self.files.locked():
            if connection := self.files.live():
                return connection, False
            replaced = self.files.log.exists()
            return launch(self.files, self._settings, self._options), replaced

    def _check_options(self, connection: ConnectionInfo) -> list[str]:
        """Raises unless a cell may run there. Returns the settings that differ for one cell."""
        changed = repl_options.changed_settings(connection[OURS], self._settings, self._explicit)
        changed = [key for key in changed if key in self._explicit or not self._guest]
        repl_options.check_options(self.files.name, connection[OURS], self._options, changed)
        return changed

    def _execute(
        self,
        connection: ConnectionInfo,
        code: str,
        cell_options: Content,
        on_output: Callable[[str], None] | None,
    ) -> Content:
        content = {"code": code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        with KernelConnection(connection, "shell") as shell:
            id = shell.send("execute_request", content, {OURS: cell_options})
            self._sent[id] = connection
            try:
                while "printed" in (reply := shell.receive() or {}):
                    if on_output:
                        on_output(reply["printed"])
                return reply
            except KernelGoneError:
                raise SandboxError(
                    f"the REPL {self.files.name!r} exited during the cell, and its variables are "
                    "lost. The next cell starts a new one"
                ) from None
            except BaseException:
                self._interrupt(id, connection)
                raise
            finally:
                del self._sent[id]

    def _interrupt(self, id: str, connection: ConnectionInfo) -> None:
        with suppress(KernelGoneError):
            request(connection, "control", "interrupt_request", {"msg_id": id}, _CONTROL_SECONDS)


def result_of(reply: Content) -> CellResult:
    """The result in an `execute_reply` to a request that had `OURS` in its metadata."""
    if OURS not in reply:
        raise as_error(reply)
    return replace(CellResult.from_dict(reply[OURS]["result"]), value=decode(reply[OURS]["value"]))
