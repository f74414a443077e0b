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
from rlm_memory.repl.wire.messages import LIMITS, REPORT, ROLL_BACK, SPAWN

Work = Callable[[socket.socket], NoReturn]
"""What a worker does. On the socket it gets its descriptors, answers with a byte, and later sends
back its seccomp listener."""

# What a worker holds before any cell has run: Python, pandas and pyarrow.
_BASELINE_BYTES = 200 << 20

_CHILD_SUBREAPER = 36
_GATED_TICK, _UNGATED_TICK = 0.5, 0.05
_KILL_SECONDS = 5.0


@dataclass
class _ProcessGroup:
    """The processes of one jail, which share a process group that they cannot leave."""

    leader: int
    max_processes: int
    memory: int
    gated: bool = False
    """Whether its forks wait for `admit`. If not, `enforce_limits` has to count them afterwards."""
    gone: bool = False
    """Once true, the id may belong to a stranger, and is never signalled again."""
    exceeded: str = ""
    """The limit that the group went past, as `LIMITS` names it."""
    _forking: set[int] = field(default_factory=set)
    _at_most: int = 1

    def members(self) -> list[int]:
        return [] if self.gone else _process_groups().get(self.leader, [])

    def admit(self, parent: int) -> bool:
        """Whether `parent` may fork. Counting is slow, so it waits until the limit is in reach."""
        if self._at_most >= self.max_processes:
            members = self.members()
            # Forks that were allowed may not be visible yet, so they are counted too. The last
            # one of `parent` has ended, or it could not be asking again.
            self._forking = self._forking.intersection(members) - {parent}
            self._at_most = len(members) + len(self._forking)
            if self._at_most >= self.max_processes:
                return False
        self._forking.add(parent)
        self._at_most += 1
        return True

    def enforce_limits(self, members: list[int]) -> None:
        """Enforce the limits on processes and memory, for platforms whose kernel does not."""
        if not self.gated and len(members) > self.max_processes:
            self.exceeded = "processes"
            self.kill()
        for pid in members:
            if _private_bytes(pid) > self.memory + _BASELINE_BYTES:
                self.exceeded = "memory"
                _kill(pid)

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


class Supervisor:
    def __init__(self, host: socket.socket, work: Work) -> None:
        self._host, self._host_pid, self._work = host, os.getppid(), work
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._groups: dict[socket.socket, _ProcessGroup] = {}
        self._closing: set[socket.socket] = set()
        self._signals: dict[int, int] = {}
        self._spare: tuple[int, socket.socket] | None = None
        """The next worker, forked ahead of need, since the fork is a third of a start."""

    def run(self) -> None:
        """Returns when the host is gone, and every worker with it."""
        if sys.platform == "linux":
            syscalls.prctl(_CHILD_SUBREAPER, 1)
        self._watch_children()
        self._watch(self._host.fileno(), lambda _: self._spawn())
        try:
            self._loop()
        finally:
            if self._spare:
                self._spare[1].close()
            for group in self._groups.values():
                group.kill()
            with suppress(ChildProcessError):
                while True:
                    os.wait()

    def _loop(self) -> None:
        checked = time.monotonic()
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
            if self._groups and time.monotonic() - checked >= tick:
                self._enforce_limits()
                checked = time.monotonic()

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
        command, descriptors, _, _ = socket.recv_fds(self._host, SPAWN.size, 8)
        if not command:
            self._unwatch(self._host.fileno())
            return
        control, given = socket.socket(fileno=descriptors[0]), descriptors[1:]
        try:
            self._groups[control] = group = self._start(given, *SPAWN.unpack(command))
        except OSError:
            self._report(control, 0, 0)
            control.close()
            return
        finally:
            for descriptor in given:
                os.close(descriptor)
        self._watch(control.fileno(), lambda _: self._on_command(control))
        self._report(control, group.leader, 0)
        with suppress(OSError):
            self._spare = self._fork()

    def _start(self, given: list[int], max_processes: int, memory: int) -> _ProcessGroup:
        spare, self._spare = self._spare, None
        pid, ours = spare or self._fork()
        try:
            socket.send_fds(ours, [b"w"], given)
            if not ours.recv(1):
                raise ConnectionResetError
        except OSError:
            ours.close()
            if spare is None:
                raise
            return self._start(given, max_processes, memory)
        group = _ProcessGroup(pid, max_processes, memory)
        self._watch(ours.fileno(), lambda _: self._take_gate(ours, group))
        return group

    def _fork(self) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            if (pid := os.fork()) == 0:
                self._become_worker(theirs)
        return pid, ours

    def _become_worker(self, supervisor: socket.socket) -> NoReturn:
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for descriptor in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, supervisor.fileno()}:
                with suppress(OSError):
                    os.close(descriptor)
            self._work(supervisor)
        except BaseException as error:  # noqa: BLE001 - it must never unwind into the supervisor.
            os.write(2, f"{type(error).__name__}: {error}\n".encode())
        finally:
            os._exit(1)

    def _take_gate(self, gate_socket: socket.socket, group: _ProcessGroup) -> None:
        self._unwatch(gate_socket.fileno())
        with gate_socket:
            for gate in socket.recv_fds(gate_socket, 1, 1)[1]:
                group.gated = True
                self._watch(gate, self._fork_handler(gate, group))

    def _fork_handler(self, gate: int, group: _ProcessGroup) -> Callable[[int], None]:
        def on_fork(events: int) -> None:
            if not events & select.POLLIN:
                self._unwatch(gate)
                os.close(gate)
                return
            with suppress(OSError):  # The process that asked has died.
                request_id, pid = seccomp.next_fork(gate)
                seccomp.answer_fork(gate, request_id, allowed=group.admit(pid))

        return on_fork

    def _on_command(self, control: socket.socket) -> None:
        """The host asks for a rollback or, by closing the socket, for the end of the jail."""
        group, command = self._groups[control], b""
        with suppress(OSError):
            command = control.recv(ROLL_BACK.size)
        if len(command) < ROLL_BACK.size:
            self._unwatch(control.fileno())
            self._closing.add(control)
            group.kill()
            self._reap()
            return
        standby, worker = ROLL_BACK.unpack(command)
        spared = self._kill_all_but(group, standby)
        exceeded, group.exceeded = LIMITS.index(group.exceeded), ""
        self._report(control, standby if spared else 0, self._signals.pop(worker, 0), exceeded)

    def _kill_all_but(self, group: _ProcessGroup, standby: int) -> bool:
        deadline = time.monotonic() + _KILL_SECONDS
        while (members := group.members()) not in ([], [standby]):
            if time.monotonic() > deadline:
                group.kill()
                return False
            for pid in set(members) - {standby}:
                _kill(pid)
            time.sleep(0.001)
            self._reap()
        return bool(members)

    def _report(self, control: socket.socket, pid: int, ended_by: int, exceeded: int = 0) -> None:
        with suppress(OSError):
            control.send(REPORT.pack(pid, ended_by, exceeded))

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if os.WIFSIGNALED(ended[1]) and os.WTERMSIG(ended[1]) != signal.SIGKILL:
                    self._signals[ended[0]] = os.WTERMSIG(ended[1])
        for control, group in list(self._groups.items()):
            group.check()
            if group.gone and control in self._closing:
                self._closing.remove(control)
                del self._groups[control]
                control.close()
        if not self._groups:
            self._signals.clear()

    def _enforce_limits(self) -> None:
        self._reap()
        members = _process_groups()
        for group in self._groups.values():
            if not group.gone:
                group.enforce_limits(members.get(group.leader, []))


def _process_groups() -> dict[int, list[int]]:
    """The id of every process on the machine, by process group."""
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


def _kill(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _private_bytes(pid: int) -> int:
    import psutil

    try:
        sizes = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(sizes.rss - getattr(sizes, "shared", 0))
