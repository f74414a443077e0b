"""Who a browser's request comes from, and whether another site made it."""

import secrets
from typing import Protocol
from urllib.parse import urlsplit

from starlette.requests import Request

from rlm_memory.env.access_tokens import Grant
from rlm_memory.errors import PermissionDeniedError
from rlm_memory.harness_bridges.server.errors import UnauthorizedError
from rlm_memory.harness_bridges.server.service import Service, Visitor
from rlm_memory.harness_bridges.tools.live import Rights

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Access(Protocol):
    local: bool
    """Whether the person owns this machine, and so may see its paths and its eval reports."""

    def admit(self, token: str) -> Visitor: ...

    def exchange(self, token: str) -> str:
        """What the cookie holds after a sign-in with `token`."""


class ServerAccess:
    """The server's own tokens. Each request checks its token again, so revoking one signs out."""

    local = False

    def __init__(self, service: Service) -> None:
        self._service = service

    def admit(self, token: str) -> Visitor:
        return self._service.admit(token)

    def exchange(self, token: str) -> str:
        return token


class LocalAccess:
    """Tokens that last as long as this process.

    `once` is for the link that starts the browser, since other accounts can read a command line.
    """

    local = True

    def __init__(self, service: Service, *, read_only: bool) -> None:
        user = service.settings.user
        self.token, self.once = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        grant = Grant("local", user, "ui", read_only, (), (), service.store.clock(), None)
        self._visitor = Visitor(service, grant, Rights(user, (), (), read_only), service.store)

    def admit(self, token: str) -> Visitor:
        if not _same(token, self.token):
            raise UnauthorizedError("that is not the token which `rlm-memory ui` printed")
        return self._visitor

    def exchange(self, token: str) -> str:
        if not _same(token, self.once):
            return token
        self.once = secrets.token_urlsafe(32)
        return self.token


def cookie_name(request: Request) -> str:
    """Browsers share a host's cookies among its ports, so two servers need two names."""
    return f"rlm_memory_{request.url.port or 0}"


def check_host(request: Request, access: Access) -> None:
    """Another site can point a name of its own at this machine, and would then count as ours."""
    try:
        url = urlsplit(f"//{request.headers.get('host', '')}")
        name, _ = url.hostname, url.port
    except ValueError:
        name = None
    if not name or (access.local and name not in _LOOPBACK):
        raise PermissionDeniedError("this server does not answer to that host name")


def check_same_origin(request: Request) -> None:
    """Browsers say where a form was sent from, in headers that no page can set."""
    if site := request.headers.get("sec-fetch-site"):
        ours = site == "same-origin"
    else:
        ours = request.headers.get("origin", "").partition("://")[2] == request.headers["host"]
    if not ours:
        raise PermissionDeniedError("this request came from another site, so nothing was done")


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
