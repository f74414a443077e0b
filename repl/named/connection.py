"""One request and its reply in Jupyter's wire format.

A kernel is started with jupyter_client, and any jupyter_client can talk to it. Importing that
package costs more than all the rest of a warm command, so single requests are framed here.
"""

import hmac
import json
import os
from datetime import UTC, datetime
from typing import Any, Self

import zmq

from rlm_memory import errors
from rlm_memory.errors import RLMMemoryError, SandboxError
from rlm_memory.repl.named.files import ConnectionInfo, socket_path

Content = dict[str, Any]

_DELIMITER = b"<IDS|MSG>"
_LOST = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
# A reply sent just before the kernel exits can arrive after the disconnection.
_LATE_REPLY_MS = 100


class KernelGoneError(SandboxError):
    """The kernel exited before it replied."""


class KernelConnection:
    """A connection to one channel of a kernel, for one thread."""

    def __init__(self, connection: ConnectionInfo, channel: str) -> None:
        self._key = connection["key"].encode()
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._events: zmq.Socket[bytes] = self._socket.get_monitor_socket(_LOST)
        self._socket.connect(f"ipc://{socket_path(connection, channel)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.disable_monitor()
        self._events.close(0)
        self._socket.close(0)

    def send(self, kind: str, content: Content, metadata: Content | None = None) -> str:
        """Returns the message's id."""
        id = os.urandom(16).hex()
        header = {
            "msg_id": id,
            "session": id,
            "msg_type": kind,
            "username": "rlm-memory",
            "date": datetime.now(UTC).isoformat(),
            "version": "5.3",
        }
        parts = [json.dumps(part).encode() for part in (header, {}, metadata or {}, content)]
        self._socket.send_multipart([_DELIMITER, self._sign(parts), *parts])
        return id

    def receive(self, seconds: float | None = None) -> Content | None:
        """The reply's content, or None if it takes longer. Raises `KernelGoneError`."""
        ready = zmq.select([self._socket, self._events], [], [], seconds)[0]
        if not ready:
            return None
        if not self._socket.poll(_LATE_REPLY_MS):
            raise KernelGoneError("the REPL exited")
        _, signature, *parts = self._socket.recv_multipart()
        if not hmac.compare_digest(signature, self._sign(parts)):
            raise SandboxError("the REPL's reply was not signed with its key")
        content: Content = json.loads(parts[3])
        return content

    def hung_up(self, seconds: float) -> bool:
        """Wait for the kernel to close this connection."""
        return bool(self._events.poll(int(seconds * 1000)))

    def _sign(self, parts: list[bytes]) -> bytes:
        return hmac.new(self._key, b"".join(parts), "sha256").hexdigest().encode()


def request(
    connection: ConnectionInfo,
    channel: str,
    kind: str,
    content: Content,
    seconds: float | None = None,
) -> Content | None:
    """The reply, or None after `seconds`. An error in the kernel is raised here."""
    with KernelConnection(connection, channel) as kernel:
        kernel.send(kind, content)
        reply = kernel.receive(seconds)
    if reply and reply["status"] not in ("ok", "aborted"):
        raise as_error(reply)
    if reply and reply["status"] == "aborted":
        raise KernelGoneError("the REPL exited")
    return reply


def as_error(failure: Content) -> RLMMemoryError:
    """The error that a reply's `ename` and `evalue` describe."""
    kind = getattr(errors, failure["ename"], None)
    if isinstance(kind, type) and issubclass(kind, RLMMemoryError):
        return kind(failure["evalue"])
    return SandboxError(f"{failure['ename']}: {failure['evalue']}")
