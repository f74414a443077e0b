"""The host's handle on one jail: start it, talk to it without ever blocking, roll it back."""

import os
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from rlm_memory.errors import SandboxError
from rlm_memory.repl.jail import launcher, probe
from rlm_memory.repl.wire import bulk
from rlm_memory.repl.wire.messages import (
    LIMITS,
    REPORT,
    ROLL_BACK,
    Inbox,
    Message,
    ProtocolError,
    frame,
)
from rlm_memory.settings import Settings

_READ = 1 << 18
_START_SECONDS, _ANSWER_SECONDS = 120.0, 20.0
_TEMPLATE_TICK_MS = 100
_OPT_OUT = 'To run code without a jail, at your own risk, set repl.jail = "off".'


class WorkerLostError(Exception):
    """The worker died, or never answered."""


class Worker:
    """After each request the worker forks a standby: a sleeping copy of itself, with its variables.

    Rolling back kills the worker and wakes that copy in its place.
    """

    def __init__(self, settings: Settings, wake_reader: socket.socket) -> None:
        """`wake_reader` is a socket that any thread makes readable, to end a wait early."""
        self._template = launcher.template(settings)
        self.mode, self._settings, self._wake_reader = self._template.mode, settings, wake_reader
        self.on_output: Callable[[bytes], None] = lambda data: None
        self.ungated: str | None = None
        """Why forks do not wait for the supervisor's consent, or None if they do."""
        self.used = False
        """Whether a request has finished, so that there may be variables to lose."""
        self._leader = self._pid = 0
        self._standby: int | None = None
        (self._control, main, self._standby_socket), theirs = zip(
            *(socket.socketpair() for _ in range(3)), strict=True
        )
        output, printing = os.pipe()
        self._output = open(output, "rb", buffering=0)  # noqa: SIM115
        os.set_blocking(output, False)
        # macOS may discard a socket that its sender closes while it is in flight. So here and
        # below, the end that is sent stays open until the receiver has answered.
        self._in_flight = ExitStack()
        self._in_flight.callback(os.close, printing)
        descriptors = [*(self._in_flight.enter_context(each).fileno() for each in theirs), printing]
        self._attach(main)
        self._control.settimeout(_ANSWER_SECONDS)
        with suppress(OSError):  # A dead template is reported by `start`, with the cause.
            limits = settings.repl.max_processes, settings.repl.memory_mb << 20
            self._template.spawn(descriptors, *limits)

    def enter_jail(self) -> None:
        """Returns once the worker is jailed and has passed its probe. Raises `SandboxError`."""
        with self._starting(), probe.canaries() as canaries:
            self._prove_jail(canaries)

    def start(self, setup: Message, context: Any) -> None:
        """`context` is an encoded value, or None. It is not sent before the jail is proved."""
        with self._starting():
            with probe.canaries() as canaries:  # They are cleared away while the worker sets up.
                self._prove_jail(canaries)
                if context is None:
                    self.send(setup)
                else:
                    self._send_with_context(setup, context)
            self.ready()

    def ready(self) -> None:
        """Wait until the worker has forked the standby that the next request could need."""
        if self._standby is None:
            self._standby = self._expect("ready")["standby"]

    def finished(self) -> None:
        """Accept the request's outcome, so that the standby from before it is dismissed."""
        self.send({"kind": "accepted"})
        self._standby, self.used = None, True

    def send(self, message: Message, descriptor: int | None = None) -> None:
        """Queue a message. The descriptor stays the caller's."""
        self.send_frame(frame(message), descriptor)

    def send_frame(self, data: bytes, descriptor: int | None = None) -> None:
        self._outgoing = memoryview(data)
        if descriptor is not None:
            try:
                sent = socket.send_fds(self._main, [self._outgoing[:1]], [descriptor])
            except OSError:
                raise WorkerLostError("it stopped listening") from None
            self._outgoing = self._outgoing[sent:]
        self._flush()

    def take(self) -> Message | None:
        """The next message, but only once ours is sent, so that a worker cannot pile up replies."""
        message = None if self._outgoing else self._inbox.take()
        if message is None:
            self.check_alive()
        return message

    def check_alive(self) -> None:
        if self._ended:
            raise WorkerLostError("it ended")

    def wait(self, seconds: float) -> None:
        """One round of input and output, after something happens or the time is up."""
        poll = select.poll()
        poll.register(self._main, select.POLLIN | (select.POLLOUT if self._outgoing else 0))
        for each in (self._output, self._wake_reader, self._control):
            poll.register(each, select.POLLIN)
        active = dict(poll.poll(min(max(seconds, 0), 60) * 1000))
        if self._control.fileno() in active:  # The supervisor never writes unasked: it has died.
            self._ended = True
        if self._wake_reader.fileno() in active:
            self._wake_reader.recv(_READ)
        if self._main.fileno() in active:
            self._flush()
            self._receive()
        # Output is read last, so that all that was printed before a message arrives with it.
        self.drain()

    def drain(self) -> None:
        if data := self._output.read(_READ):
            self.on_output(data)

    def interrupt(self) -> None:
        """Raise `KeyboardInterrupt` in the running cell."""
        if self._pid and not self._ended:
            with suppress(OSError):
                os.kill(self._pid, signal.SIGINT)

    def roll_back(self) -> tuple[bool, str]:
        """Kill the worker and wake its standby. Returns whether that worked, and how it ended."""
        standby, self._standby = self._standby or 0, None
        try:
            self._control.sendall(ROLL_BACK.pack(standby, self._pid))
            self._pid, ended_by, exceeded = self._report()
        except (OSError, WorkerLostError):
            # The supervisor is gone, so the killing falls to the host.
            with suppress(OSError):
                os.killpg(self._leader, signal.SIGKILL)
            return False, ""
        self.drain()
        cause = LIMITS[exceeded] or (signal.strsignal(ended_by) or "" if ended_by else "")
        return bool(self._pid) and self._revive(), cause

    def close(self) -> None:
        """Returns when every process of the jail is gone."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
            self._control.settimeout(_ANSWER_SECONDS)
            while self._leader and self._control.recv(REPORT.size):
                pass
        self.abandon()

    def abandon(self) -> None:
        """Let go without waiting. The supervisor ends the jail when the control socket closes."""
        for each in (
            self._control,
            self._main,
            self._standby_socket,
            self._output,
            self._in_flight,
        ):
            each.close()

    @contextmanager
    def _starting(self) -> Iterator[None]:
        printed = bytearray()
        self.on_output = printed.extend
        try:
            yield
        except (WorkerLostError, ProtocolError, OSError) as error:
            self.drain()
            said = printed.decode(errors="replace").strip().rpartition("\n")[2]
            if said.startswith("MemoryError"):
                said = "the context does not fit in repl.memory_mb"
            cause = said or self._template.exit_reason() or error
            raise SandboxError(f"the sandbox did not start: {cause}") from None

    def _prove_jail(self, canaries: probe.Canaries) -> None:
        self.send({"canaries": canaries, "memory": self._settings.repl.memory_mb << 20})
        with self._in_flight:
            self._leader = self._pid = self._forked()
        self._check(self._expect("started"))

    def _send_with_context(self, setup: Message, context: Any) -> None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self.send(setup, theirs.fileno())
                self._expect("ready")
            ours.settimeout(_ANSWER_SECONDS)
            with suppress(ConnectionError):  # It has died, and `ready` will raise.
                bulk.send(context, ours)

    def _attach(self, main: socket.socket) -> None:
        main.setblocking(False)
        self._main, self._inbox, self._outgoing, self._ended = main, Inbox(), memoryview(b""), False

    def _revive(self) -> bool:
        self._main.close()
        ours, theirs = socket.socketpair()
        self._attach(ours)
        try:
            with theirs:
                self._standby_socket.settimeout(_ANSWER_SECONDS)
                socket.send_fds(self._standby_socket, [b"w"], [theirs.fileno()])
                self.ready()
        except (OSError, WorkerLostError, ProtocolError):
            return False
        return True

    def _forked(self) -> int:
        """The new worker's id. With both ends of the socket open here, a death closes nothing."""
        deadline = time.monotonic() + _START_SECONDS
        poll = select.poll()
        poll.register(self._control, select.POLLIN)
        while not poll.poll(_TEMPLATE_TICK_MS):
            if self._template.process.poll() is not None or time.monotonic() > deadline:
                raise WorkerLostError("its supervisor did not answer")
        if not (pid := self._report()[0]):
            raise WorkerLostError("its supervisor could not fork")
        return pid

    def _report(self) -> tuple[int, ...]:
        if len(report := self._control.recv(REPORT.size)) < REPORT.size:
            raise WorkerLostError("its supervisor ended")
        return REPORT.unpack(report)

    def _expect(self, kind: str) -> Message:
        deadline = time.monotonic() + _ANSWER_SECONDS
        while (message := self.take()) is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise WorkerLostError("it did not answer")
            self.wait(left)
        if message["kind"] != kind:
            raise ProtocolError(f"{message['kind']!r} in place of {kind!r}")
        return message

    def _check(self, started: Message) -> None:
        self.ungated = started["ungated"]
        if started["failure"]:
            raise SandboxError(f"the jail could not be set up: {started['failure']}. {_OPT_OUT}")
        if started["breaches"]:
            raise SandboxError(
                f"the jail failed its own probe, so no code will run: a worker could "
                f"{', '.join(started['breaches'])}. {_OPT_OUT}"
            )
        home = os.path.realpath(self._settings.home)
        for folder in (each for each in started["readable"] if f"{home}/".startswith(f"{each}/")):
            raise SandboxError(
                f"the home {home} is inside {folder}, which jailed code must be able to read for "
                "its imports. Move the home."
            )

    def _flush(self) -> None:
        try:
            while self._outgoing:
                self._outgoing = self._outgoing[self._main.send(self._outgoing) :]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing, self._ended = memoryview(b""), True

    def _receive(self) -> None:
        try:
            data = self._main.recv(_READ)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._inbox.feed(data)
        self._ended |= not data
