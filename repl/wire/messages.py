"""What goes over a jail's sockets: the supervisor's commands, and a worker's checked messages."""

import json
from struct import Struct
from types import NoneType
from typing import Any

SPAWN = Struct("qq")
"""Fork a worker with these limits on processes and on bytes. Its descriptors are attached."""
ROLL_BACK = Struct("qq")
"""The ids of a standby and its worker: kill all but the standby, and say how the worker ended."""
REPORT = Struct("qqq")
"""The reply to both: the new worker's id or 0, the old one's fatal signal, an index in `LIMITS`."""
LIMITS = ("", "memory", "processes")
"""The limit that the supervisor found exceeded, if any."""
Message = dict[str, Any]

HEADER = Struct(">I")
_MAX_BYTES = 256 << 20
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
    if _too_large(data):
        raise ValueError(
            f"{len(data) >> 20} MB of data is too much to cross the sandbox's boundary at once. "
            "Pass fewer rows or columns."
        )
    return HEADER.pack(len(data)) + data


class Inbox:
    """Turns untrusted bytes into checked messages, or raises `ProtocolError`."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def feed(self, data: bytes) -> None:
        self._bytes += data
        if len(self._bytes) > 2 * _MAX_BYTES:
            raise ProtocolError("it sent more than the host asked for")

    def take(self) -> Message | None:
        """The next message, or None until all of it has come."""
        if len(self._bytes) < HEADER.size:
            return None
        (size,) = HEADER.unpack_from(self._bytes)
        if size > _MAX_BYTES:
            raise ProtocolError(f"a message of {size:,} bytes")
        if len(self._bytes) < (end := HEADER.size + size):
            return None
        body = self._bytes[HEADER.size : end]
        del self._bytes[:end]
        if _too_large(body):
            raise ProtocolError("a message with too many parts")
        try:
            return _checked(json.loads(body.decode()))
        except (ValueError, RecursionError):
            raise ProtocolError("a message that is not JSON") from None


def _too_large(data: bytes | bytearray) -> bool:
    if len(data) <= _MAX_CONTAINERS:
        return False
    containers = data.count(b"[") + data.count(b"{")
    return len(data) > _MAX_BYTES or containers > _MAX_CONTAINERS or data.count(b",") > _MAX_COMMAS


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
