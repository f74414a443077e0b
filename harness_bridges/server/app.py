"""`rlm-memory serve`: the REST API, MCP and the health checks, as one application."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp

from rlm_memory import __version__
from rlm_memory.errors import InputError, RLMMemoryError, StoreError
from rlm_memory.harness_bridges.server import mcp as mcp_http
from rlm_memory.harness_bridges.server.errors import error_json, error_response
from rlm_memory.harness_bridges.server.gate import Gate
from rlm_memory.harness_bridges.server.listening import listen
from rlm_memory.harness_bridges.server.routes import (
    Visiting,
    cells,
    clients,
    memories,
    reply,
    sessions,
    transfer,
)
from rlm_memory.harness_bridges.server.service import SHARED_HEADER, USER_HEADER, Service
from rlm_memory.harness_bridges.server.telemetry import log_as_json, logger
from rlm_memory.settings import Settings

_DESCRIPTION = (
    "Persistent memory for AI agents that they query by writing Python. The token fixes the user. "
    f"A service token names one in `{USER_HEADER}`, and may name users to read too in "
    f"`{SHARED_HEADER}`."
)
_CODES = {404: "not_found", 405: "method_not_allowed"}
_SHOWN_FAULTS = 3


@dataclass
class ErrorCause:
    code: str
    message: str


@dataclass
class ErrorReply:
    error: ErrorCause


@dataclass
class Identity:
    user: str
    shared: list[str]
    writable: list[str]
    read_only: bool
    token_id: str
    version: str


@dataclass
class Health:
    status: str


def me(visitor: Visiting) -> Response:
    """Whose memories this request reaches, and with what rights."""
    return reply(visitor.rights._asdict() | {"token_id": visitor.grant.id, "version": __version__})


def make_app(
    service: Service, pages: Sequence[Route], run_command: Callable[..., object]
) -> ASGIApp:
    mcp: Any = mcp_http.make_app(service.settings)
    app = FastAPI(
        title="rlm-memory",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,  # Those pages load their scripts from another site.
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        lifespan=lambda _: mcp.router.lifespan_context(mcp),
        generate_unique_id_function=lambda route: route.name,
        responses={
            code: {"model": ErrorReply, "description": "A failure"} for code in ("4XX", "5XX")
        },
        # Its own records would hold queries and errors' texts. The gate makes ours.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.run_command = run_command
    v1 = APIRouter()
    v1.get("/me", response_model=Identity)(me)
    subjects = (memories, sessions, cells, transfer, clients)
    for router in (v1, *(subject.router for subject in subjects)):
        app.include_router(router, prefix="/v1")
    app.router.routes += [*mcp.routes, *pages]
    _add_health(app, service)
    _add_error_handlers(app, service)
    _describe_tokens(app)
    return Gate(app, service, lambda path: path.split("/")[1:2] in (["v1"], ["mcp"]))


def _add_health(app: FastAPI, service: Service) -> None:
    @app.get("/healthz", tags=["health"])
    async def healthz() -> Health:
        """The process answers."""
        return Health("ok")

    @app.get("/readyz", tags=["health"])
    def readyz() -> Health:
        """The embedder has loaded, the database answers, and the server is not stopping."""
        if service.draining.is_set() or not service.warm.is_set():
            raise StoreError(f"the server is {'stopping' if service.warm.is_set() else 'starting'}")
        try:
            service.store.revision()
        except StoreError:  # Anyone may ask here, so the cause is not told.
            raise StoreError("the database does not answer") from None
        return Health("ok")


def _add_error_handlers(app: FastAPI, service: Service) -> None:
    async def ours(request: Request, error: Exception) -> Response:
        response = error_response(error, service.settings.home)
        # Not being ready yet is no failure, and a load balancer asks all through each start.
        expected = request.url.path == "/readyz" and not service.warm.is_set()
        if isinstance(error, RLMMemoryError) and response.status_code >= 500 and not expected:
            logger.warning("a request failed", exc_info=error)
        return response

    async def invalid(request: Request, error: Any) -> Response:
        if isinstance(error.body, bytes) and error.body:
            message = "send the body with `Content-Type: application/json`, as `curl --json` does"
        else:
            faults = sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            message = "; ".join(map(_fault, faults[:_SHOWN_FAULTS]))
        return await ours(request, InputError(message))

    async def refused(request: Request, error: Any) -> Response:
        status, message = error.status_code, str(error.detail)
        if status in _CODES:
            message = f"{request.method} {request.url.path:.200} is no route; see /openapi.json"
        text = error_json(_CODES.get(status, "invalid"), message)
        return Response(text, status, error.headers, "application/json")

    app.add_exception_handler(RLMMemoryError, ours)
    app.add_exception_handler(Exception, ours)  # It then goes on to the gate, which logs it.
    app.add_exception_handler(RequestValidationError, invalid)
    app.add_exception_handler(HTTPException, refused)


def _fault(error: dict[str, Any]) -> str:
    if error["type"] == "json_invalid":
        return f"the body is not JSON: {error['ctx']['error']} at character {error['loc'][-1]}"
    place = ".".join(str(part) for part in error["loc"][1:] or error["loc"])
    told = {
        "extra_forbidden": "there is no such field; see /openapi.json",
        "missing": "it is needed",
    }
    return f"{place:.200}: {told.get(error['type'], error['msg'])}"


def _describe_tokens(app: FastAPI) -> None:
    """FastAPI knows nothing of the gate, so the schema is told of it here."""
    generate = app.openapi
    user = {"name": USER_HEADER, "in": "header", "schema": {"type": "string"}}
    user["description"] = "With a service token, whom the request is for."

    def described() -> dict[str, Any]:
        schema = generate()
        if "securitySchemes" not in schema["components"]:
            schema["components"]["securitySchemes"] = {
                "token": {"type": "http", "scheme": "bearer"}
            }
            for path, methods in schema["paths"].items():
                for operation in methods.values() if path.startswith("/v1/") else ():
                    operation["security"] = [{"token": []}]
                    operation.setdefault("parameters", []).append(user)
        return schema

    app.openapi = described  # type: ignore[method-assign]


def serve(
    settings: Settings,
    host: str,
    port: int,
    *,
    read_only: bool,
    ready: Callable[[str], None],
    pages: Callable[[Service], Sequence[Route]],
    run_command: Callable[..., object],
) -> None:
    """`ready` is given the address once connections are accepted. `pages` makes the web app."""
    log_as_json()
    if settings.repl.jail == "off":
        logger.warning("repl.jail is off, so cells and questions are refused")
    with Service(settings, read_only=read_only) as service:
        app = make_app(service, pages(service), run_command)
        listen(app, service, (host, port), ready, settings.server.drain_seconds)
