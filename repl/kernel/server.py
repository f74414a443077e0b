"""The kernel's two loops: cells on the calling thread, and control beside them."""

import logging
import threading
import time
from collections.abc import Callable, Mapping

import zmq

from rlm_memory.errors import PermissionDeniedError, RLMMemoryError
from rlm_memory.repl.kernel.cells import Cells
from rlm_memory.repl.kernel.channels import Channels, Content, KernelRequest

Handler = Callable[[KernelRequest], Content]

_log = logging.getLogger(__name__)
_ABORTED = {"status": "aborted"}
_TICK_MS = 200
_BUSY_TICK_MS = 50
# How long after a failed cell the rest of a "run all" may still be arriving.
_LATE_REQUEST_MS = 50


class Kernel:
    """`carry_on` gets the seconds since the last request ended, and stops the kernel with False."""

    def __init__(self, channels: Channels, cells: Cells, carry_on: Callable[[float], bool]) -> None:
        self._channels = channels
        self._cells = cells
        self._carry_on = carry_on
        self._stopping = threading.Event()
        self._idle_since: float | None = time.monotonic()
        self._failed_session: object = None
        self._on_shell: Mapping[str, Handler] = {
            "kernel_info_request": cells.kernel_info,
            "execute_request": self._execute,
            "complete_request": cells.complete,
            "inspect_request": cells.inspect,
            "is_complete_request": cells.is_complete,
            "history_request": cells.history,
            "comm_info_request": cells.comm_info,
            "undo_request": cells.undo,
            "shutdown_request": self._shutdown,
        }
        self._on_control: Mapping[str, Handler] = {
            "kernel_info_request": cells.kernel_info,
            "interrupt_request": self._interrupt,
            "status_request": self._status,
            "shutdown_request": self._shutdown,
        }

    def serve(self) -> None:
        """Returns once the kernel has been stopped, with the channels still open."""
        done = threading.Event()
        control = threading.Thread(target=self._watch, args=[done], name="control", daemon=True)
        control.start()
        self._channels.publish("status", {"execution_state": "starting"})
        shell = self._channels.shell
        try:
            while not self._stopping.is_set():
                if shell.poll(_TICK_MS) and (request := self._channels.receive(shell)):
                    self._idle_since = None
                    self._answer(request, self._on_shell)
                    self._idle_since = time.monotonic()
        finally:
            done.set()
            control.join()

    def turn_away(self) -> None:
        """Answer the requests that came after the kernel stopped, saying that they did not run."""
        while self._waiting():
            if request := self._channels.receive(self._channels.shell):
                self._channels.reply(request, _ABORTED)

    def stop(self) -> None:
        """Safe from any thread and from a signal handler."""
        self._stopping.set()
        self._cells.cancel()

    def _watch(self, done: threading.Event) -> None:
        try:
            self._control(done)
        finally:
            self.stop()  # Without this thread, nothing else could ever end the kernel.

    def _control(self, done: threading.Event) -> None:
        control, heartbeat = self._channels.control, self._channels.heartbeat
        while not done.is_set():
            tick = _TICK_MS if self._idle_since and not self._stopping.is_set() else _BUSY_TICK_MS
            ready = zmq.select([control, heartbeat], [], [], tick / 1000)[0]
            if heartbeat in ready:
                heartbeat.send_multipart(heartbeat.recv_multipart())
            if control in ready and (request := self._channels.receive(control)):
                self._answer(request, self._on_control)
            if self._stopping.is_set() or not self._carry_on(self._idle()):
                self.stop()
            self._cells.enforce()

    def _answer(self, request: KernelRequest, handlers: Mapping[str, Handler]) -> None:
        # An "idle" from the control channel would make a running cell look finished.
        announced = handlers is self._on_shell or self._idle_since is not None
        if announced:
            self._channels.publish("status", {"execution_state": "busy"}, request)
        if request.kind.endswith("_request"):
            reply = self._outcome(request, handlers.get(request.kind, _refuse))
            # Settled before the reply, so that a cell sent in answer to it is never dropped.
            if self._failed_session and handlers is self._on_shell:
                self._failed_session = self._failed_session if self._waiting() else None
            self._channels.reply(request, reply)
        elif request.kind == "comm_open":
            closed: Content = {"comm_id": request.content.get("comm_id"), "data": {}}
            self._channels.publish("comm_close", closed, request)
        if announced:
            self._channels.publish("status", {"execution_state": "idle"}, request)

    def _outcome(self, request: KernelRequest, handler: Handler) -> Content:
        try:
            return {"status": "ok"} | handler(request)
        except Exception as error:  # noqa: BLE001 - no request may end the kernel.
            if not isinstance(error, RLMMemoryError):
                _log.exception("%s failed", request.kind)
            name = type(error).__name__
            failure = {"ename": name, "evalue": str(error), "traceback": [f"{name}: {error}"]}
        if request.kind == "execute_request":
            self._channels.publish("error", failure, request)
        return {"status": "error", "execution_count": self._cells.count} | failure

    def _execute(self, request: KernelRequest) -> Content:
        session = request.header.get("session")
        if self._stopping.is_set() or (session and session == self._failed_session):
            return _ABORTED
        reply = self._cells.execute(request)
        # Only cells that were already waiting are dropped, and only that front end's own.
        wanted = request.content.get("stop_on_error", True) and not request.content.get("silent")
        if reply.get("status") == "error" and wanted:
            self._failed_session = session
        return reply

    def _waiting(self) -> bool:
        return bool(self._channels.shell.poll(_LATE_REQUEST_MS))

    def _interrupt(self, request: KernelRequest) -> Content:
        self._cells.cancel(request.content.get("msg_id"))
        return {}

    def _status(self, request: KernelRequest) -> Content:
        busy = self._cells.running is not None
        return {"busy": busy, "cells": self._cells.count, "idle_seconds": round(self._idle(), 1)}

    def _shutdown(self, request: KernelRequest) -> Content:
        self.stop()
        return {"restart": bool(request.content.get("restart"))}

    def _idle(self) -> float:
        since = self._idle_since
        return 0.0 if since is None else time.monotonic() - since


def _refuse(request: KernelRequest) -> Content:
    raise PermissionDeniedError(
        f"this kernel refuses {request.kind}: code runs only in the sandbox"
    )
