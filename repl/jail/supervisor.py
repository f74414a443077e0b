"""The template's main loop: it forks workers, and counts, reaps and kills their processes.

It is outside every jail, and sees only descriptors and process ids, never a user's data.
"""

import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from rlm_memory.repl.jail import seccomp, syscalls
from rlm_memory.repl.wire.messages import OFFENCES, REPORT, SPARE, SPAWN

# What a worker holds before any cell has run: Python, pandas and pyarrow.
_BASELINE = 200 << 20


def census() -> dict[int, list[int]]:
    """Every process on the machine, by group."""
    groups: dict[int, list[int]] = {}
    for pid in _pids():
        with suppress(OSError):
            groups.setdefault(os.getpgid(pid), []).append(pid)
    return groups


def _pids() -> list[int]:
    if os.path.isdir("/proc/self"):
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import psutil

    return psutil.pids()


@dataclass
class Group:
    leader: int
    max_processes: int
    memory: int
    gated: bool = False
    gone: bool = False
    """Once true, the id may belong to a stranger, and is never signalled again."""
    offence: str = ""
    _forking: set[int] = field(default_factory=set)
    _at_most: int = 1

    def members(self) -> list[int]:
        return [] if self.gone else census().get(self.leader, [])

    def admit(self, parent: int) -> bool:
        """Whether `parent` may fork. Counting is slow, so it waits until the limit is in reach."""
        if self._at_most >= self.max_processes:
            members = self.members()
            # Another process's fork may be allowed and not yet visible. This one's is over.
            self._forking = self._forking.intersection(members) - {parent}
            self._at_most = len(members) + len(self._forking)
            if self._at_most >= self.max_processes:
                return False
        self._forking.add(parent)
        self._at_most += 1
        return True

    def police(self, members: list[int]) -> None:
        """The backstop for where the kernel enforces neither limit."""
        if not self.gated and len(members) > self.max_processes:
            self.offence = "processes"
            self.kill()
        for pid in members:
            if _private_bytes(pid) > self.memory + _BASELINE:
                self.offence = "memory"
                kill(pid)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def check(self) -> None:
        self._signal(0)

    def _signal(self, number: int) -> None:
        if not self.gone:
            try:
                os.killpg(self.leader, number)
            except OSError:
                self.gone = True


def kill(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _private_bytes(pid: int) -> int:
    import psutil

    try:
        sizes = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(sizes.rss - getattr(sizes, "shared", 0))


Work = Callable[[list[int], socket.socket], NoReturn]
"""What a worker does, given its descriptors and a line on which to send back its fork gate."""

_CHILD_SUBREAPER = 36
_GATED_TICK, _UNGATED_TICK = 0.5, 0.05
_PATIENCE = 5.0


class Supervisor:
    def __init__(self, host: socket.socket, work: Work) -> None:
        self._host, self._host_pid, self._work = host, os.getppid(), work
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._groups: dict[socket.socket, Group] = {}
        self._closing: set[socket.socket] = set()
        self._signals: dict[int, int] = {}

    def run(self) -> None:
        """Returns when the host is gone, and every worker with it."""
        if sys.platform == "linux":
            syscalls.prctl(_CHILD_SUBREAPER, 1)
        self._watch_children()
        self._watch(self._host.fileno(), lambda _: self._spawn())
        try:
            self._loop()
        finally:
            for group in self._groups.values():
                group.kill()
            with suppress(ChildProcessError):
                while True:
                    os.wait()

    def _loop(self) -> None:
        policed = time.monotonic()
        # A child that the host forked may hold its socket open, so the parent is watched too.
        while self._host.fileno() in self._handlers and os.getppid() == self._host_pid:
            gated = all(group.gated for group in self._groups.values())
            tick = _GATED_TICK if gated else _UNGATED_TICK
            # One event at a time: a handler may close a descriptor whose number is then reused.
            for descriptor, events in self._poll.poll(tick * 1000)[:1]:
                handler = self._handlers[descriptor]
                self._poll.unregister(descriptor)  # To the back of the queue, so that none starves.
                self._poll.register(descriptor, select.POLLIN)
                handler(events)
            if self._groups and time.monotonic() - policed >= tick:
                self._police()
                policed = time.monotonic()

    def _watch(self, descriptor: int, handler: Callable[[int], None]) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.POLLIN)

    def _unwatch(self, descriptor: int) -> None:
        del self._handlers[descriptor]
        self._poll.unregister(descriptor)

    def _watch_children(self) -> None:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())

        def on_signal(_: int) -> None:
            os.read(woken, 4096)
            self._reap()

        self._watch(woken, on_signal)

    def _spawn(self) -> None:
        order, descriptors, _, _ = socket.recv_fds(self._host, SPAWN.size, 8)
        if not order:
            self._unwatch(self._host.fileno())
            return
        control, *given = descriptors
        line = socket.socket(fileno=control)
        try:
            self._groups[line] = group = self._fork(given, *SPAWN.unpack(order))
        except OSError:
            line.close()
            return
        finally:
            for descriptor in given:
                os.close(descriptor)
        self._watch(control, lambda _: self._obey(line))
        self._report(line, group.leader, 0)

    def _fork(self, given: list[int], max_processes: int, memory: int) -> Group:
        ours, theirs = socket.socketpair()
        with theirs:
            if (pid := os.fork()) == 0:
                self._become_worker(given, theirs)
        group = Group(pid, max_processes, memory)
        with suppress(OSError):  # Both do this, so that the group exists whichever runs first.
            os.setpgid(pid, pid)
        self._watch(ours.fileno(), lambda _: self._take_gate(ours, group))
        return group

    def _become_worker(self, given: list[int], line: socket.socket) -> NoReturn:
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for descriptor in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, *given}:
                if descriptor != line.fileno():
                    with suppress(OSError):
                        os.close(descriptor)
            self._work(given, line)
        except BaseException as error:  # noqa: BLE001 - it must never unwind into the supervisor.
            os.write(2, f"{type(error).__name__}: {error}\n".encode())
        finally:
            os._exit(1)

    def _take_gate(self, line: socket.socket, group: Group) -> None:
        self._unwatch(line.fileno())
        with line:
            for gate in socket.recv_fds(line, 1, 1)[1]:
                group.gated = True
                self._watch(gate, self._gatekeeper(gate, group))

    def _gatekeeper(self, gate: int, group: Group) -> Callable[[int], None]:
        def on_fork(events: int) -> None:
            if not events & select.POLLIN:
                self._unwatch(gate)
                os.close(gate)
                return
            with suppress(OSError):  # The process that asked has died.
                ticket, pid = seccomp.next_fork(gate)
                seccomp.answer_fork(gate, ticket, allowed=group.admit(pid))

        return on_fork

    def _obey(self, line: socket.socket) -> None:
        group, order = self._groups[line], b""
        with suppress(OSError):
            order = line.recv(SPARE.size)
        if len(order) < SPARE.size:
            self._unwatch(line.fileno())
            self._closing.add(line)
            group.kill()
            self._reap()
            return
        standby, worker = SPARE.unpack(order)
        spared = self._kill_all_but(group, standby)
        offence, group.offence = OFFENCES.index(group.offence), ""
        self._report(line, standby if spared else 0, self._signals.pop(worker, 0), offence)

    def _kill_all_but(self, group: Group, standby: int) -> bool:
        deadline = time.monotonic() + _PATIENCE
        while (members := group.members()) not in ([], [standby]):
            if time.monotonic() > deadline:
                group.kill()
                return False
            for pid in set(members) - {standby}:
                kill(pid)
            time.sleep(0.001)
            self._reap()
        return bool(members)

    def _report(self, line: socket.socket, pid: int, ended_by: int, offence: int = 0) -> None:
        with suppress(OSError):
            line.send(REPORT.pack(pid, ended_by, offence))

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if os.WIFSIGNALED(ended[1]) and os.WTERMSIG(ended[1]) != signal.SIGKILL:
                    self._signals[ended[0]] = os.WTERMSIG(ended[1])
        for line, group in list(self._groups.items()):
            group.check()
            if group.gone and line in self._closing:
                self._closing.remove(line)
                del self._groups[line]
                line.close()
        if not self._groups:
            self._signals.clear()

    def _police(self) -> None:
        self._reap()
        everyone = census()
        for group in self._groups.values():
            if not group.gone:
                group.police(everyone.get(group.leader, []))
