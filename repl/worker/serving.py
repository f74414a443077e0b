"""A worker's life: enter the jail, probe it, then answer the host's requests one by one."""

import ctypes
import errno
import gc
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from rlm_memory.errors import SandboxError
from rlm_memory.repl.jail import layers, probe
from rlm_memory.repl.wire import bulk
from rlm_memory.repl.wire.messages import Message
from rlm_memory.repl.wire.values import decode
from rlm_memory.repl.worker import interrupts
from rlm_memory.repl.worker.connection import HostConnection
from rlm_memory.repl.worker.interpreter import Interpreter

_IDLE_MS = 2_000
_FORK_TRIES, _FORK_PAUSE = 2_000, 0.002
# A standby must be an exact copy, but `os.fork` runs hooks, one of which reseeds `random`. Skipping
# them is safe, since the others only repair what threads leave behind, and a worker has none.
_libc_fork = ctypes.PyDLL(None, use_errno=True).fork
_DONE_DEFAULTS: dict[str, Any] = {
    "status": "ok",
    "error": "",
    "echo": "",
    "notes": [],
    "images": [],
    "finished": False,
    "ids": [],
    "final": None,
    "value": None,
}


def work(mode: layers.Mode, supervisor: socket.socket) -> NoReturn:
    # Or every worker would draw the template's numbers. NumPy's own entropy takes longer.
    np.random.seed(np.frombuffer(os.urandom(32), np.uint32))
    if not (descriptors := socket.recv_fds(supervisor, 1, 3)[1]):
        os._exit(0)  # It was a spare, and the template has ended.
    supervisor.sendall(b"k")
    main, wake, output = descriptors
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    host = HostConnection(main)
    _enter_jail(mode, host, supervisor)
    interrupts.install()
    setup = host.receive()
    interpreter = Interpreter(host, setup)
    if setup["descriptor"] is not None:
        host.send("ready", standby=0)  # The host may now close its copy of that socket.
        interpreter.give_context(decode(bulk.receive(setup["descriptor"])), **setup["context"])
    standby = _Standby(host, wake, interpreter.rest)
    # The first request needs no standby: there are no variables yet, so a new worker will do.
    host.send("ready", standby=0)
    while True:
        _wait([host.socket.fileno()], interpreter.rest)
        _reply(host, interpreter.handle(host.receive()))
        pid = standby.renew()
        interrupts.reset()
        host.send("ready", standby=pid)


def _enter_jail(mode: layers.Mode, host: HostConnection, supervisor: socket.socket) -> None:
    request = host.receive()
    failure, breaches, ungated = "", [], None
    try:
        ungated = layers.confine(mode, request["memory"], supervisor)
        if mode != "off":
            breaches = probe.breaches(request["canaries"])
    except (OSError, SandboxError) as error:
        failure = str(error)
    readable = layers.readable() if mode in ("landlock", "seatbelt") else ()
    host.send("started", failure=failure, breaches=breaches, ungated=ungated, readable=readable)
    if failure or breaches:
        os._exit(1)


def _wait(descriptors: list[int], rest: Callable[[], None]) -> set[int]:
    """Those that can be read, once any can. If that takes a while, `rest` is called first."""
    waiting = select.poll()
    for descriptor in descriptors:
        waiting.register(descriptor, select.POLLIN)
    if not waiting.poll(_IDLE_MS):
        rest()
    return {descriptor for descriptor, _ in waiting.poll()}


def _reply(host: HostConnection, outcome: Message) -> None:
    try:
        host.send("done", **_DONE_DEFAULTS | outcome)
    except (ValueError, RecursionError, MemoryError) as error:
        gc.collect()
        reason = f"{type(error).__name__}: the cell's value cannot leave the sandbox: {error}"
        host.send("done", **_DONE_DEFAULTS | {"status": "error", "error": reason})


class _Standby:
    """A sleeping fork of the worker, which holds the variables as they were before the cell."""

    def __init__(self, host: HostConnection, wake: int, rest: Callable[[], None]) -> None:
        self._host, self._wake, self._rest = host, socket.socket(fileno=wake), rest
        self._dismiss: int | None = None
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    def renew(self) -> int:
        """Replace the standby, and return its id, or 0 if the machine will not fork.

        This returns in the standby too, if it is ever woken: it is then the worker.
        """
        woken = False
        while True:
            dismissed, dismiss = os.pipe()
            pid = _fork()
            if pid != 0:
                os.close(dismissed)
                if not woken:
                    # Until the host accepts the cell, it may still roll back to the old standby.
                    self._host.receive()
                self._replace(dismiss)
                return pid or 0
            os.close(dismiss)
            self._sleep(dismissed)
            woken = True

    def _replace(self, dismiss: int) -> None:
        if self._dismiss is not None:
            with suppress(OSError):
                os.write(self._dismiss, b"x")
            os.close(self._dismiss)
        self._dismiss = dismiss

    def _sleep(self, dismissed: int) -> None:
        self._host.socket.close()  # So that the host sees the socket close if the worker dies.
        if self._dismiss is not None:
            os.close(self._dismiss)
            self._dismiss = None
        readable = _wait([dismissed, self._wake.fileno()], self._rest)
        if dismissed in readable and os.read(dismissed, 1):
            os._exit(0)
        os.close(dismissed)
        # The old socket may hold half a message, so the host hands over a new one.
        if not (descriptors := socket.recv_fds(self._wake, 1, 1)[1]):
            os._exit(0)
        self._host.socket = socket.socket(fileno=descriptors[0])


def _fork() -> int | None:
    for _ in range(_FORK_TRIES):
        if (pid := int(_libc_fork())) >= 0:
            return pid
        if ctypes.get_errno() != errno.EAGAIN:
            break
        time.sleep(_FORK_PAUSE)  # Dismissed standbys count against the limit until they are gone.
    return None
