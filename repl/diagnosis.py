"""Which of the sandbox's layers are active on this machine, and why."""

import os
import socket
from dataclasses import dataclass

from rlm_memory.errors import SandboxError
from rlm_memory.repl.host.worker import Worker
from rlm_memory.settings import Settings


@dataclass(frozen=True)
class Layer:
    name: str
    active: bool
    reason: str


@dataclass(frozen=True)
class Diagnosis:
    ok: bool
    """Whether cells will run."""
    confined: bool
    layers: tuple[Layer, ...]
    error: str = ""


def diagnose(settings: Settings) -> Diagnosis:
    """Starts a real worker, which probes its jail, and reports what it found."""
    restricted = settings.repl.restricted_python
    reason = "refuses unsafe code early" if restricted else "repl.restricted_python is false"
    policy = Layer("RestrictedPython", restricted, reason)
    try:
        worker = _try_worker(settings)
    except SandboxError as error:
        return Diagnosis(False, False, (Layer("Jail", False, str(error)), policy), str(error))
    limits = settings.repl
    confined = worker.mode != "off"
    probe = "no file, socket, program or signal got through" if confined else "nothing to probe"
    counting = f"counted 20 times a second, because {worker.ungated}"
    forks = "each fork waits for the supervisor" if worker.ungated is None else counting
    layers = (
        *_boundary(worker.mode, settings),
        Layer("Start-up probe", confined, probe),
        Layer("Process limit", True, f"{limits.max_processes}; {forks}"),
        Layer("Memory limit", True, f"{limits.memory_mb:,} MB"),
        policy,
    )
    return Diagnosis(True, confined, layers)


def _try_worker(settings: Settings) -> Worker:
    wake_reader, wake_writer = socket.socketpair()
    with wake_reader, wake_writer:
        worker = Worker(settings, wake_reader)
        try:
            worker.enter_jail()
        finally:
            worker.close()
    return worker


def _boundary(mode: str, settings: Settings) -> list[Layer]:
    from rlm_memory.repl.jail.layers import landlock_version

    if mode == "off":
        return [Layer("Jail", False, 'repl.jail is "off": code can reach your files and network')]
    if mode == "seatbelt":
        return [Layer("Seatbelt", True, "denies all but reading Python and its packages")]
    seccomp = f"an allow-list of system calls for {os.uname().machine}"
    if mode == "landlock":
        files = f"ABI {landlock_version()}; only Python and its packages can be read"
        return [Layer("Landlock", True, files), Layer("seccomp", True, seccomp)]
    why = 'repl.jail is "seccomp"' if settings.repl.jail == "seccomp" else "this kernel lacks it"
    closed = f"{seccomp}, under which no file can be opened; modules are preloaded, so no plots"
    return [Layer("Landlock", False, why), Layer("seccomp", True, closed)]
