"""The kernel's sockets, and signed messages over them."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import zmq
from jupyter_client.session import Session

from rlm_memory.repl.wire.values import well_formed

Content = dict[str, Any]
Socket = zmq.Socket[bytes]

_log = logging.getLogger(__name__)
_LINGER_MS = 500


@dataclass(frozen=True)
class KernelRequest:
    socket: Socket
    route: list[bytes]
    header: Content
    content: Content
    metadata: Content

    @property
    def kind(self) -> str:
        return str(self.header["msg_type"])

    @property
    def id(self) -> str:
        return str(self.header["msg_id"])


class Channels:
    """Bound as a connection file says. Any thread may publish; each other socket has one thread."""

    def __init__(self, connection: Mapping[str, Any]) -> None:
        self._connection = connection
        self._context = zmq.Context()
        self._lock = threading.Lock()
        self._session = Session(
            key=connection["key"].encode(),
            signature_scheme=connection.get("signature_scheme") or "hmac-sha256",
            username="kernel",
        )
        self._iopub = self._bind(zmq.PUB, "iopub")
        self._stdin = self._bind(zmq.ROUTER, "stdin")
        self.heartbeat = self._bind(zmq.REP, "hb")
        self.control = self._bind(zmq.ROUTER, "control")
        self.shell = self._bind(zmq.ROUTER, "shell")

    def receive(self, socket: Socket) -> KernelRequest | None:
        """The next message, or None if it is malformed or not signed with the key."""
        frames = socket.recv_multipart()
        try:
            with self._lock:
                route, signed = self._session.feed_identities(frames)
                message = self._session.deserialize(signed)
            parts = [dict(message[part]) for part in ("header", "content", "metadata")]
        except Exception as error:  # noqa: BLE001 - no message may end the kernel.
            _log.warning("dropped a message (%s)", type(error).__name__)
            return None
        return KernelRequest(socket, route, *parts)

    def reply(self, request: KernelRequest, content: Content, kind: str = "") -> None:
        kind = kind or request.kind.removesuffix("_request") + "_reply"
        with self._lock:
            self._session.send(
                request.socket, kind, _sendable(content), request.header, request.route
            )

    def publish(self, kind: str, content: Content, request: KernelRequest | None = None) -> None:
        parent = request.header if request else None
        with self._lock:
            self._session.send(self._iopub, kind, _sendable(content), parent, kind.encode())

    def close(self) -> None:
        self._context.destroy(_LINGER_MS)

    def _bind(self, kind: int, name: str) -> Socket:
        socket: Socket = self._context.socket(kind)
        if secret := self._connection.get("curve_secretkey"):
            socket.curve_secretkey = secret.encode()
            socket.curve_server = True
        if kind == zmq.ROUTER:
            # A front end that reconnects under its old identity takes its place back.
            socket.router_handover = 1
        transport = self._connection["transport"]
        joint = "-" if transport == "ipc" else ":"
        socket.bind(
            f"{transport}://{self._connection['ip']}{joint}{self._connection[f'{name}_port']}"
        )
        return socket


def _sendable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sendable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sendable(item) for item in value]
    return well_formed(value) if isinstance(value, str) else value
