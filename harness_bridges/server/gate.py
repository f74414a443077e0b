"""What every request passes first: the token, the limits, the error shape and the log."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from weakref import WeakValueDictionary

from anyio import to_thread
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rlm_memory.errors import CancelledError, InputError, RLMMemoryError
from rlm_memory.harness_bridges.server.errors import (
    TooLargeError,
    UnauthorizedError,
    error_response,
)
from rlm_memory.harness_bridges.server.service import (
    SHARED_HEADER,
    USER_HEADER,
    Service,
    Visitor,
)
from rlm_memory.harness_bridges.server.telemetry import logger, measured

_THREADS = 256
_AT_ONCE = 16  # Of one user's requests. The rest wait, and leave the threads to other users.
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_CLIENT_LEFT = 499


class Gate:
    """Where `needs_token` says so of a path, `scope["visitor"]` is who the request comes from."""

    def __init__(self, app: ASGIApp, service: Service, needs_token: Callable[[str], bool]) -> None:
        self._app, self._service, self._needs_token = app, service, needs_token
        self._places: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            to_thread.current_default_thread_limiter().total_tokens = _THREADS
            return await self._app(scope, receive, send)
        headers, status, started = Headers(scope=scope), 0, time.perf_counter()

        path, home = scope["path"], self._service.settings.home

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        with measured("request", headers) as attributes:
            try:
                await self._pass(scope, headers, receive, noting_status)
            except ClientDisconnect:
                pass
            except asyncio.CancelledError:  # It outlasted the drain, and the loop is ending.
                stopped = CancelledError("the server stopped before this request had finished")
                if not status:
                    await error_response(stopped, home)(scope, receive, noting_status)
            except Exception as error:  # noqa: BLE001 (every failure gets the one shape)
                response = error_response(error, home)
                if response.status_code >= 500 or not isinstance(error, RLMMemoryError):
                    logger.exception("a request failed")
                if not status:
                    await response(scope, receive, noting_status)
            fields = {
                "http.request.method": scope["method"] if scope["method"] in _METHODS else "_OTHER",
                "http.route": _route(path, scope),
                "http.response.status_code": status or _CLIENT_LEFT,
            }
            attributes |= fields | ({"error.type": str(status)} if status >= 500 else {})
            fields["ms"] = round((time.perf_counter() - started) * 1000, 1)
            if visitor := scope.get("visitor"):
                fields |= {"user": visitor.rights.user, "token": visitor.grant.id}
            logger.info("request", extra={"fields": fields})
        return None

    async def _pass(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as stack:
            if self._needs_token(scope["path"]):
                visitor = scope["visitor"] = await to_thread.run_sync(self._admit, headers)
            receive = await self._limited(scope["path"], headers, receive)
            # An MCP client listens with a GET for as long as it is connected.
            if "visitor" in scope and (scope["method"], scope["path"]) != ("GET", "/mcp"):
                places = self._places.setdefault(visitor.rights.user, asyncio.Semaphore(_AT_ONCE))
                await stack.enter_async_context(places)
            await self._app(scope, receive, send)

    def _admit(self, headers: Headers) -> Visitor:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise UnauthorizedError(
                "send the header `Authorization: Bearer TOKEN`; `rlm-memory tokens new` makes one"
            )
        users = _texts(headers, USER_HEADER)
        if len(users) > 1:
            raise InputError(f"{USER_HEADER} was sent more than once")
        shared = [
            name.strip() for each in _texts(headers, SHARED_HEADER) for name in each.split(",")
        ]
        return self._service.admit(
            token.strip(), users[0] if users else None, [*filter(None, shared)]
        )

    async def _limited(self, path: str, headers: Headers, receive: Receive) -> Receive:
        """Refuses a body that is too large: at once if it says its length, or else as it comes."""
        setting = "import_mb" if path in ("/v1/import", "/import") else "body_mb"
        megabytes, seen = getattr(self._service.settings.server, setting), 0
        refusal = TooLargeError(f"the request is over {megabytes:g} MB (server.{setting})")
        if int(headers.get("content-length", 0)) > megabytes * 2**20:
            raise refusal

        async def counting() -> Message:
            nonlocal seen
            message = await receive()
            seen += len(message.get("body", b""))
            if seen > megabytes * 2**20:
                raise refusal
            return message

        if "transfer-encoding" not in headers or setting == "import_mb":
            return counting
        # Read here, because the frameworks would turn the refusal into an error of their own.
        waiting = [await counting()]
        while waiting[-1].get("more_body"):
            waiting.append(await counting())
        waiting.reverse()

        async def replaying() -> Message:
            return waiting.pop() if waiting else await receive()

        return replaying


def _route(path: str, scope: Scope) -> str:
    """The route's pattern, since a path or a query may hold anything. FastAPI omits its prefix."""
    pattern: str = getattr(scope.get("route"), "path", "")
    return f"/v1{pattern}" if pattern and path.startswith("/v1/") else pattern


def _texts(headers: Headers, name: str) -> list[str]:
    try:
        return [value.encode("latin-1").decode() for value in headers.getlist(name)]
    except UnicodeError:
        raise InputError(f"{name} must be UTF-8") from None
