"""Import and export. Both pass through a nameless file, so their size costs no memory, and a slow
client holds no transaction open."""

import hashlib
import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Annotated, Any, Literal

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from rlm_memory.env import requests
from rlm_memory.env.importing.summary import ImportSummary
from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.server.importer import import_upload
from rlm_memory.harness_bridges.server.routes import KeyHeader, QueryBody, Visiting, writes_for

router = APIRouter(tags=["transfer"])

_CHUNK = 2**16
_MEDIA = {"jsonl": "application/x-ndjson", "csv": "text/csv"}
_FILE = {"schema": {"type": "string", "format": "binary"}}


class ImportOptions(QueryBody):
    name: str = Field("upload", pattern=r"^[^/\\\x00-\x1f]*[^./\\\x00-\x1f]$", max_length=200)
    """The file's name without its folder. It helps to tell the format, and becomes the source."""
    format: str | None = None
    column: list[str] = Field([])
    """FIELD=COLUMN, for a table whose columns have other names."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    timezone: str | None = None
    encoding: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$", max_length=40)
    skip_bad: bool = False
    dry_run: bool = False
    from_user: str | None = None
    """Of a file that holds several users' memories, whose to take. They become yours."""
    all_users: bool = False
    type: str | None = None
    pool: str | None = None
    project: str | None = None
    tags: list[str] = Field([])

    def arguments(self) -> dict[str, Any]:
        if not all("=" in each for each in self.column):
            raise InputError("column takes FIELD=COLUMN, such as content=Text")
        columns = dict(each.split("=", 1) for each in self.column)
        return self.given("name", "column") | {"columns": columns}


@router.post(
    "/import",
    response_model=ImportSummary,
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/octet-stream": _FILE}}
    },
)
async def import_file(
    request: Request,
    visitor: Visiting,
    options: Annotated[ImportOptions, Query()],
    key: KeyHeader = None,
) -> Response:
    """Import the file or zip that is the body. What was imported before is not added again."""
    store, arguments, digest = visitor.writer(), options.arguments(), hashlib.sha256()
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("send the file itself as the body, as `curl --data-binary @FILE` does")

    def work() -> dict[str, Any]:
        with visitor.service.import_places:
            summary = import_upload(store.settings, options.name, file, arguments)
        requests.wake_embedder(store)
        return summary.to_dict()

    with visitor.service.transferring(visitor.rights.user), _spool(visitor) as file:
        async for chunk in request.stream():
            digest.update(chunk)
            await to_thread.run_sync(file.write, chunk)
        writes = writes_for(request, key, digest.digest())
        return await to_thread.run_sync(partial(writes.apply_slow, work, repeatable=True))


@router.get(
    "/export",
    response_class=StreamingResponse,
    responses={200: {"content": dict.fromkeys(_MEDIA.values(), _FILE)}},
)
def export(
    visitor: Visiting, format: Literal["jsonl", "csv"] = "jsonl", forgotten: bool = False
) -> Response:
    """The user's own memories as they stand at one moment. JSON Lines imports again whole."""
    with visitor.service.transferring(visitor.rights.user), ExitStack() as stack:
        file = stack.enter_context(_spool(visitor))
        text = io.TextIOWrapper(file, "utf-8", newline="")
        visitor.reader().export(text, format=format, forgotten=forgotten)
        text.detach()
        headers = {"Content-Length": str(file.tell())}
        stack.pop_all()
    return StreamingResponse(_chunks(file), headers=headers, media_type=_MEDIA[format])


def _spool(visitor: Visiting) -> IO[bytes]:
    """In the home, since the usual temporary folder may be held in memory."""
    return tempfile.TemporaryFile(dir=visitor.store.settings.home)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, _CHUNK), b"")
