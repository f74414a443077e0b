"""Cells, questions, and the REPLs that they run in."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from rlm_memory.errors import CancelledError, ConfigError, InputError, NotFoundError
from rlm_memory.harness_bridges.server.errors import describe, error_json
from rlm_memory.harness_bridges.server.routes import (
    Body,
    Visiting,
    Writing,
    as_json,
    reply,
    until_client_leaves,
)
from rlm_memory.harness_bridges.server.service import Visitor
from rlm_memory.harness_bridges.server.telemetry import logger, traced_steps
from rlm_memory.harness_bridges.tools.live import Rights
from rlm_memory.repl.result import Status
from rlm_memory.subcalls.schema import cell_schema
from rlm_memory.subcalls.trace import Event, Listener

router = APIRouter(tags=["cells"])

_EVENTS = "text/event-stream"
_HEARTBEAT_SECONDS = 5

ReplName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=100)]


class InRepl(Body):
    repl: ReplName | None = None
    """A REPL that keeps its variables between requests. Without it, a new one serves only this."""
    repl_id: str | None = None
    """An earlier reply's. If that REPL's variables are gone, nothing runs, and it is a 410."""
    read_only: bool = False

    def rights(self, visitor: Visitor) -> Rights:
        visitor.service.check_jail()
        if self.repl_id is not None and self.repl is None:
            raise InputError("repl_id needs the repl that it belongs to")
        return visitor.rights._replace(read_only=visitor.rights.read_only or self.read_only)


class Run(InRepl):
    code: str
    timeout: float | None = Field(None, gt=0)
    """Seconds, up to the server's `repl.timeout`."""


class Ask(InRepl):
    question: str = Field(min_length=1, max_length=1_000_000)
    answer_schema: dict[str, Any] | None = Field(None, alias="schema")
    """A JSON Schema that the answer must fit, without `pattern` or `$ref`."""
    stream: bool = False
    """The same as `Accept: text/event-stream`."""


@dataclass
class ReplReply:
    ok: bool
    text: str
    """All that a model or a person needs to read."""
    buffer: list[dict[str, Any]]
    usage: dict[str, Any]
    seconds: float
    repl_id: str | None
    fresh: bool
    """Whether the REPL started for this request, and so had no variables."""


@dataclass
class CellReply(ReplReply):
    status: Status
    output: str
    error: str
    echo: str
    buffer_text: str
    notes: list[str]
    final: dict[str, Any] | None
    change_id: int | None
    confined: bool
    images: list[str]


@dataclass
class AnswerReply(ReplReply):
    value: Any
    citations: list[str]
    rejected_citations: list[str]
    stop_reason: str
    error: str | None


@dataclass
class ReplState:
    name: str
    repl_id: str
    read_only: bool
    busy: bool
    idle_seconds: float


@dataclass
class ReplList:
    repls: list[ReplState]


@router.post("/run", response_model=CellReply)
async def run(request: Request, writes: Writing, body: Run) -> Response:
    """Run Python over the memories, in the sandbox. A cell that fails is a 200 with `ok` false.

    If the client hangs up, the cell is stopped and its writes are dropped.
    """
    visitor = writes.visitor
    rights, longest = body.rights(visitor), visitor.store.settings.repl.timeout
    timeout = min(body.timeout or longest, longest)

    def cell(cancel: threading.Event) -> dict[str, Any]:
        result, id, fresh = visitor.service.repls.run(
            visitor.store,
            rights,
            body.code,
            body.repl,
            cancel,
            repl_id=body.repl_id,
            timeout=timeout,
        )
        if cancel.is_set() and result.status == "interrupted":
            raise CancelledError("the cell was stopped, and wrote nothing")  # A retry may run it.
        return result.to_dict() | {
            "text": result.text(),
            "repl_id": body.repl and id,
            "fresh": fresh,
        }

    return await until_client_leaves(
        request, lambda cancel: writes.apply_slow(lambda: cell(cancel), repeatable=False)
    )


@router.post("/ask", response_model=AnswerReply, responses={200: {"content": {_EVENTS: {}}}})
async def ask(request: Request, writes: Writing, body: Ask) -> Response:
    """Have the server's model answer by writing code over the memories.

    As a stream, it sends `progress` events and then one `answer` or `error`. If the client hangs
    up, the run stops.
    """
    visitor = writes.visitor
    rights, rlm = body.rights(visitor), visitor.service.rlm
    if not visitor.store.settings.model:
        raise ConfigError("this server has no model; its operator sets `model` in config.toml")
    schema = None if body.answer_schema is None else cell_schema(body.answer_schema).json

    def answer(cancel: threading.Event, on_event: Listener) -> dict[str, Any]:
        found, id, fresh = visitor.service.repls.use(
            visitor.store,
            rights,
            body.repl,
            body.repl_id,
            cancel,
            lambda repl: rlm.ask(
                body.question,
                repl=repl,
                schema=schema,
                on_event=traced_steps(on_event),
                cancel=cancel,
            ),
        )
        data = {name: value for name, value in found.to_dict().items() if name != "trajectory"}
        return data | {"text": found.text(), "repl_id": body.repl and id, "fresh": fresh}

    def work(cancel: threading.Event, on_event: Listener = lambda event: None) -> Response:
        return writes.apply_slow(lambda: answer(cancel, on_event), repeatable=False)

    if not (body.stream or _EVENTS in request.headers.get("accept", "")):
        return await until_client_leaves(request, work)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_events(visitor, work), headers=headers, media_type=_EVENTS)


async def _events(
    visitor: Visitor, work: Callable[[threading.Event, Listener], Response]
) -> AsyncIterator[str]:
    loop, cancel = asyncio.get_running_loop(), threading.Event()
    waiting: asyncio.Queue[tuple[str, str]] = asyncio.Queue()

    def send(name: str, data: str) -> None:
        if not cancel.is_set():
            loop.call_soon_threadsafe(waiting.put_nowait, (name, data))

    def report(event: Event) -> None:
        step = {name: getattr(event, name) for name in ("phase", "kind", "id", "parent", "depth")}
        send("progress", as_json(step | {"text": str(event), "usage": event.spent.to_dict()}))

    def finish() -> None:
        try:
            send("answer", bytes(work(cancel, report).body).decode())
        except Exception as error:  # noqa: BLE001 (the status has been sent, so it is an event)
            status, code, message = describe(error, visitor.store.settings.home)
            if status >= 500:
                logger.exception("a question failed")
            send("error", error_json(code, message))

    running, name = asyncio.create_task(to_thread.run_sync(finish)), "progress"
    try:
        while name == "progress":
            try:
                name, data = await asyncio.wait_for(waiting.get(), _HEARTBEAT_SECONDS)
                yield f"event: {name}\ndata: {data}\n\n"
            except TimeoutError:
                yield ": working\n\n"
        await running
    finally:
        cancel.set()


@router.get("/repls", response_model=ReplList)
def list_repls(visitor: Visiting) -> Response:
    """The named REPLs that live in the server that answers."""
    now = time.monotonic()
    found = [
        ReplState(
            each.name or "",
            each.id,
            each.rights.read_only,
            bool(each.callers),
            0 if each.callers else round(now - each.used_at, 1),
        )
        for each in visitor.service.repls.within(visitor.rights)
    ]
    return reply(ReplList(found))


@router.delete("/repls/{name:path}", response_model=ReplList)
def stop_repl(visitor: Visiting, name: str) -> Response:
    """Stop a named REPL and any cell in it. The reply lists those that are left."""
    if not visitor.service.repls.stop(visitor.rights, name):
        raise NotFoundError(f"there is no REPL {name!r:.80} in this server")
    return list_repls(visitor)
