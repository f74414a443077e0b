"""Sends a REPL's `context` to its worker, on a socket of its own and with no limit on its size.

A long text goes from one string's memory straight into another's. Both processes run the same
Python, and encoding and decoding ten million tokens would take several times as long.
"""

import ctypes
import marshal
import mmap
import socket
import sys
from struct import Struct
from typing import Any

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


def send(tree: Any, stream: socket.socket) -> None:
    """`tree` is what `values.encode` gives."""
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    if type(tree) is str and len(tree) >= _LONG and (highest := _range_of(tree)):
        stream.sendall(_HEADER.pack(len(tree), highest))
        stream.sendall(_characters(tree, highest))
    else:
        stream.sendall(_HEADER.pack(0, 0))
        stream.sendall(marshal.dumps(tree))


def receive(descriptor: int) -> Any:
    """Only a worker may call this: it trusts its input, so the host must never use it."""
    with open(descriptor, "rb") as stream:
        length, highest = _HEADER.unpack(stream.read(_HEADER.size))
        if not length:
            return marshal.loads(stream.read())
        blank = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_ssize_t, ctypes.c_uint32)
        text = blank(("PyUnicode_New", ctypes.pythonapi))(length, highest)
        room = _characters(text, highest)
        # Touching new pages is most of the cost, so larger pages make the copy faster.
        if advice := getattr(mmap, "MADV_HUGEPAGE", None):
            start = ctypes.c_void_p(id(text) - id(text) % mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(start, ctypes.c_size_t(len(room)), advice)
        if stream.readinto(room) != len(room):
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
