"""The allow-list of system calls. Any call that is not on it fails with EPERM."""

import ctypes
import errno
import fcntl
import mmap
import os
import signal
import struct
from functools import cache
from typing import NamedTuple

from rlm_memory.repl.jail import syscalls

_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_KILL, _ERRNO, _NOTIFY, _ALLOW = 0x80000000, 0x00050000, 0x7FC00000, 0x7FFF0000
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_MAP_GROWSDOWN, _MAP_HUGETLB, _O_PATH = 0x100, 0x40000, 0x200000
_CLONE_CHILD_TIDS = 0x01200000

_Instruction = tuple[int, int, int, int]


class _Argument(NamedTuple):
    """Passes when one half of an argument, masked, is among `values`."""

    place: int
    values: tuple[int, ...]
    mask: int = 0xFFFFFFFF
    high: bool = False


_FREE = (
    # Descriptors that the worker already holds.
    "read write readv writev pread64 close lseek fstat newfstatat dup pipe2 poll ppoll select "
    "pselect6 recvfrom recvmsg getsockname getsockopt "
    # Its own memory, signals and children.
    "munmap mremap mprotect brk futex rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack "
    "restart_syscall set_robust_list rseq fork wait4 exit exit_group sched_yield "
    # Facts about itself, the time and the machine.
    "getpid getppid gettid getuid geteuid getgid getegid getcwd getrusage getrandom uname sysinfo "
    "nanosleep gettimeofday time times"
)


def _rules(*, files: bool) -> dict[str, list[_Argument]]:
    own_clock = [_Argument(0, tuple(range(12)))]  # Negative ones belong to other processes.
    uncounted = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS | _MAP_GROWSDOWN | _MAP_HUGETLB
    descriptor_flags = (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_DUPFD_CLOEXEC)
    rules: dict[str, list[_Argument]] = {
        # Shared anonymous memory and stacks would escape RLIMIT_DATA.
        "mmap": [_Argument(3, (0, mmap.MAP_SHARED, mmap.MAP_ANONYMOUS), uncounted)],
        **{name: [] for name in _FREE.split()},
        "madvise": [_Argument(2, (0, 1, 2, 3, 4, 8, 14, 15))],
        "fcntl": [_Argument(1, descriptor_flags)],
        # A plain fork: no threads, no namespaces.
        "clone": [_Argument(0, (signal.SIGCHLD,), 0xFFFFFFFF ^ _CLONE_CHILD_TIDS)],
        "sched_getaffinity": [_Argument(0, (0,))],
        "prlimit64": [_Argument(0, (0,)), _Argument(2, (0,)), _Argument(2, (0,), high=True)],
        **dict.fromkeys(("clock_gettime", "clock_getres", "clock_nanosleep"), own_clock),
    }
    if files:
        more_than_reading = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC | os.O_APPEND | _O_PATH
        rules["open"] = [_Argument(1, (0,), more_than_reading)]
        rules["openat"] = [_Argument(2, (0,), more_than_reading)]
        rules |= {"stat": [], "lstat": [], "getdents64": []}
    return rules


@cache
def allow_list(*, files: bool) -> bytes:
    """The filter. With `files`, opening for reading is left to Landlock."""
    bodies = {name: _checks(arguments) for name, arguments in _rules(files=files).items()}
    # clone3 hides its flags from a filter. ENOSYS makes libc fall back to clone.
    bodies["clone3"] = [_verdict(_ERRNO | errno.ENOSYS)]
    return _program(bodies, _ERRNO | errno.EPERM)


def install(program: bytes, flags: int = 0) -> int:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    return syscalls.call("seccomp", _SET_MODE_FILTER, flags, header)


def gate_forks() -> int:
    """Make every fork wait for `answer_fork` on the descriptor that this returns."""
    if tuple(map(int, os.uname().release.partition("-")[0].split(".")[:2])) < (5, 5):
        raise OSError(errno.ENOSYS, "it needs Linux 5.5")
    asking = [_verdict(_NOTIFY)]
    return install(_program({"clone": asking, "fork": asking}, _ALLOW), _NEW_LISTENER)


def next_fork(gate: int) -> tuple[int, int]:
    """The id of a waiting fork, and the process that asks."""
    request = bytearray(80)
    fcntl.ioctl(gate, _RECEIVE, request)
    request_id, pid = struct.unpack_from("QI", request)
    return request_id, pid


def answer_fork(gate: int, request_id: int, *, allowed: bool) -> None:
    outcome = (0, _CONTINUE) if allowed else (-errno.EAGAIN, 0)
    fcntl.ioctl(gate, _SEND, struct.pack("QqiI", request_id, 0, *outcome))


def _program(bodies: dict[str, list[_Instruction]], default: int) -> bytes:
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_JUMP_IF_EQUAL, 1, 0, syscalls.architecture()),
        _verdict(_KILL),
        (_LOAD, 0, 0, _NUMBER_AT),
    ]
    for name, body in bodies.items():
        if (number := syscalls.number(name)) is not None:
            program += [(_JUMP_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *each) for each in [*program, _verdict(default)])


def _checks(arguments: list[_Argument]) -> list[_Instruction]:
    body: list[_Instruction] = []
    for place, values, mask, high in arguments:
        body += [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * place + 4 * high), (_AND, 0, 0, mask)]
        body += [(_JUMP_IF_EQUAL, len(values) - at, 0, value) for at, value in enumerate(values)]
        body.append(_verdict(_ERRNO | errno.EPERM))
    return [*body, _verdict(_ALLOW)]


def _verdict(action: int) -> _Instruction:
    return (_RETURN, 0, 0, action)
