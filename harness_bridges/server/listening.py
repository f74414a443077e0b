"""Listens on an address until a signal comes, and then lets the requests in progress finish."""

import signal
import socket
import sys
from collections.abc import Callable
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from rlm_memory.errors import ConfigError
from rlm_memory.harness_bridges.server.service import Service

# Longer than proxies keep an idle connection, so that they never send on one that is closing.
_KEEP_ALIVE_SECONDS = 75


class _DrainingServer(uvicorn.Server):
    service: Service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.service.draining.set()
        super().handle_exit(sig, frame)


def listen(
    app: ASGIApp,
    service: Service,
    address: tuple[str, int],
    ready: Callable[[str], None],
    drain_seconds: int,
) -> None:
    """`ready` is given the URL once connections are accepted."""
    host, port = address
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {error}") from None
    # Without this, a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )
    server = _DrainingServer(config)
    server.service = service
    # Uvicorn raises the signal again when it has stopped, and the store must still close.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with listener:
        ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        server.run([listener])
