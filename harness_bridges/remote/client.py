"""Requests to `rlm-memory serve`, through the standard library, which a hook can afford."""

import hashlib
import json
import os
import re
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import date
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import IO, Any
from urllib.parse import urlsplit

from rlm_memory.env import projects
from rlm_memory.errors import CancelledError, ConfigError, RLMMemoryError
from rlm_memory.settings import Settings

_CONNECT_SECONDS, _CANCEL_POLL_SECONDS = 5.0, 0.1
_USER_HEADER = "X-Memory-User"


class ServerError(RLMMemoryError):
    """`status` is that of the server's refusal, or None if no whole answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """One user's access to one server. Safe to share between threads.

    `timeout` is the longest silence to sit through. `folder` holds what this machine keeps for
    that server: the token, and what could not be sent yet.
    """

    def __init__(
        self, url: str, settings: Settings, timeout: float | None = None, token: str = ""
    ) -> None:
        self.url, self.settings, self.timeout = _checked(url), settings, timeout
        name = hashlib.sha256(f"{self.url} {settings.user}".encode()).hexdigest()[:24]
        self.folder = settings.home / f"{settings.agent}.servers" / name
        self.token_file = self.folder / "token"
        self._token = token

    @property
    def token(self) -> str:
        """Read each time, so that a long-lived host takes up a new one."""
        token = self._token or self.given_token or self.saved_token
        if not token:
            raise ConfigError(
                f"there is no token for {self.url}. Make one on the server with "
                "`rlm-memory tokens new --user NAME`, and put it in RLM_MEMORY_TOKEN"
            )
        if not (token.isascii() and token.isprintable()) or " " in token:
            raise ConfigError("the token must be one word, as the server printed it")
        return token

    @property
    def given_token(self) -> str:
        """RLM_MEMORY_TOKEN, unless RLM_MEMORY_URL shows that it is another server's."""
        meant = os.environ.get("RLM_MEMORY_URL", "").strip().rstrip("/")
        return os.environ.get("RLM_MEMORY_TOKEN", "").strip() if meant in ("", self.url) else ""

    @property
    def saved_token(self) -> str:
        try:
            return self.token_file.read_text(encoding="utf-8-sig", errors="replace").strip()
        except FileNotFoundError:
            return ""

    def call(
        self, path: str, body: dict[str, Any] | IO[bytes] | None = None, **options: Any
    ) -> Any:
        """GET, or with a `body` POST, and the JSON that comes back. `options` are `opened`'s."""
        sent = as_json(body).encode() if isinstance(body, dict) else body
        with self.opened(path, sent, **options) as response:
            raw = response.read()
        try:
            return json.loads(raw)
        except ValueError:
            raise ServerError(f"{self.url} does not answer as an rlm-memory server") from None

    def last_event(self, path: str, body: dict[str, Any]) -> Any:
        """The outcome of work that is streamed, so that no proxy takes it for a dead request."""
        name = b""
        with self.opened(path, as_json(body | {"stream": True}).encode()) as response:
            for field, _, value in (line.strip().partition(b": ") for line in response):
                if field == b"event":
                    name = value
                elif field == b"data" and name == b"error":
                    raise ServerError(json.loads(value)["error"]["message"])
                elif field == b"data" and name != b"progress":
                    return json.loads(value)
        raise ServerError(f"{self.url} did not finish its answer")

    @contextmanager
    def opened(
        self,
        path: str,
        body: bytes | IO[bytes] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        cancel: threading.Event | None = None,
        method: str | None = None,
    ) -> Iterator[HTTPResponse]:
        """A successful response, to read as it comes. No redirect is followed with the token."""
        address = urlsplit(self.url)
        sent = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        if self.settings.user != "default":
            sent[_USER_HEADER] = self.settings.user.encode().decode("latin-1")
        kind = HTTPSConnection if address.scheme == "https" else HTTPConnection
        with closing(kind(address.netloc, timeout=self.timeout or _CONNECT_SECONDS)) as connection:
            try:
                connection.connect()
            except OSError as error:
                raise ServerError(f"cannot reach {self.url}: {error.strerror or error}") from None
            connection.sock.settimeout(self.timeout)
            with _hanging_up(connection.sock, cancel), self._reporting(cancel):
                # A server that refuses a body stops reading it, and its answer says why.
                with suppress(BrokenPipeError, ConnectionResetError):
                    method = method or ("GET" if body is None else "POST")
                    connection.request(
                        method, address.path + path, body, {**sent, **(headers or {})}
                    )
                with connection.getresponse() as response:
                    if response.status >= 300:
                        raise self._refusal(response)
                    yield response
                    if response.length:  # Reading in pieces ends quietly where a body is cut off.
                        raise HTTPException(f"{response.length:,} bytes are missing")

    def project(self, folder: projects.Folder) -> str | None:
        """The folder's project, by the name that the server knows its repository by."""
        path = projects.project_of(folder)
        if path is None or not projects.is_repository(path):
            return path
        name, changed = projects.placed(self.call("/v1/project-names")["names"], path)
        if changed:
            try:
                self.call("/v1/project-names", {"names": changed})
            except ServerError as error:
                if error.status != 403:
                    raise
                # A read-only token cannot note a new clone, but can use its project's name.
                return next((row["project"] for row in changed if row["name"] == name), name)
        return name

    @contextmanager
    def _reporting(self, cancel: threading.Event | None) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise  # Of the caller's own output.
        except (HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
            if cancel and cancel.is_set():
                raise CancelledError("the call was cancelled") from None
            raise ServerError(f"{self.url} did not finish its answer: {error}") from None

    def _refusal(self, response: HTTPResponse) -> ServerError:
        try:
            message = str(json.loads(response.read(2**20))["error"]["message"])
        except (ValueError, LookupError, TypeError):
            moved = response.getheader("Location")
            answer = f"{response.status} {response.reason}" + (f", to {moved}" if moved else "")
            return ServerError(f"{self.url} answered {answer}", response.status)
        if response.status == 401:
            message = f"{self.url} refused the token: {message}"
        return ServerError(message, response.status)


def as_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=_plain)
    return re.sub("[\ud800-\udfff]", "\ufffd", text)  # A host may cut a character in half.


def _plain(value: object) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


def _checked(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url := url.strip().rstrip("/"))
        if "@" in parts.netloc or parts.query:
            raise ConfigError("the server's URL must hold no credentials; use RLM_MEMORY_TOKEN")
        plain = url.isascii() and url.isprintable() and " " not in url and not parts.fragment
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise ConfigError("the server's URL must be like http://127.0.0.1:8765, with no credentials")


@contextmanager
def _hanging_up(link: socket.socket, cancel: threading.Event | None) -> Iterator[None]:
    """Hanging up is how the server is told to stop."""
    done = threading.Event()

    def watch(cancel: threading.Event) -> None:
        while not done.wait(_CANCEL_POLL_SECONDS):
            if cancel.is_set():
                with suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)

    if cancel:
        threading.Thread(target=watch, args=(cancel,), daemon=True).start()
    try:
        yield
    finally:
        done.set()
