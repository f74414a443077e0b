"""MCP over streamable HTTP, for many users. A token is needed even on loopback, which is shared."""

from collections.abc import Callable

from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette

from rlm_memory.env import access_tokens
from rlm_memory.errors import ConfigError
from rlm_memory.harness_bridges.mcp.server import Context, make_server
from rlm_memory.harness_bridges.server.gate import Gate
from rlm_memory.harness_bridges.server.hosts import VisitorToolbox
from rlm_memory.harness_bridges.server.listening import listen
from rlm_memory.harness_bridges.server.service import Service
from rlm_memory.harness_bridges.tools import Toolbox
from rlm_memory.settings import Settings

_GRACE_SECONDS = 3


def make_app(settings: Settings, local_host: str | None = None) -> Starlette:
    """It must stand behind a `Gate`. Without a `local_host` it is one of several servers, so it
    keeps no sessions, and takes whatever name a proxy calls it by."""

    def toolbox_for(context: Context) -> Toolbox:
        assert context.request is not None
        return VisitorToolbox(context.request.scope["visitor"], local=local_host is not None)

    server, largest = make_server(toolbox_for), int(settings.server.body_mb * 2**20)
    if local_host is not None:
        return server.streamable_http_app(host=local_host, max_request_body_size=largest)
    return server.streamable_http_app(
        stateless_http=True,
        max_request_body_size=largest,
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )


def serve(
    settings: Settings, host: str, port: int, *, read_only: bool, ready: Callable[[str], None]
) -> None:
    """`ready` is given the address once connections are accepted."""
    with Service(settings, read_only=read_only) as service:
        if not access_tokens.grants(service.store):
            raise ConfigError(
                "nobody has a token yet. Make one: rlm-memory mcp --user NAME --new-token"
            )
        app = Gate(make_app(settings, host), service, needs_token=lambda path: True)
        listen(app, service, (host, port), lambda url: ready(f"{url}/mcp"), _GRACE_SECONDS)
