"""Serves many users over streamable HTTP. A token is needed even on loopback, which is shared."""

import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing

import uvicorn
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from rlm_memory.env import access_tokens
from rlm_memory.errors import ConfigError
from rlm_memory.harness_bridges.mcp.server import Context, make_server
from rlm_memory.harness_bridges.tools import Toolbox
from rlm_memory.harness_bridges.tools.toolbox import ToolboxPool
from rlm_memory.settings import Settings

_WRITE = "write"
_GRACE_SECONDS = 3


class _Verifier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def verify_token(self, token: str) -> AccessToken | None:
        if (grant := access_tokens.grant_for(self._settings, token)) is None:
            return None
        scopes = [] if grant.read_only else [_WRITE]
        return AccessToken(token=token, client_id=grant.user, scopes=scopes)


def make_app(settings: Settings, pool: ToolboxPool, host: str, read_only: bool) -> ASGIApp:
    """The SDK's own `auth` option would advertise an OAuth server, and there is none."""

    def toolbox_for(context: Context) -> Toolbox:
        assert context.request is not None
        access = context.request.user.access_token
        return pool.toolbox(access.client_id, read_only or _WRITE not in access.scopes)

    app = make_server(toolbox_for).streamable_http_app(host=host)
    backend = BearerAuthBackend(_Verifier(settings))
    guarded = AuthenticationMiddleware(RequireAuthMiddleware(app, []), backend)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (app if scope["type"] == "lifespan" else guarded)(scope, receive, send)

    return route


def serve(
    settings: Settings, host: str, port: int, *, read_only: bool, ready: Callable[[str], None]
) -> None:
    """`ready` is given the address once connections are accepted."""
    if not access_tokens.grants(settings):
        raise ConfigError(
            "nobody has a token yet. Make one: rlm-memory mcp --user NAME --new-token"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {error}") from None
    with listener, closing(ToolboxPool(settings)) as pool:
        app = make_app(settings, pool, host, read_only)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE_SECONDS)
        ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/mcp")
        # Uvicorn raises the signal again when it has stopped, and the stores must still close.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        uvicorn.Server(config).run([listener])
