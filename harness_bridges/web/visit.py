"""One request of a signed-in person: what it asks for, and the ways to answer it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from rlm_memory import MemoryStore
from rlm_memory.env import browsing
from rlm_memory.errors import InputError, RLMMemoryError
from rlm_memory.harness_bridges.server.errors import describe
from rlm_memory.harness_bridges.server.service import Visitor
from rlm_memory.harness_bridges.web.jobs import Jobs
from rlm_memory.harness_bridges.web.rendering import html_response

_FOLDERS = re.compile(r"(?<![\w:/.])(?:<home>|~)?/(?:[^\s/,;]+/)+")
_NUMBER = re.compile("[0-9]{1,15}")
_LAST_PAGE = 1_000


@dataclass
class Visit:
    request: Request
    visitor: Visitor
    form: FormData
    jobs: Jobs
    local: bool

    @cached_property
    def store(self) -> MemoryStore:
        """The user's own memories, without any that are shared with them."""
        return self.visitor.reader()

    @property
    def writable(self) -> bool:
        return not self.visitor.rights.read_only

    @property
    def page(self) -> int:
        return min(self.number("page") or 1, _LAST_PAGE)

    @property
    def back(self) -> str:
        """The page that the form was on."""
        return own_path(self.text("back"))

    def text(self, name: str) -> str:
        """A part of the path, a field of the form, or one of the query. Empty if there is none."""
        given = self.form if self.request.method == "POST" else self.request.query_params
        value = self.request.path_params.get(name) or given.get(name)
        return value.replace("\r\n", "\n") if isinstance(value, str) else ""

    def number(self, name: str) -> int | None:
        if (text := self.text(name)) and not _NUMBER.fullmatch(text):
            raise InputError(f"{name} must be a whole number, not {text!r:.40}")
        return int(text) if text else None

    def url(self, **changes: object) -> str:
        """This page's, with its query changed. None takes a field out."""
        url = urlsplit(address(self.request))
        return _with_query(url.path, url.query, changes)

    def discreet(self, text: str) -> str:
        """`text` without the folders of any path, which may be this server's."""
        return text if self.local else _FOLDERS.sub("", text)

    def explain(self, error: BaseException) -> tuple[int, str]:
        """The status and the message."""
        status, _, message = describe(error, self.store.settings.home)
        ours = self.local and isinstance(error, RLMMemoryError)
        return status, str(error) if ours else self.discreet(message)

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        change = self.request.query_params.get("changed", "")
        latest = browsing.log(self.store, 1, int(change) + 1) if _NUMBER.fullmatch(change) else []
        done = next((each for each in latest if each.change.id == int(change)), None)
        now = self.store.clock().astimezone(self.store.settings.zone)
        return html_response(template, status, visit=self, now=now, done=done, **values)

    def go_back(self, change: int | None = None) -> Response:
        """To the page that the form names, which then offers to undo `change`."""
        url = urlsplit(self.back)
        target = _with_query(url.path, url.query, {"changed": change})
        return RedirectResponse(target + f"#{url.fragment}" * bool(url.fragment), 303)


Handler = Callable[[Visit], Response]


def address(request: Request) -> str:
    """The path and query as they were sent. `request.url` mistakes a `?` in an id for the query."""
    sent = request.scope["raw_path"] + b"?" + request.scope["query_string"]
    return str(sent.decode(errors="replace").removesuffix("?"))


def own_path(target: str) -> str:
    """`target` if it leads to this site, or else the overview."""
    return target if re.fullmatch(r"/(?![/\\])[!-\[\]-~]*", target) else "/"


def _with_query(path: str, query: str, changes: dict[str, Any]) -> str:
    fields = dict(parse_qsl(query)) | {"changed": None} | changes
    kept = urlencode({name: value for name, value in fields.items() if value})
    return f"{path}?{kept}" if kept else path
