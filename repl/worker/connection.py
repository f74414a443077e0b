"""The worker's end of its socket: calls to the host, and their results as a cell's values."""

import builtins
import json
import os
import socket
from typing import Any, TextIO

import pandas as pd

from rlm_memory import errors
from rlm_memory.env.snapshot import arrow
from rlm_memory.env.snapshot.frames import copying_on_write, in_zone, to_frame
from rlm_memory.errors import suggest
from rlm_memory.repl.wire.messages import HEADER, Message, frame
from rlm_memory.repl.wire.values import decode, plain
from rlm_memory.repl.worker import interrupts, pages, times

_EXTRA = {"snippet": "str", "marks": "str", "hit": "bool"}
_SHOWN_FIELDS = (
    "id key created_at type speaker session_id importance tags pool project metadata content"
)


class HostConnection:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)

    def send(self, kind: str, **fields: Any) -> None:
        data = memoryview(frame({"kind": kind, **fields}))
        while data:
            data = data[os.write(self.socket.fileno(), data) :]

    def receive(self) -> Message:
        """A descriptor that came with the message is under `descriptor`."""
        header, descriptors, _, _ = socket.recv_fds(self.socket, HEADER.size, 1)
        header += self._read(HEADER.size - len(header))
        message: Message = json.loads(self._read(*HEADER.unpack(header)))
        return message | {"descriptor": descriptors[0] if descriptors else None}

    def call(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Message:
        """Run a host function on encoded arguments, and raise here what it raised there."""
        with interrupts.allowed(False):
            self.send("call", name=name, args=args, kwargs=kwargs)
            reply = self.receive()
        if "raised" in reply:
            raise _rebuilt(*reply["raised"])
        return reply

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self.socket.recv_into(rest)):
                os._exit(0)
            rest = rest[count:]
        return data


class MemoryRow(dict[str, Any]):
    """One memory. Its fields read as `m.content` or as `m["content"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"a memory has no field {name!r}. {suggest(name, self)}")
        return self[name]

    def __repr__(self) -> str:
        fields = {name: self.get(name) for name in _SHOWN_FIELDS.split()}
        return repr({k: plain(v) for k, v in fields.items() if v not in (None, [], {})})


def to_value(reply: Message) -> Any:
    shape, value = reply["shape"], reply["value"]
    if shape == "memories":
        frame = to_frame(arrow.from_rows(value["rows"]))
        for name, column in value["extra"].items():
            frame[name] = pd.Series(column, dtype=None if column else _EXTRA.get(name, float))
        frame = copying_on_write(in_zone(frame, times.zone))
        return pages.remember(frame, **value["page"]) if "page" in value else frame
    value = decode(value)
    if shape == "columns":
        return pd.DataFrame({name: _column(name, items) for name, items in value.items()})
    return MemoryRow(value) if shape == "record" else value


def open_output() -> TextIO:
    """Each line goes to the host at once, so a cell that is killed loses none."""
    return open(1, "w", 1, "utf-8", "backslashreplace", "\n", closefd=False)


def _rebuilt(name: str, text: str) -> Exception:
    kind = getattr(errors, name, None) or getattr(builtins, name, None)
    if isinstance(kind, type) and issubclass(kind, Exception) and kind is not MemoryError:
        try:
            return kind(text)
        except TypeError:  # It takes more than a message.
            pass
    return RuntimeError(f"{name}: {text}")


def _column(name: str, items: list[Any]) -> "pd.Series[Any]":
    if name == "at" or name.endswith("_at"):
        return pd.Series(items, dtype=pd.DatetimeTZDtype("us", times.zone))
    kinds = set(map(type, items)) - {type(None)}
    if kinds == {int} and None in items:
        return pd.Series(items, dtype="Int64")
    return pd.Series(items, dtype="str" if kinds <= {str} else None)
