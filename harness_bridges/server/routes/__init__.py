"""The routes under /v1, a module for each subject, and what they share.

A route is a function that calls the public API. Its body's model, its `response_model` and its
docstring make the OpenAPI schema. A body forbids what it does not name, so a request can reach no
argument of the Python API that is not listed here.
"""

import asyncio
import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_type_hints

from anyio import to_thread
from fastapi import Depends, Header, Request, Response
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic_core import to_json

from rlm_memory import MemoryStore, arguments
from rlm_memory.clock import TimeLike
from rlm_memory.env import requests
from rlm_memory.env.requests import IdempotencyKey
from rlm_memory.harness_bridges.server.service import Visitor

Result = TypeVar("Result")

Time = Annotated[
    str | float, Field(description="ISO 8601, epoch seconds, or words such as `last week` or `7d`.")
]
Texts = str | list[str]
Limit = Annotated[int, Field(ge=1, le=1000)]


class Body(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def given(self, *without: str) -> dict[str, Any]:
        """What the request sent, as keyword arguments."""
        return {name: getattr(self, name) for name in self.model_fields_set - set(without)}


class QueryBody(Body):
    """In a query string every value is text."""

    model_config = ConfigDict(strict=False)


def body_of(typed_dict: type) -> Any:
    """A model of the same keyword arguments, in the types that JSON has."""
    in_json: dict[Any, Any] = {
        arguments.Lines: Texts | None,
        arguments.Choice: str | list[str | None] | None,
        TimeLike | None: Time | None,
        get_type_hints(arguments.MemoryFields)["expires_at"]: Time | None,
    }
    hints = get_type_hints(typed_dict).items()
    fields: dict[str, Any] = {name: (in_json.get(kind, kind), None) for name, kind in hints}
    return create_model(typed_dict.__name__, __base__=Body, **fields)


def as_json(value: object) -> str:
    return to_json(value, inf_nan_mode="null").decode()


def reply(value: object) -> Response:
    """The store's values are right as they are, so FastAPI need not check them on the way out."""
    return Response(as_json(value), media_type="application/json")


async def _visitor(request: Request) -> Visitor:
    visitor: Visitor = request.scope["visitor"]
    return visitor


Visiting = Annotated[Visitor, Depends(_visitor)]


@dataclass(frozen=True)
class Writes:
    """Does a request's work once for each `Idempotency-Key`, and gives the reply."""

    visitor: Visitor
    key: IdempotencyKey | None

    def apply(self, write: Callable[[MemoryStore], object], owner: str | None = None) -> Response:
        """`write` is quick, and shares a transaction with the key."""
        store = self.visitor.writer(owner)
        with self.visitor.service.write_lock(store.settings.user):
            if self.key is None:
                return reply(write(store))
            return _marked(*requests.once(store, self.key, lambda: as_json(write(store))))

    def apply_slow(self, work: Callable[[], object], *, repeatable: bool) -> Response:
        """`work` takes transactions of its own. If `repeatable`, doing it again adds nothing."""
        if self.key is None or self.visitor.rights.read_only:
            return reply(work())
        done = requests.once_unlocked(
            self.visitor.store, self.key, lambda: as_json(work()), repeatable=repeatable
        )
        return _marked(*done)


def _marked(text: str, replayed: bool) -> Response:
    headers = {"Idempotent-Replayed": "true"} if replayed else {}
    return Response(text, headers=headers, media_type="application/json")


KeyHeader = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="Any text that is new for each write. A retry with it is not applied again.",
    ),
]


def writes_for(request: Request, key: str | None, body: bytes) -> Writes:
    visitor: Visitor = request.scope["visitor"]
    if not key:
        return Writes(visitor, None)
    asked = ascii((request.method, request.scope["path"], request.scope["query_string"]))
    # The rights count too, so that a token never gets a reply that was made for a stronger one.
    whole = hashlib.sha256(f"{asked}{visitor.rights!a}".encode() + body).hexdigest()
    # Keys of writes to a shared user are kept under that user, where the writers' must not meet.
    return Writes(visitor, IdempotencyKey(ascii((visitor.rights.user, key)), whole))


async def _writes(request: Request, key: KeyHeader = None) -> Writes:
    return writes_for(request, key, await request.body())


Writing = Annotated[Writes, Depends(_writes)]


async def until_client_leaves(
    request: Request, work: Callable[[threading.Event], Result]
) -> Result:
    """Runs `work` on a thread. Its event is set if the client hangs up or the server stops."""
    cancel = threading.Event()

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        cancel.set()

    watcher = asyncio.create_task(watch())
    try:
        return await to_thread.run_sync(work, cancel)
    finally:
        cancel.set()
        watcher.cancel()
