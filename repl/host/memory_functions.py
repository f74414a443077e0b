"""The store as a cell sees it. The scope is the store's own: no argument can widen it."""

from collections.abc import Mapping, Sequence
from dataclasses import fields as dataclass_fields
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from rlm_memory.env.evidence.listing import Room
from rlm_memory.env.evidence.outline import outline
from rlm_memory.env.evidence.results import Page, hits_page, search_page, turns_beside
from rlm_memory.env.kinds import FUNCTION
from rlm_memory.env.lifecycle.standing import bearing_on
from rlm_memory.env.outdated import correction_marks
from rlm_memory.env.preview import Preview, besides
from rlm_memory.env.records import checked_count
from rlm_memory.env.redaction import redact
from rlm_memory.env.snapshot.cache import rows_of, update_for
from rlm_memory.env.snapshot.updates import Position
from rlm_memory.env.staging import Staging
from rlm_memory.env.trust import CopyFinder
from rlm_memory.errors import InputError, PermissionDeniedError, suggest
from rlm_memory.memory import Change, Hit, Link, Memory, Session, ToolCall
from rlm_memory.repl.host_function import HostCall, HostReply
from rlm_memory.repl.wire.values import encode

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

READING = (
    *("memory_search", "outline", "memory_recall", "memory_recall_recent", "memory_recall_by_type"),
    *("memory_get", "around", "versions", "as_of", "links", "changes"),
)
WRITING = ("memory_store", "memory_update", "memory_forget")
# Identity, trust and the store's own bookkeeping are not a cell's to set.
_WRITABLE = (
    *("type", "importance", "key", "tags", "pool", "project", "metadata", "confidence", "tier"),
    *("pinned", "session_id", "seq", "role", "speaker", "source", "created_at", "valid_from"),
    "expires_at",
)
_MOST_HITS, _MOST_ROWS, _PAGE = 10_000, 200_000, 5_000


class MemoryFunctions:
    """The host functions that read and write the store, bound to one cell's staged writes."""

    def __init__(self, store: "Store", staging: Staging, *, read_only: bool) -> None:
        self._store, self._staging, self._read_only = store, staging, read_only
        self._calls: list[ToolCall] = []

    def memory_search(
        self,
        call: HostCall,
        query: str,
        top_k: int | None = None,
        *,
        around: int = 0,
        tokens: int | None = None,
        **filters: Any,
    ) -> HostReply:
        """The best matches by meaning and by keyword, as a DataFrame: ten, or as many as print in
        `tokens`. `around` adds that many turns on each side. Filters: role, speaker, type,
        session_id, since, until and more.

        The others: tags, project, pool, tier, source, before, min_importance, metadata={...}. A
        list means any of its values. Filters choose the hits, not the turns beside them. Rows are
        best first, with `score`, `marks` and the printed `snippet`; `content` is always whole. With
        `around` they are in reading order, and `hit` tells which matched. To count or to list all
        matches, use `grep` or `memories`.
        """
        top_k = filters.pop("limit", filters.pop("k", top_k))
        if top_k is None and tokens is None:
            top_k = self._store.settings.search.top_k
        if not (top_k is None or (isinstance(top_k, int) and 0 <= top_k <= _MOST_HITS)):
            raise InputError(
                f"top_k must be a whole number up to {_MOST_HITS:,}, not {top_k!r:.40}"
            )
        find, room = partial(self._search, query, filters), self._room(tokens)
        rules = partial(bearing_on, self._store, query, project=None)
        if around or tokens is not None or top_k is None:
            beside = turns_beside(self._store, around, filters)
            page = search_page(find, query, top_k, room, beside, rules)
        else:
            # The frame keeps every hit, even those that printing folds or has no room for.
            hits = find(top_k)
            page = hits_page(hits, query, room, rules)
            shown = {row.id: row.passage for row in page.rows}
            rows = [replace(hit, passage=shown.get(hit.id, hit.passage)) for hit in hits]
            page = Page(rows, page.text)
        self._touch([row for row in page.rows if not row.neighbour])
        extra: dict[str, list[Any]] = {"score": [row.score for row in page.rows]}
        extra["marks"] = ["; ".join([*row.marks, *["weak"] * row.weak]) for row in page.rows]
        if around:
            extra["hit"] = [not row.neighbour for row in page.rows]
        if filters.get("explain"):
            extra["explanation"] = [dict(row.explanation) for row in page.rows]
        return _page_frame(
            page, {"tokens": tokens and room.tokens, "around": int(around or 0)}, extra
        )

    def outline(
        self, call: HostCall, query: str | None = None, tokens: int = 2000, **filters: Any
    ) -> HostReply:
        """A subject's course over time: the sessions that bear on it, in order, with a line for
        each distinct thing where it first came up. For summaries, and for what came before what.

        With no query it covers everything. It takes the filters of `memory_search`, and shows what
        people said unless `role`, `speaker` or `type` asks for other rows. The result is a
        DataFrame of those rows, oldest first. It is a selection, so never count from it.
        """
        if not isinstance(query, str | None):
            raise InputError(f"the query must be text, not {query!r:.80}")
        room = self._room(tokens)
        page = outline(self._store, query and query.strip(), room, filters)
        marks = ["; ".join(row.marks) for row in page.rows]
        return _page_frame(page, {"tokens": tokens and room.tokens}, {"marks": marks})

    def memory_recall(self, call: HostCall, **criteria: Any) -> HostReply:
        """The memories that pass the filters, newest first, as a DataFrame.

        Takes the filters of `memory_search`, `limit`, and `order`: newest, oldest or importance.
        """
        if criteria.get("limit") is None:
            criteria["limit"] = _MOST_ROWS + 1
        return _bounded(self._view().recall(**criteria))

    def memory_recall_recent(self, call: HostCall, n: int = 10) -> HostReply:
        """The `n` newest memories."""
        return self.memory_recall(call, limit=n)

    def memory_recall_by_type(
        self, call: HostCall, type: str, limit: int | None = None
    ) -> HostReply:
        """The newest memories of one type."""
        return self.memory_recall(call, type=type, limit=limit)

    def memory_get(
        self, call: HostCall, id: str | None = None, *, key: str | None = None
    ) -> HostReply:
        """One memory in full, or None. Its fields read as `m.content` or as `m["content"]`."""
        memory = self._view().get(_id(id) if key is None else id, key=key)
        if memory is None:
            return HostReply(None)
        self._touch([memory])
        return HostReply(encode(memory), "record")

    def around(self, call: HostCall, id: str, n: int = 2) -> HostReply:
        """A memory with the `n` turns before and after it, in order. `id` may be several ids."""
        view, wanted = self._view(), takewhile(lambda _: not call.cancelled.is_set(), _ids(id))
        found = {near.id: near for each in wanted for near in view.around(each, n)}
        return _bounded(list(found.values()))

    def versions(self, call: HostCall, id: str) -> HostReply:
        """Every version of a memory, oldest first."""
        found = self._view().versions(_id(id))
        # An earlier version is stored with the status that it had then.
        latest = {each.id: each.version for each in found}
        return _bounded(
            [
                replace(each, status="superseded")
                if each.status == "current" and each.version < latest[each.id]
                else each
                for each in found
            ]
        )

    def as_of(self, call: HostCall, time: Any, recorded: bool = False) -> HostReply:
        """`memories` as it stood at a time; with `recorded=True`, what the store knew by then."""
        return _bounded(self._view().as_of(time, bool(recorded)))

    def links(self, call: HostCall, id: str | None = None, kind: str | None = None) -> HostReply:
        """Links between memories (from_id, kind, to_id): all of them, or those at one memory.

        `derived_from` leads from a summary or an observation to its sources, and `superseded_by`
        from a retired memory to the one that replaced it. Others: `conflicts_with`, `repeats`.
        """
        view = self._view()
        if id is None:
            return _plain_frame(Link, view.links(kind=kind))
        ends = view.links(from_id=_id(id), kind=kind) + view.links(to_id=_id(id), kind=kind)
        return _plain_frame(Link, ends)

    def changes(self, call: HostCall, id: str | None = None, limit: int | None = 50) -> HostReply:
        """The log of committed changes with their reasons, newest first: all, or one memory's."""
        memory_id = None if id is None else _id(id)
        return _plain_frame(Change, self._store.changes(limit, memory_id=memory_id))

    def memory_store(
        self,
        call: HostCall,
        content: str,
        type: str | None = None,
        importance: float | None = None,
        **fields: Any,
    ) -> HostReply:
        """Save a memory and return its id. Writes commit only if the cell succeeds.

        Types: fact (the default), preference, decision, lesson, commitment, relationship, episode.
        Importance is from 0 to 1. Other fields: key (storing under it again makes a new version),
        tags, pool, metadata, created_at, expires_at (a time, or "7d"), and sources, the ids of the
        memories that it comes from.
        """
        sources = _ids(fields.pop("sources")) if fields.get("sources") is not None else []
        fields.pop("sources", None)
        record = self._writable(fields | {"type": type, "importance": importance})
        content, copied = self._screened(content)
        record |= {"content": content} | ({"trusted": False} if copied else {})
        return HostReply(self._staging.add(record, sources + copied), wrote=True)

    def memory_update(
        self, call: HostCall, id: str, content: str | None = None, **fields: Any
    ) -> HostReply:
        """Give a memory new content or fields, and return its id. The old version is kept."""
        content, copied = self._screened(content)
        fields = self._writable(fields) | ({"trusted": False} if copied else {})
        self._staging.update(_id(id), content, fields)
        return HostReply(_id(id), wrote=True)

    def memory_forget(self, call: HostCall, id: str) -> HostReply:
        """Take a memory, and what was derived from it, out of use. False if there is none."""
        self._writable({})
        return HostReply(self._staging.forget(_id(id)), wrote=True)

    def table(self, call: HostCall, position: Any, seen: Any) -> HostReply:
        """What the worker's replica of `memories` lacks, and the cell's own writes since `seen`."""
        seen, preview = checked_count("seen", seen), self._staging.preview()
        pending, seen = preview.rows_after(seen) if preview else ([], 0)
        update, descriptor = update_for(self._store.own, _position(position))
        return HostReply([update, pending, seen], descriptor=descriptor)

    def shared_table(self, call: HostCall, owner: Any, position: Any) -> HostReply:
        """The same for the memories of one of the users that this one reads."""
        if not (isinstance(owner, str) and owner in self._store.shared):
            raise PermissionDeniedError(f"the memories of {owner!r:.80} are not shared with you")
        update, descriptor = update_for(self._store.shared[owner], _position(position))
        return HostReply(update, descriptor=descriptor)

    def marks(self, call: HostCall, ids: Any) -> HostReply:
        """For `grep`, which runs in the worker: the marks of the rows that have any."""
        marks: dict[str, str] = {}
        with self._store.db.reading() as connection:
            for owner in (*self._store.shared, self._store.settings.user):
                marks |= correction_marks(connection, owner, _ids(ids))
        return HostReply(encode(marks))

    def sessions(self, call: HostCall) -> HostReply:
        return _plain_frame(Session, self._view().sessions())

    def save(self, call: HostCall, name: str, source: str) -> HostReply:
        fields = {"type": FUNCTION, "key": f"{FUNCTION}:{name}", "importance": 0.3}
        record = self._writable(fields) | {"content": source}
        return HostReply(self._staging.add(record, []), wrote=True)

    def saved(self, call: HostCall, names: list[str] | None) -> HostReply:
        """The sources of the saved functions with these names, or of all. Only trusted ones."""
        keys = None if names is None else [f"{FUNCTION}:{name}" for name in names]
        # Never another user's, whose code would run with the rights of this one.
        stored = self._store.own.recall(_MOST_HITS, type=FUNCTION, key=keys)
        found = {memory.id: memory for memory in stored} | self._staging.written
        sources = {
            each.key.partition(":")[2]: each.content
            for each in found.values()
            if each and each.trusted and each.type == FUNCTION and each.key
            if keys is None or each.key in keys
        }
        return HostReply(encode(sources))

    def actions(self, call: HostCall, start: Any) -> HostReply:
        """A page of `actions`, since all of them may be more than one message can hold."""
        if start == 0:
            self._calls = self._store.actions()
        first = checked_count("start", start)
        return _plain_frame(ToolCall, self._calls[first : first + _PAGE])

    def _view(self) -> "Store | Preview":
        """The store, with the cell's own writes."""
        return self._staging.preview() or self._store

    def _search(self, query: str, filters: dict[str, Any], count: int) -> list[Hit]:
        def find(count: int) -> list[Hit]:
            return self._store.search(query, count, touch=False, **filters)

        if (preview := self._staging.preview()) is None:
            return find(count)
        hits = besides(preview.written, count, find)
        best = max((hit.score for hit in hits), default=1.0)
        narrowing = {k: v for k, v in filters.items() if k not in ("explain", "semantic")}
        return [*preview.matches(query, count, best, narrowing), *hits][:count]

    def _room(self, tokens: Any) -> Room:
        return Room.of(tokens, self._store.settings.repl.output_chars * 8 // 10)

    def _screened(self, content: Any) -> tuple[Any, list[str]]:
        """`content` without credentials, and the untrusted memory that it copies, if any."""
        if not isinstance(content, str):
            return content, []
        content = redact(content)
        source = self._copies.untrusted_source(content)
        return content, [source] if source and self._staging.get(source) else []

    @cached_property
    def _copies(self) -> CopyFinder:
        return CopyFinder(self._store)

    def _touch(self, used: Sequence[Memory]) -> None:
        self._store.touch(memory.id for memory in used)

    def _writable(self, fields: dict[str, Any]) -> dict[str, Any]:
        if self._read_only:
            raise PermissionDeniedError(
                "this REPL is read-only; hand back what should be saved with keep(...)"
            )
        for name in (name for name in fields if name not in _WRITABLE):
            hint = suggest(name, _WRITABLE)
            raise InputError(f"a cell cannot set {name!r:.80}. {hint} Put your own in metadata.")
        return fields


def _position(given: Any) -> Position | None:
    position = None if given is None else Position(*given)
    if not all(type(part) is int and 0 <= part < 2**63 for part in position or ()):
        raise InputError("a position is three whole numbers")
    return position


def _page_frame(page: Page, facts: dict[str, Any], extra: dict[str, list[Any]]) -> HostReply:
    extra["snippet"] = [row.passage or row.content for row in page.rows]
    value = {"rows": rows_of(page.rows), "extra": extra, "page": facts | {"text": page.text}}
    return HostReply(value, "memories")


def _plain_frame(kind: type, items: Sequence[Any]) -> HostReply:
    """A frame with a column for each field of the dataclass `kind`."""
    names = [field.name for field in dataclass_fields(kind)]
    columns = {name: [getattr(item, name) for item in items] for name in names}
    return HostReply(encode(columns), "columns")


def _bounded(found: list[Memory]) -> HostReply:
    if len(found) > _MOST_ROWS:
        raise InputError(f"that is over {_MOST_ROWS:,} rows; filter `memories` instead")
    return HostReply({"rows": rows_of(found), "extra": {}}, "memories")


def _ids(value: Any) -> list[str]:
    """From an id or a row, or from a list, a column or a frame of them."""
    if hasattr(value, "columns"):
        value = value["id"].tolist() if "id" in value.columns else [None]
    elif hasattr(value, "tolist"):
        value = value.to_dict() if "id" in value.index else value.tolist()
    ids = []
    for item in value if isinstance(value, list | tuple | set) else [value]:
        id = item.get("id") if isinstance(item, Mapping) else item
        if not isinstance(id, str):
            raise InputError(f"expected a memory's id, from the `id` column, not {item!r:.80}")
        ids.append(id)
    return ids


def _id(value: Any) -> str:
    if len(ids := _ids(value)) != 1:
        raise InputError(f"this takes one id, not {len(ids)}; write a loop")
    return ids[0]
