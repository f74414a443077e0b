"""What goes over a jail's sockets: checked messages, large values, and the supervisor's commands.

A long text goes from one string's memory straight into another's. Both processes run the same
Python, and encoding and decoding ten million tokens would take several times as long.
"""

import ctypes
import json
import marshal
import mmap
import socket
import sys
from struct import Struct
from types import NoneType
from typing import Any

SPAWN = Struct("qq")
"""Fork a worker, with this limit on processes and on bytes. It comes with the descriptors."""
SPARE = Struct("qq")
"""Kill all but the first process, and say how the second ended."""
REPORT = Struct("qqq")
"""The process that now leads, or 0; the signal that ended the last; a place in `OFFENCES`."""
OFFENCES = ("", "memory", "processes")


Message = dict[str, Any]

HEADER = Struct(">I")
MAX_BYTES = 256 << 20
# Parsed, a value takes far more room than its text, so their number is limited too.
_MAX_CONTAINERS, _MAX_COMMAS = 3_000_000, 30_000_000

_ANY = (object,)
_SHAPES: dict[str, dict[str, tuple[type, ...]]] = {
    "started": {
        "failure": (str,),
        "breaches": (list,),
        "ungated": (str, NoneType),
        "readable": (list,),
    },
    "ready": {"standby": (int,)},
    "call": {"name": (str,), "args": (list,), "kwargs": (dict,)},
    "done": {
        "status": (str,),
        "error": (str,),
        "echo": (str,),
        "notes": (list,),
        "images": (list,),
        "finished": (bool,),
        "ids": (list,),
        "final": _ANY,
        "value": _ANY,
    },
}
_LISTS_OF_TEXT = ("breaches", "readable", "notes", "images", "ids")
_STATUSES = ("ok", "error", "memory")


class ProtocolError(Exception):
    """The worker sent something that no honest worker sends. The host ends it."""


def frame(message: Message) -> bytes:
    body = json.dumps(message, ensure_ascii=False, separators=(",", ":"))
    data = body.encode(errors="replace")
    if too_large(data):
        raise ValueError(
            f"{len(data) >> 20} MB of data is too much to cross the sandbox's boundary at once. "
            "Pass fewer rows or columns."
        )
    return HEADER.pack(len(data)) + data


def too_large(data: bytes | bytearray) -> bool:
    if len(data) <= _MAX_CONTAINERS:
        return False
    containers = data.count(b"[") + data.count(b"{")
    return len(data) > MAX_BYTES or containers > _MAX_CONTAINERS or data.count(b",") > _MAX_COMMAS


class Inbox:
    """Turns untrusted bytes into checked messages, or raises `ProtocolError`."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def feed(self, data: bytes) -> None:
        self._bytes += data
        if len(self._bytes) > 2 * MAX_BYTES:
            raise ProtocolError("it sent more than the host asked for")

    def take(self) -> Message | None:
        """The next message, or None until all of it has come."""
        if len(self._bytes) < HEADER.size:
            return None
        (size,) = HEADER.unpack_from(self._bytes)
        if size > MAX_BYTES:
            raise ProtocolError(f"a message of {size:,} bytes")
        if len(self._bytes) < (end := HEADER.size + size):
            return None
        body = self._bytes[HEADER.size : end]
        del self._bytes[:end]
        if too_large(body):
            raise ProtocolError("a message with too many parts")
        try:
            return _checked(json.loads(body.decode()))
        except (ValueError, RecursionError):
            raise ProtocolError("a message that is not JSON") from None


def _checked(message: Any) -> Message:
    kind = message.get("kind") if type(message) is dict else None
    if type(kind) is not str or kind not in _SHAPES or message.keys() != {"kind", *_SHAPES[kind]}:
        raise ProtocolError("a message of no known shape")
    for name, kinds in _SHAPES[kind].items():
        value = message[name]
        fits = kinds is _ANY or type(value) in kinds
        if not fits or (name in _LISTS_OF_TEXT and any(type(item) is not str for item in value)):
            raise ProtocolError(f"a malformed {name!r}")
    if message.get("status", "ok") not in _STATUSES or not 0 <= message.get("standby", 0) < 2**31:
        raise ProtocolError("a value out of range")
    checked: Message = message
    return checked


_LONG, _SAMPLE = 1 << 20, 4096
_HEADER = Struct("qq")
"""A long text's length and the highest character of its range, or zeros before any other value."""
# CPython stores a string in the narrowest of these: bytes a character, and the matching encoding.
_RANGES = {
    0x7F: (1, "ascii"),
    0xFF: (1, "latin-1"),
    0xFFFF: (2, "utf-16-le"),
    0x10FFFF: (4, "utf-32-le"),
}


def send(tree: Any, line: socket.socket) -> None:
    """`tree` is what `values.encode` gives."""
    line.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    if type(tree) is str and len(tree) >= _LONG and (highest := _range_of(tree)):
        line.sendall(_HEADER.pack(len(tree), highest))
        line.sendall(_characters(tree, highest))
    else:
        line.sendall(_HEADER.pack(0, 0))
        line.sendall(marshal.dumps(tree))


def receive(descriptor: int) -> Any:
    """For the worker alone: nothing here may ever read what a worker wrote."""
    with open(descriptor, "rb") as line:
        length, highest = _HEADER.unpack(line.read(_HEADER.size))
        if not length:
            return marshal.loads(line.read())
        blank = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_ssize_t, ctypes.c_uint32)
        text = blank(("PyUnicode_New", ctypes.pythonapi))(length, highest)
        room = _characters(text, highest)
        if advice := getattr(
            mmap, "MADV_HUGEPAGE", None
        ):  # Touching new pages is most of the cost.
            start = ctypes.c_void_p(id(text) - id(text) % mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(start, ctypes.c_size_t(len(room)), advice)
        if line.readinto(room) != len(room):
            raise EOFError("the context was cut short")
        return text


def _range_of(text: str) -> int | None:
    """Found by reading the start of the string each way. None unless exactly one way is right."""
    if sys.implementation.name != "cpython":
        return None
    fitting = []
    for highest in [0x7F] if text.isascii() else [0xFF, 0xFFFF, 0x10FFFF]:
        width, encoding = _RANGES[highest]
        stored = _characters(text, highest, _SAMPLE)
        expected = text[:_SAMPLE].encode(encoding, "ignore")
        if stored == expected and sys.getsizeof(text) > width * len(text):
            fitting.append(highest)
    return fitting[0] if len(fitting) == 1 else None


def _characters(text: str, highest: int, count: int | None = None) -> memoryview:
    """The memory that holds them. It is valid only while `text` lives."""
    width = _RANGES[highest][0]
    header = sys.getsizeof(chr(highest) * 2) - 3 * width  # Two characters and a terminator.
    size = width * (count or len(text))
    return memoryview((ctypes.c_char * size).from_address(id(text) + header)).cast("B")
