"""Writing, reading, searching and erasing memories."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from rlm_memory import MemoryStore, arguments
from rlm_memory.env import requests
from rlm_memory.env.records import MAX_TEXT
from rlm_memory.env.selection import Selection
from rlm_memory.errors import ConfigError, InputError, NotFoundError
from rlm_memory.harness_bridges.server.routes import (
    Body,
    Limit,
    QueryBody,
    Time,
    Visiting,
    Writing,
    body_of,
    reply,
)
from rlm_memory.harness_bridges.server.telemetry import measured
from rlm_memory.memory import Change, Hit, Memory

if TYPE_CHECKING:
    MemoryBody = Body
    UpdateBody = Body
    FilterBody = Body
else:
    MemoryBody = body_of(arguments.MemoryFields)
    UpdateBody = body_of(arguments.UpdateFields)
    FilterBody = body_of(arguments.FilterArguments)

router = APIRouter(tags=["memories"])

_OWNER = "A shared user, to work on their memories in place of your own."
Owner = Annotated[str | None, Query(description=_OWNER)]


class NewMemory(MemoryBody):
    content: str
    user_id: str | None = Field(None, description=_OWNER)


class NewMemories(Body):
    records: list[NewMemory] = Field(max_length=1000)


class MemoryUpdate(UpdateBody):
    content: str | None = None


class Listing(QueryBody):
    limit: Limit = 100
    cursor: str | None = None
    """The `next_cursor` of the page before."""
    order: Literal["newest", "oldest"] = "newest"
    user_id: str | None = Field(None, description=_OWNER)
    key: str | None = None
    type: list[str] | None = None
    tags: list[str] | None = None
    status: list[str] | None = None
    pool: str | None = None
    project: str | None = None
    session_id: str | None = None
    since: str | None = None
    until: str | None = None


class Recall(FilterBody):
    limit: Limit = 100
    order: Literal["newest", "oldest", "importance"] = "newest"


class Search(FilterBody):
    query: str = Field(max_length=100_000)
    top_k: Limit | None = None
    around: int = Field(0, ge=0, le=100)
    tokens: int | None = Field(None, ge=1, le=1_000_000)
    recursive: bool = False
    explain: bool = True
    semantic: bool | None = None
    touch: bool = True


class Erasure(Body):
    about: str | None = None
    session_id: str | None = None
    project: str | None = None
    before: Time | None = None
    dry_run: bool = False
    expected: list[str] | None = None
    """The ids that a dry run listed. If more would go now, nothing does."""


class ForgetAbout(Erasure):
    about: str


class Purge(Erasure):
    id: Annotated[str, Field(max_length=MAX_TEXT)] | None = None
    everything: bool = False
    """All of the user's memories, and their tokens."""


class Undo(Body):
    change: Annotated[int, Field(ge=0, lt=2**62)] | Annotated[str, Field(max_length=MAX_TEXT)]


@dataclass
class MemoryList:
    memories: list[Memory]


@dataclass
class MemoryPage:
    memories: list[Memory]
    next_cursor: str | None


@dataclass
class SearchResults:
    hits: list[Hit]
    text: str | None
    """With `around` or `tokens`, the hits as text for a prompt."""


@dataclass
class Counted:
    count: int


@dataclass
class Forgotten:
    id: str
    forgotten: bool
    """False if it was out of use already."""


@dataclass
class PurgeReply:
    memories: int
    backups: int
    """How many of the operator's backups may still hold what was erased."""
    selection: Selection
    dry_run: bool


@dataclass
class ChangeList:
    changes: list[Change]


@router.post("/memories", response_model=Memory)
def add(writes: Writing, body: NewMemory) -> Response:
    """Store a memory. A duplicate is merged, and a plain reversal supersedes what it reverses."""
    return writes.apply(lambda store: store.add(**body.given()), body.user_id)


@router.post("/memories/batch", response_model=MemoryList)
def add_many(writes: Writing, body: NewMemories) -> Response:
    """Store all of the records or none."""
    if len(owners := {each.user_id for each in body.records}) > 1:
        raise InputError("the records of a batch must all have the same user_id, or none")
    records = [each.given() for each in body.records]
    return writes.apply(lambda store: MemoryList(store.add_many(records)), *owners)


@router.get("/memories", response_model=MemoryPage)
def list_memories(visitor: Visiting, query: Annotated[Listing, Query()]) -> Response:
    """One user's memories, a page at a time. `next_cursor` is null on the last page."""
    store, newest = visitor.reader(query.user_id), query.order == "newest"
    filters = query.given("limit", "cursor", "order")
    return reply(MemoryPage(*requests.page(store, query.limit, query.cursor, newest, filters)))


@router.get("/memories/{id}", response_model=Memory)
def get(visitor: Visiting, id: str) -> Response:
    """A current memory."""
    return reply(visitor.store.get(id) or _missing(id, "current memory"))


@router.get("/memories/{id}/versions", response_model=MemoryList)
def versions(visitor: Visiting, id: str) -> Response:
    """Every version, oldest first, after those of what it superseded."""
    return reply(MemoryList(visitor.store.versions(id) or _missing(id)))


@router.get("/memories/{id}/around", response_model=MemoryList)
def around(visitor: Visiting, id: str, n: Annotated[int, Query(ge=0, le=100)] = 2) -> Response:
    """A memory with the `n` turns on each side of it."""
    return reply(MemoryList(visitor.store.around(id, n)))


@router.patch("/memories/{id}", response_model=Memory)
def update(writes: Writing, id: str, body: MemoryUpdate, user_id: Owner = None) -> Response:
    """Make a new version. With `expected_version`, it is a 409 if another writer was first."""
    if user_id is None:
        writes.visitor.store.check_own(id)
    return writes.apply(lambda store: store.update(id, **body.given()), user_id)


@router.delete("/memories/{id}", response_model=Forgotten)
def forget(writes: Writing, id: str, user_id: Owner = None) -> Response:
    """Take a memory, and what was derived from it, out of use. It can be restored."""

    def write(store: MemoryStore) -> Forgotten:
        return Forgotten(id, store.forget(id) if store.versions(id) else _missing(id))

    if user_id is None:
        writes.visitor.store.check_own(id)
    return writes.apply(write, user_id)


@router.post("/memories/{id}/restore", response_model=Memory)
def restore(writes: Writing, id: str, user_id: Owner = None) -> Response:
    """Make a forgotten or superseded memory current again."""
    return writes.apply(lambda store: store.restore(id), user_id)


@router.post("/search", response_model=SearchResults)
def search(visitor: Visiting, body: Search) -> Response:
    """The best matches by meaning and keyword, among the memories that pass the filters."""
    settings = visitor.store.settings
    if body.recursive and not (settings.model or settings.sub_model):
        raise ConfigError("a recursive search needs a model, and this server has none")
    with measured("search"):
        hits = visitor.store.search(**body.given())
    return reply(SearchResults(hits, str(hits) if body.around or body.tokens else None))


@router.post("/recall", response_model=MemoryList)
def recall(visitor: Visiting, body: Recall) -> Response:
    """The first memories that pass the filters, the shared ones included."""
    return reply(MemoryList(visitor.store.recall(body.limit, **body.given("limit"))))


@router.post("/count", response_model=Counted)
def count(visitor: Visiting, body: FilterBody) -> Response:
    """How many memories pass the filters."""
    return reply(Counted(visitor.store.count(**body.given())))


@router.post("/forget", response_model=Selection)
def forget_about(writes: Writing, body: ForgetAbout) -> Response:
    """Forget every memory with the words of `about`, its source turns, and what came of them."""
    store = writes.visitor.writer()
    return writes.apply_slow(lambda: store.forget_about(**body.given()), repeatable=True)


@router.post("/purge", response_model=PurgeReply)
def purge(writes: Writing, body: Purge) -> Response:
    """Erase for good a memory, everything of the user's, or what fits all the other fields."""
    visitor = writes.visitor
    store = visitor.writer()

    def erase() -> PurgeReply:
        purged = store.purge(**body.given())
        if not purged.dry_run:
            visitor.service.repls.stop_user(visitor.rights.user)
        return PurgeReply(purged.memories, len(purged.backups), purged.selection, purged.dry_run)

    return writes.apply_slow(erase, repeatable=True)


@router.get("/changes", response_model=ChangeList)
def changes(visitor: Visiting, limit: Limit = 100, memory_id: str | None = None) -> Response:
    """The log of changes, newest first."""
    return reply(ChangeList(visitor.store.changes(limit, memory_id=memory_id)))


@router.post("/undo", response_model=ChangeList)
def undo(writes: Writing, body: Undo) -> Response:
    """Take back one change by its id, or a whole batch, such as an import, by its name."""
    store = writes.visitor.writer()
    return writes.apply_slow(lambda: ChangeList(store.undo(body.change)), repeatable=True)


def _missing(id: str, what: str = "memory") -> Any:
    raise NotFoundError(f"there is no {what} {id!r:.80}")
