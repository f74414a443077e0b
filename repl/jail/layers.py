"""Which boundary this machine can give, and putting a freshly forked worker behind it."""

import ctypes
import json
import os
import resource
import socket
import struct
import sys
import sysconfig
import zoneinfo
from collections.abc import Iterable
from functools import cache
from typing import Literal

from rlm_memory.errors import SandboxError
from rlm_memory.repl.jail import seccomp, syscalls

Mode = Literal["landlock", "seccomp", "seatbelt", "off"]

_NO_NEW_PRIVILEGES = 38
_CAPABILITIES_VERSION, _READ_ANY_FILE = 0x20080522, 1 << 2
_DESCRIPTORS = 128
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/System/Library")

# Landlock's constants. `_FILE_RIGHTS` is how many rights over files each of its versions knows.
_READ_FILES_AND_FOLDERS = 0b1100
_PATH_BENEATH = _ASK_FOR_VERSION = 1
_FILE_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}
_LATEST_FILE_RIGHTS = 16
# System calls 82 and 147 are setpgid and setsid, which would take a process from its supervisor.
_SEATBELT_PROFILE = """\
(version 1)
(deny default)
(allow process-fork)
(allow signal (target self))
(deny process-info*)
(allow process-info* (target self))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.version") (sysctl-name "kern.hostname"))
(allow file-read-metadata)
(allow file-read* (literal "/dev/urandom") {folders})
(allow file-map-executable {folders})
(if (defined? 'syscall-unix) (deny syscall-unix (syscall-number 82 147)))
"""


def choose(setting: str) -> Mode:
    """The strongest mode that `repl.jail` and this machine allow."""
    if setting == "off":
        return "off"
    if sys.platform == "darwin":
        return "seatbelt"
    if sys.platform != "linux":
        raise SandboxError(f"there is no jail for {sys.platform}; use Linux or macOS")
    try:
        return "landlock" if setting == "auto" and landlock_version() else "seccomp"
    except OSError:
        return "seccomp"


def confine(mode: Mode, memory: int, supervisor: socket.socket) -> str | None:
    """Jail this process for good. Returns why forks cannot wait for the supervisor, or None."""
    with supervisor:
        _limit_resources(memory)
        if mode == "off":
            return "the jail is off"
        if mode == "seatbelt":
            _restrict_by_seatbelt(readable())
            return "macOS cannot hold a fork back"
        syscalls.prctl(_NO_NEW_PRIVILEGES, 1)
        if mode == "landlock":
            _restrict_by_landlock(readable())
        _drop_capabilities()
        ungated = _gate_forks(supervisor)
    seccomp.install(seccomp.allow_list(files=mode == "landlock"))
    return ungated


@cache
def readable() -> tuple[str, ...]:
    """Where Python, installed packages, time zones and shared libraries are. Call it unjailed."""
    installed = [p for p in sys.path if os.path.basename(p) in ("site-packages", "dist-packages")]
    loaded = [sys.modules[name].__file__ or "" for name in ("numpy", "pandas", "pyarrow")]
    paths = [
        sysconfig.get_path("stdlib"),
        os.path.join(sys.base_prefix, "lib"),
        *installed,
        *(os.path.dirname(os.path.realpath(file)) for file in loaded),
        *zoneinfo.TZPATH,
        *_SYSTEM_LIBRARIES,
    ]
    return tuple(sorted({os.path.realpath(path) for path in paths if os.path.isdir(path)}))


def landlock_version() -> int:
    """Raises `OSError` where the kernel lacks Landlock, or a container hides it."""
    return syscalls.call("landlock_create_ruleset", None, 0, _ASK_FOR_VERSION)


def seatbelt_profile(readable: Iterable[str]) -> str:
    quoted = (json.dumps(path, ensure_ascii=False) for path in readable)
    return _SEATBELT_PROFILE.format(folders=" ".join(f"(subpath {path})" for path in quoted))


def _restrict_by_landlock(readable: Iterable[str]) -> None:
    """Landlock restricts only the calling thread, which after a fork is the only one."""
    known = landlock_version()
    files = (1 << _FILE_RIGHTS.get(known, _LATEST_FILE_RIGHTS)) - 1
    tcp, signals_and_sockets = 0b11 * (known >= 4), 0b11 * (known >= 6)
    handled = struct.pack("QQQ", files, tcp, signals_and_sockets)
    ruleset = syscalls.call("landlock_create_ruleset", handled, len(handled), 0)
    try:
        for path in readable:
            folder = os.open(path, os.O_PATH | os.O_DIRECTORY)
            try:
                rule = struct.pack("=Qi", _READ_FILES_AND_FOLDERS, folder)
                syscalls.call("landlock_add_rule", ruleset, _PATH_BENEATH, rule, 0)
            finally:
                os.close(folder)
        syscalls.call("landlock_restrict_self", ruleset, 0)
    finally:
        os.close(ruleset)


def _restrict_by_seatbelt(readable: Iterable[str]) -> None:
    error = ctypes.c_char_p()
    start = ctypes.CDLL(None).sandbox_init
    if start(seatbelt_profile(readable).encode(), ctypes.c_uint64(0), ctypes.byref(error)):
        raise SandboxError(f"Seatbelt refused the profile: {(error.value or b'').decode()}")


def _limit_resources(memory: int) -> None:
    # A core limit of 1 also stops dumps that are piped to a program, which 0 does not.
    limits = {resource.RLIMIT_CORE: 1, resource.RLIMIT_NOFILE: _DESCRIPTORS}
    if sys.platform == "linux":
        with open("/proc/self/statm") as sizes:
            in_use = int(sizes.read().split()[5]) * resource.getpagesize()
        limits[resource.RLIMIT_DATA] = in_use + memory
    for kind, wanted in limits.items():
        hard = resource.getrlimit(kind)[1]
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (limit, limit))


def _drop_capabilities() -> None:
    """Root keeps the right to read, so that it can import from another account's Python."""
    header = struct.pack("Ii", _CAPABILITIES_VERSION, 0)
    for kept in (_READ_ANY_FILE, 0):
        try:
            syscalls.call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
        except PermissionError:
            continue
        return


def _gate_forks(supervisor: socket.socket) -> str | None:
    try:
        gate = seccomp.gate_forks()
    except OSError as error:
        return f"the kernel refused a seccomp listener: {error.strerror}"
    socket.send_fds(supervisor, [b"g"], [gate])
    os.close(gate)
    return None
