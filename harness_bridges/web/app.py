"""The web app's addresses, and what every request to one of them passes."""

from collections.abc import Awaitable, Callable
from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router

from rlm_memory.errors import InputError, NotFoundError, RLMMemoryError
from rlm_memory.harness_bridges.server.errors import UnauthorizedError, describe
from rlm_memory.harness_bridges.server.gate import Gate
from rlm_memory.harness_bridges.server.listening import listen
from rlm_memory.harness_bridges.server.service import Service
from rlm_memory.harness_bridges.web import bulk, console, corrections, memories, overview, sessions
from rlm_memory.harness_bridges.web.access import (
    Access,
    LocalAccess,
    ServerAccess,
    check_host,
    check_same_origin,
    cookie_name,
)
from rlm_memory.harness_bridges.web.jobs import Jobs
from rlm_memory.harness_bridges.web.rendering import MEDIA_TYPES, html_response, link, static_file
from rlm_memory.harness_bridges.web.visit import Handler, Visit, address, own_path
from rlm_memory.settings import Settings

_PAGES: dict[str, Handler] = {
    "GET /": overview.overview,
    "GET /memories": memories.browse,
    "GET /memories/{id:path}": memories.show,
    "POST /edit": memories.edit,
    "POST /pin": corrections.pin,
    "POST /forget": corrections.forget,
    "POST /restore": corrections.restore,
    "GET /conflicts": corrections.conflicts,
    "POST /conflicts": corrections.resolve,
    "GET /log": corrections.log,
    "POST /undo": corrections.undo,
    "GET /sessions": sessions.latest,
    "GET /sessions/{id:path}": sessions.transcript,
    "GET /injections": sessions.told,
    "POST /injections": sessions.give_verdict,
    "GET /import": bulk.import_form,
    "POST /import": bulk.import_file,
    "GET /erase": bulk.erase_form,
    "POST /erase": bulk.preview,
    "POST /erase/{id}": bulk.erase,
    "GET /console": console.console,
    "POST /console": console.submit,
    "POST /console/restart": console.restart,
    "GET /jobs/{id}": console.show_job,
    "POST /jobs/{id}/stop": console.stop,
    "GET /runs": console.runs,
    "GET /runs/{id}": console.trajectory,
    "GET /reports/{id}": console.report,
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_LARGEST_FIELD = 2**24
_DRAIN_SECONDS = 3


class WebApp:
    def __init__(self, service: Service, access: Access) -> None:
        self._service, self._access, self._jobs = service, access, Jobs()

    def routes(self) -> list[Route]:
        signed_in = {name: partial(self._visit, handler) for name, handler in _PAGES.items()}
        public = {
            "GET /static/{name}": _static,
            "GET /sign-in": self._sign_in,
            "POST /sign-in": self._sign_in,
            "POST /sign-out": _sign_out,
        }
        return [
            Route(path, partial(self._guarded, answer), methods=[method], name=name)
            for name, answer in (signed_in | public).items()
            for method, path in [name.split()]
        ]

    async def _guarded(
        self, answer: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        try:
            check_host(request, self._access)
            if request.method == "POST":
                check_same_origin(request)
            response = await answer(request)
        except UnauthorizedError:
            back = address(request) if request.method == "GET" else None
            response = RedirectResponse(link("/sign-in", back=back), 303)
        except RLMMemoryError as error:
            status, _, message = describe(error, self._service.settings.home)
            response = html_response("error.html", status, visit=None, code=status, message=message)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _visit(self, handler: Handler, request: Request) -> Response:
        token = request.cookies.get(cookie_name(request), "")
        visitor = request.scope["visitor"] = await run_in_threadpool(self._access.admit, token)
        visit = Visit(request, visitor, await _form(request), self._jobs, self._access.local)
        return await run_in_threadpool(_answer, handler, visit)

    async def _sign_in(self, request: Request) -> Response:
        """Only `ui` takes a token in a link: on a server, a proxy would log it."""
        fields = await _form(request) if request.method == "POST" else request.query_params
        back, token = own_path(str(fields.get("back", ""))), str(fields.get("token", "")).strip()
        page = partial(
            html_response, "sign_in.html", visit=None, local=self._access.local, back=back
        )
        if not token or not (request.method == "POST" or self._access.local):
            return page(401, message=None)
        token = self._access.exchange(token)
        try:
            await run_in_threadpool(self._access.admit, token)
        except UnauthorizedError as error:
            return page(401, message=str(error))
        except InputError:
            return page(401, message="a service token stands for no one person, and cannot sign in")
        response = RedirectResponse(back, 303)
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(cookie_name(request), token, httponly=True, secure=secure)
        return response


def server_routes(service: Service) -> list[Route]:
    """The pages, for `serve`."""
    return WebApp(service, ServerAccess(service)).routes()


def serve_locally(
    settings: Settings, port: int, *, read_only: bool, ready: Callable[[str, str], None]
) -> None:
    """The pages alone, on loopback. `ready` gets a link that signs in, and one for one use."""
    with Service(settings, read_only=read_only) as service:
        access = LocalAccess(service, read_only=read_only)
        app = Gate(Router(WebApp(service, access).routes()), service, lambda path: False)

        def announce(site: str) -> None:
            ready(*(site + link("/sign-in", token=each) for each in (access.token, access.once)))

        listen(app, service, ("127.0.0.1", port), announce, _DRAIN_SECONDS)


def _answer(handler: Handler, visit: Visit) -> Response:
    try:
        return handler(visit)
    except RLMMemoryError as error:
        status, message = visit.explain(error)
        return html_response("error.html", status, visit=visit, code=status, message=message)


async def _form(request: Request) -> FormData:
    if request.method != "POST":
        return FormData()
    try:
        return await request.form(max_files=1, max_part_size=_LARGEST_FIELD)
    except HTTPException as error:
        raise InputError(f"the form cannot be read: {error.detail}") from None


async def _static(request: Request) -> Response:
    if (name := request.path_params["name"]) not in MEDIA_TYPES:
        raise NotFoundError("there is no such file")
    lasting = {"Cache-Control": "max-age=31536000, immutable"}  # Its address holds its hash.
    return Response(static_file(name), media_type=MEDIA_TYPES[name], headers=lasting)


async def _sign_out(request: Request) -> Response:
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(cookie_name(request))
    return response
