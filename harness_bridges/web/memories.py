"""Searching and browsing, a memory's own page, and editing it."""

from typing import Any

from starlette.responses import RedirectResponse, Response

from rlm_memory import Memory, MemoryStore
from rlm_memory.display.markup import showable
from rlm_memory.display.memories import about_signal, changed_fields, difference, highlighted
from rlm_memory.env import browsing, injections
from rlm_memory.env.context.occasions import dismissals
from rlm_memory.env.records import NOT_RELEVANT
from rlm_memory.errors import ConflictError, InputError, NotFoundError
from rlm_memory.harness_bridges.web.rendering import link
from rlm_memory.harness_bridges.web.visit import Visit
from rlm_memory.memory import DERIVED_FROM, STATUSES, SUPERSEDED_BY, TYPES

_PAGE, _RELATED = 30, 20
_FILTERS = ("type", "project", "tag", "session", "since", "until")
_SHOW: dict[str, dict[str, Any]] = {
    "pinned": {"pinned": True},
    "untrusted": {"trusted": False},
    "superseded": {"status": "superseded"},
    "forgotten": {"status": "forgotten"},
}


def browse(visit: Visit) -> Response:
    store, query, end = visit.store, visit.text("q").strip(), visit.page * _PAGE
    filters: dict[str, Any] = {name: visit.text(name) for name in _FILTERS if visit.text(name)}
    filters |= _SHOW.get(visit.text("show"), {})
    found, problem = list[Any](), None
    try:
        if query and "status" in filters:
            raise InputError("a search covers only what is current; clear it to list these")
        if query:
            # Looking is not using, and the page does not wait for the embedder to load.
            semantic = None if visit.visitor.service.warm.is_set() else False
            found = store.search(query, end + 1, touch=False, semantic=semantic, **filters)
        else:
            found = store.recall(end + 1, **filters)
    except InputError as error:
        problem = str(error)
    shown = found[end - _PAGE : end]
    return visit.render(
        "memories.html",
        422 if problem else 200,
        query=query,
        found=shown,
        excerpts=highlighted(shown, query) if query else None,
        more=len(found) > end,
        filtered=bool(filters),
        problem=problem,
        types=TYPES,
        views=list(_SHOW),
        projects=browsing.project_names(store),
        about_signal=about_signal,
    )


def show(visit: Visit) -> Response:
    memory = find(visit.visitor.store, visit.text("id"))
    if visit.text("edit"):
        return _editor(visit, memory, _editable(memory))
    store = visit.visitor.reader(memory.user_id)

    def linked(kind: str, **end: str) -> list[Memory]:
        ids = [x.to_id if "from_id" in end else x.from_id for x in store.links(kind=kind, **end)]
        return store.recall(_RELATED, id=ids, status=STATUSES, order="oldest")

    history = store.versions(memory.id)
    in_conversation = memory.seq is not None and memory.status != "forgotten"
    return visit.render(
        "memory.html",
        memory=memory,
        own=memory.user_id == visit.store.settings.user,
        conversation=store.around(memory.id, 3) if in_conversation else [],
        session=next(iter(store.sessions(memory.session_id)), None) if memory.session_id else None,
        versions=[
            (new, difference((old or new).content, new.content), changed_fields(old or new, new))
            for old, new in list(zip([None, *history], history, strict=False))[::-1][:_RELATED]
        ],
        sources=linked(DERIVED_FROM, from_id=memory.id),
        derived=linked(DERIVED_FROM, to_id=memory.id),
        successors=linked(SUPERSEDED_BY, from_id=memory.id),
        conflicts=[x for x in store.conflicts() if memory.id in (x.earlier.id, x.later.id)],
        told=injections.latest(visit.store, 5, memory_id=memory.id),
        dismissed=len(dismissals(memory)),
        metadata={k: v for k, v in memory.metadata.items() if k != NOT_RELEVANT},
    )


def edit(visit: Visit) -> Response:
    """Writes only the fields that the person changed. A refusal gives their text back."""
    store = visit.visitor.writer()
    memory = find(visit.store, visit.text("id"))
    seen = as_seen(visit, memory)
    typed = {name: visit.text(name) for name in _editable(seen)}
    try:
        changes = {k: _parsed(k, text) for k, text in typed.items() if text != _editable(seen)[k]}
        check_unchanged(seen, memory)
        with store.transaction("update") as writer:
            writer.update(memory.id, expected_version=memory.version, **changes)
    except ConflictError:
        memory = find(visit.store, memory.id)
        own = {name: text for name, text in typed.items() if text != _editable(seen)[name]}
        return _editor(visit, memory, _editable(memory) | own, 409, seen=seen)
    except (InputError, NotFoundError) as error:
        return _editor(visit, seen, typed, 422, problem=str(error))
    return RedirectResponse(link("/memories", memory.id, changed=writer.change_id), 303)


def find(store: MemoryStore, id: str) -> Memory:
    """Whatever its status."""
    if not (found := store.recall(1, id=id, status=STATUSES)):
        raise NotFoundError(f"there is no memory {id!r:.80}")
    return found[0]


def as_seen(visit: Visit, memory: Memory) -> Memory:
    """The version that the form was made from."""
    wanted = (memory.id, visit.number("version"))
    for each in visit.store.versions(memory.id):
        if (each.id, each.version) == wanted:
            return each
    raise InputError("the form names no version of this memory; open its page again")


def check_unchanged(seen: Memory, memory: Memory) -> None:
    """A new version that only moved it to another tier, or pinned it, is in nobody's way."""
    if _editable(seen) != _editable(memory):
        raise ConflictError("this memory was changed after you opened it, so nothing was done")


def _editable(memory: Memory) -> dict[str, str]:
    """The editor's fields, as a browser sends them back if they are left alone."""
    lines = memory.content.replace("\r\n", "\n").replace("\r", "\n")
    return {
        "content": showable(lines),
        "type": memory.type,
        "importance": f"{memory.importance:g}",
        "tags": ", ".join(memory.tags),
        "expires_at": f"{memory.expires_at:%Y-%m-%dT%H:%M}" if memory.expires_at else "",
    }


def _parsed(name: str, text: str) -> Any:
    if name == "tags":
        return [tag.strip() for tag in text.split(",") if tag.strip()]
    if name == "importance":
        try:
            return float(text)
        except ValueError:
            raise InputError(f"importance is a number from 0 to 1, not {text!r:.40}") from None
    return text or None if name == "expires_at" else text


def _editor(
    visit: Visit,
    memory: Memory,
    fields: dict[str, str],
    status: int = 200,
    *,
    seen: Memory | None = None,
    problem: str | None = None,
) -> Response:
    meanwhile = seen and (difference(seen.content, memory.content), changed_fields(seen, memory))
    types = dict.fromkeys([*TYPES, memory.type])
    values = {"fields": fields, "meanwhile": meanwhile, "problem": problem, "types": types}
    return visit.render("edit.html", status, memory=memory, **values)
