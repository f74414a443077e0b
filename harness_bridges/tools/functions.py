"""The tools. A model reads their docstrings and annotations."""

from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any

from rlm_memory.env import projects
from rlm_memory.env.evidence.listing import Room
from rlm_memory.env.evidence.results import rule_lines, search_page, turns_beside
from rlm_memory.env.kinds import is_open
from rlm_memory.env.lifecycle.standing import bearing_on
from rlm_memory.env.redaction import redact
from rlm_memory.env.trust import untrusted_source
from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.harness_bridges.tools.results import (
    RESULT_CHARS,
    RESULT_TOKENS,
    as_page,
    in_full,
    listing,
    marked,
)
from rlm_memory.harness_bridges.tools.tool import Call, ToolResult
from rlm_memory.memory import DERIVED_FROM, TYPES, Hit, Memory
from rlm_memory.text import clip

if TYPE_CHECKING:
    from rlm_memory.subcalls.trace import Event

_ABOUT_THE_USER = ("preference", "relationship")
_MOST_CITED, _HITS = 100, 10

Id = Annotated[str, "A memory's id."]
Count = Annotated[int, "How many to return.", {"minimum": 1, "maximum": 50}]
TypeFilter = Annotated[str | None, f"Only this type: {', '.join(TYPES)}."]
Since = Annotated[str | None, "Only from this ISO date or time on."]
Until = Annotated[str | None, "Only up to and including this ISO date or time."]
Expires = Annotated[str | None, "When to forget it: an ISO time, a period such as 7d, or never."]
Turns = Annotated[int, "Also show this many turns on each side.", {"minimum": 0, "maximum": 10}]
Tags = Annotated[list[str] | None, "Short labels."]
Project = Annotated[
    str | None, "Only this project, by its folder's name. By default all, the current one first."
]
Importance = Annotated[
    float | None,
    "0.8 and up: should shape all future work. 0.4 to 0.8: may matter again. Below: passing.",
    {"minimum": 0, "maximum": 1},
]


def memory_repl(
    call: Call,
    code: Annotated[str, "Python to run."],
    repl: Annotated[
        str | None, "Name of a separate REPL that outlives this conversation. Usually left out."
    ] = None,
) -> ToolResult:
    result = call.repls.run(code, repl, call.session, call.cancel, call.progress)
    cited = list(dict.fromkeys(id for kept in result.buffer for id in kept["ids"]))
    data = {"status": result.status, "text": result.text(), "ids": cited[:_MOST_CITED]}
    return ToolResult(result.text(), result.ok, data)


def memory_search(
    call: Call,
    query: Annotated[str, "A question or keywords. Put an exact phrase in double quotes."],
    top_k: Annotated[
        int | None, "How many: 10, or as many as fit `tokens`.", {"minimum": 1, "maximum": 50}
    ] = None,
    type: TypeFilter = None,
    since: Since = None,
    until: Until = None,
    project: Project = None,
    around: Turns = 0,
    tokens: Annotated[int | None, "The size of the result, up to 2000.", {"minimum": 1}] = None,
) -> ToolResult:
    """Search long-term memory (past conversations, facts, decisions) by meaning and keyword.
    Gives only the best matches: to count, compare or list everything, use the REPL tool."""
    filters: dict[str, Any] = {"type": type, "since": since, "until": until, "touch": False}
    chosen, here = _chosen(call, project), _here(call)
    rules = partial(bearing_on, call.store, query, project=chosen or call.project)

    def find(count: int) -> list[Hit]:
        hits = call.store.search(query, count, project=chosen, **filters)
        if chosen or not (others := [hit for hit in hits if here and hit.project not in here]):
            return hits
        own = call.store.search(query, count, project=here, **filters)
        # Search by meaning fills every place, so some are kept for better matches elsewhere.
        others = others[: max(count // 3, count - len(own))]
        return own[: count - len(others)] + others

    if around or tokens:
        room = Room(min(tokens or RESULT_TOKENS, RESULT_TOKENS))
        beside = turns_beside(call.store, around, filters)
        count = top_k or (None if tokens else _HITS)
        page = search_page(lambda n: marked(find(n), here), query, count, room, beside, rules)
        hits, result = page.rows, as_page(page, here, call.user)
    else:
        hits = find(top_k or _HITS)
        note = "" if hits else "Nothing matches. Try other words or fewer filters."
        note = f"{rule_lines(rules(hits), Room.of(None))}{note}".strip()
        result = listing(hits, here, call.user, note, RESULT_CHARS - 100 - len(note))
    call.store.touch(hit.id for hit in hits if not hit.neighbour)
    return result


def memory_recall(
    call: Call,
    type: TypeFilter = None,
    tags: Tags = None,
    session_id: Annotated[str | None, "Only this conversation."] = None,
    since: Since = None,
    until: Until = None,
    min_importance: Annotated[float | None, "From 0 to 1."] = None,
    limit: Count = 10,
    project: Project = None,
) -> ToolResult:
    """List memories by filter, newest first, such as all preferences or last week's decisions."""
    filters: dict[str, Any] = {
        "type": type,
        "tags": tags,
        "session_id": session_id,
        "since": since,
        "until": until,
        "min_importance": min_importance,
    }
    chosen, here = _chosen(call, project), _here(call)
    found = call.store.recall(limit, project=chosen or here or None, **filters)
    if here and not chosen and len(found) < limit:
        others = [m for m in call.store.recall(limit, **filters) if m.project not in here]
        found = [*found, *others][:limit]
    note = "" if found else "No memory passes these filters."
    if len(found) == limit and (total := call.store.count(project=chosen, **filters)) > limit:
        order = ", this project's first" * bool(here and not chosen)
        note = f"[the newest {limit} of {total:,}{order}]"
    return listing(found, here, call.user, note)


def memory_get(
    call: Call,
    id: Id,
    around: Turns = 0,
    offset: Annotated[int, "The character of a long text to start at.", {"minimum": 0}] = 0,
) -> ToolResult:
    """Read one memory in full, with its fields."""
    memory = _current(call, id)
    call.store.touch([memory.id])
    return in_full(memory, offset, call.store.around(memory.id, around), _here(call), call.user)


def memory_store(
    call: Call,
    content: Annotated[str, "One statement that makes sense alone, with names and dates."],
    type: Annotated[
        str, "fact, preference, decision, lesson, commitment or relationship."
    ] = "fact",
    importance: Importance = None,
    tags: Tags = None,
    key: Annotated[str | None, "A name. Storing under it again makes a new version."] = None,
    general: Annotated[
        bool | None, "Whether it holds in every project. By default, preferences and people do."
    ] = None,
    project: Annotated[str | None, "The project that it is about, if not the current one."] = None,
    expires_at: Expires = None,
) -> ToolResult:
    """Save something that will matter in later conversations: a decision and its reason, a
    preference, a lesson, a promise. If it changes an earlier memory, update that one instead."""
    everywhere = type in _ABOUT_THE_USER if general is None else general
    try:
        chosen = _chosen(call, project)
    except NotFoundError:
        chosen = project
    content = redact(content)
    source = untrusted_source(call.store, content)
    with call.store.transaction("add") as writer:
        memory = writer.derive(
            content,
            [source] if source and call.store.own.get(source) else [],
            type=type,
            importance=importance,
            tags=tags or None,
            key=key,
            expires_at=expires_at,
            project=None if general else chosen or (None if everywhere else call.project),
            trusted=False if source else None,
        )
    said = f"Stored as {memory.id} ({memory.type}, importance {memory.importance:g})."
    return _written(said, memory, source)


def memory_share(
    call: Call,
    content: Annotated[str, "One statement that makes sense alone, with names and dates."],
    type: Annotated[str, "fact, decision, lesson or commitment."] = "fact",
    key: Annotated[str | None, "A name. Sharing under it again makes a new version."] = None,
    owner: Annotated[str | None, "Which shared memory, if there are several."] = None,
) -> ToolResult:
    """Save something in the shared memory, where other people will read it. Only when the user
    asks to share it, and never anything personal."""
    if owner is None and len(call.store.writable) != 1:
        raise InputError(f"give the owner: one of {', '.join(call.store.writable)}")
    shared = call.store.writing_to(owner or call.store.writable[0])
    content = redact(content)
    source = untrusted_source(call.store, content)
    memory = shared.add(content, type=type, key=key, trusted=False if source else None)
    return _written(f"Shared with {memory.user_id} as {memory.id}.", memory, source)


def memory_update(
    call: Call,
    id: Id,
    content: Annotated[str | None, "The whole new text."] = None,
    importance: Importance = None,
    tags: Tags = None,
    done: Annotated[bool | None, "True closes a commitment that has been met."] = None,
    expires_at: Expires = None,
) -> ToolResult:
    """Correct a memory that is wrong or out of date, or close a commitment. Its earlier version
    stays in its history."""
    old = _current(call, id)
    call.store.check_own(old.id)
    fields: dict[str, Any] = {"importance": importance, "tags": tags}
    if done and old.type != "commitment":
        raise InputError(f"done is for commitments, and {old.id} is of the type {old.type}")
    if done is not None and old.type == "commitment" and done == is_open(old):
        fields["metadata"] = old.metadata | {"status": "done" if done else "open"}
    if expires_at:
        fields["expires_at"] = expires_at
    if content is not None or importance is not None or done or expires_at:
        fields["tags"] = tags or None  # An empty list clears them only when it is all that is sent.
    elif tags is None and "metadata" not in fields:
        raise InputError("give the new content, importance, tags, done or expires_at")
    content = content and redact(content)
    source = untrusted_source(call.store, content) if content and old.trusted else None
    with call.store.transaction("update") as writer:
        memory = writer.update(old.id, content, trusted=False if source else None, **fields)
        if source and call.store.own.get(source):
            writer.link(memory.id, DERIVED_FROM, source)
    return _written(f"Updated {memory.id} to version {memory.version}.", memory, source)


def memory_forget(call: Call, id: Id) -> ToolResult:
    """Take a memory, and what was derived from it, out of use. The user can restore it."""
    if not call.store.forget(_bare(id)):
        raise _missing(id)
    return ToolResult(f"Forgot {_bare(id)}.", data={"id": _bare(id), "status": "forgotten"})


def memory_ask(
    call: Call, question: Annotated[str, "A whole question, with the names and dates it needs."]
) -> ToolResult:
    """Have another model work through the whole memory and return a short, cited answer. Slow and
    costs model calls: use it when much must be read, as for a summary or a change over time."""
    from rlm_memory import RLM

    def report(event: "Event") -> None:
        call.progress(str(event))

    answer = RLM(settings=call.store.settings).ask(
        question, store=call.store, read_only=True, on_event=report, cancel=call.cancel
    )
    failed = answer.stop_reason in ("cancelled", "model_error")
    text = clip(answer.text(), RESULT_CHARS)
    return ToolResult(text, not failed, {"text": text, "stop_reason": answer.stop_reason})


def _here(call: Call) -> list[str | None]:
    """What the `project` of this project's and the general memories may be. Empty outside one."""
    return [*projects.names_of(call.store, call.project), None] if call.project else []


def _chosen(call: Call, project: str | None) -> str | None:
    """The project that the model named, if it named one."""
    if project is None or project in ("all", "*"):
        return None
    if call.project and project in (".", "current", call.project, PurePath(call.project).name):
        return call.project
    return projects.find(call.store, project)


def _written(said: str, memory: Memory, source: str | None) -> ToolResult:
    if source:
        said += f" It repeats the untrusted {source}, so it is untrusted too, and never injected."
    fields = ("id", "version", "type", "importance", "project", "trusted")
    return ToolResult(said, data={name: getattr(memory, name) for name in fields})


def _current(call: Call, id: str) -> Memory:
    if (memory := call.store.get(_bare(id))) is None:
        raise _missing(id)
    return memory


def _bare(id: str) -> str:
    """Listings show ids in brackets, and models copy them so."""
    return id[1:-1] if id.startswith("[") and id.endswith("]") else id


def _missing(id: str) -> NotFoundError:
    return NotFoundError(f"there is no current memory {id!r:.80}. Search to find its id.")
