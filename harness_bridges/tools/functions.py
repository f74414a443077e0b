"""The tools, and the text that they return. A model reads their docstrings and annotations."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from rlm_memory.env.lines import cut_middle, tool_line, trust_warning
from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.harness_bridges.tools.tool import Call, ToolResult
from rlm_memory.memory import TYPES, Memory

if TYPE_CHECKING:
    from rlm_memory.subcalls.trace import Event

_ABOUT_THE_USER = ("preference", "relationship")

Id = Annotated[str, "A memory's id."]
Count = Annotated[int, "How many to return.", {"minimum": 1, "maximum": 50}]
TypeFilter = Annotated[str | None, f"Only this type: {', '.join(TYPES)}."]
Since = Annotated[str | None, "Only from this ISO date or time on."]
Until = Annotated[str | None, "Only up to and including this ISO date or time."]
Tags = Annotated[list[str] | None, "Short labels."]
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
    return ToolResult(result.text(), result.ok)


def memory_search(
    call: Call,
    query: Annotated[str, "A question or keywords. Put an exact phrase in double quotes."],
    top_k: Count = 10,
    type: TypeFilter = None,
    since: Since = None,
    until: Until = None,
) -> ToolResult:
    """Search long-term memory (past conversations, facts, decisions) by meaning and keyword.
    Gives only the best matches: to count, compare or list everything, use the REPL tool."""
    hits = call.store.search(query, top_k, type=type, since=since, until=until)
    return ToolResult(_listing(hits) or "Nothing matches. Try other words or fewer filters.")


def memory_recall(
    call: Call,
    type: TypeFilter = None,
    tags: Tags = None,
    session_id: Annotated[str | None, "Only this conversation."] = None,
    since: Since = None,
    until: Until = None,
    min_importance: Annotated[float | None, "From 0 to 1."] = None,
    limit: Count = 10,
) -> ToolResult:
    """List memories by filter, newest first, such as all preferences or last week's decisions."""
    filters: dict[str, Any] = {
        "type": type,
        "tags": tags,
        "session_id": session_id,
        "since": since,
        "until": until,
    }
    found = call.store.recall(limit, order="newest", min_importance=min_importance, **filters)
    text = _listing(found) or "No memory passes these filters."
    if len(found) == limit:
        total = call.store.count(min_importance=min_importance, **filters)
        text += f"\n[the newest {limit} of {total:,}]" * (total > limit)
    return ToolResult(text)


def memory_get(
    call: Call,
    id: Id,
    around: Annotated[
        int, "Also show this many turns on each side.", {"minimum": 0, "maximum": 10}
    ] = 0,
    offset: Annotated[int, "The character of a long text to start at.", {"minimum": 0}] = 0,
) -> ToolResult:
    """Read one memory in full, with its fields."""
    memory = _current(call, id)
    call.store.touch([memory.id])
    return ToolResult(_in_full(memory, offset, call.store.around(memory.id, around)))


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
) -> ToolResult:
    """Save something that will matter in later conversations: a decision and its reason, a
    preference, a lesson, a promise. If it changes an earlier memory, update that one instead."""
    everywhere = type in _ABOUT_THE_USER if general is None else general
    project = None if everywhere else call.project
    memory = call.store.add(
        content, type=type, importance=importance, tags=tags, key=key, project=project
    )
    return ToolResult(f"Stored as {memory.id} ({memory.type}, importance {memory.importance:g}).")


def memory_update(
    call: Call,
    id: Id,
    content: Annotated[str | None, "The whole new text."] = None,
    importance: Importance = None,
    tags: Tags = None,
) -> ToolResult:
    """Correct a memory that is wrong or out of date. Its earlier version stays in its history."""
    if content is None and importance is None and tags is None:
        raise InputError("give the new content, importance or tags")
    memory = call.store.update(_current(call, id).id, content, importance=importance, tags=tags)
    return ToolResult(f"Updated {memory.id} to version {memory.version}.")


def memory_forget(call: Call, id: Id) -> ToolResult:
    """Take a memory, and what was derived from it, out of use. The user can restore it."""
    if not call.store.forget(_bare(id)):
        raise _missing(id)
    return ToolResult(f"Forgot {_bare(id)}.")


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
    return ToolResult(cut_middle(answer.text(), RESULT_CHARS), not failed)


def _current(call: Call, id: str) -> Memory:
    if (memory := call.store.get(_bare(id))) is None:
        raise _missing(id)
    return memory


def _bare(id: str) -> str:
    """Listings show ids in brackets, and models copy them so."""
    return id[1:-1] if id.startswith("[") and id.endswith("]") else id


def _missing(id: str) -> NotFoundError:
    return NotFoundError(f"there is no current memory {id!r:.80}. Search to find its id.")


# The tightest cap that a known host puts on a tool's result.
RESULT_CHARS = 10_000
_LONGEST_LINE = 1200
_FIELDS = (
    *("key", "type", "importance", "tags", "project", "session_id", "speaker", "role"),
    *("source", "created_at", "version", "metadata"),
)


def _listing(memories: Sequence[Memory], room: int = RESULT_CHARS - 100) -> str:
    """A line for each, with the room shared out between them."""
    each = min(_LONGEST_LINE, room // max(len(memories), 1) - 1)
    return "\n".join(tool_line(memory, each) for memory in memories)


def _in_full(memory: Memory, offset: int, neighbours: Sequence[Memory]) -> str:
    """Its fields, a page of its text, and the turns around it."""
    values = memory.to_dict()
    fields = {name: values[name] for name in _FIELDS if values[name] not in (None, [], {})}
    about = cut_middle(json.dumps(fields, ensure_ascii=False), 1500)
    head = f"[{memory.id}]{trust_warning(memory)} {about}\n"
    beside = f"\n\nIn order:\n{_listing(neighbours, 5000)}" if len(neighbours) > 1 else ""
    end = offset + RESULT_CHARS - len(head) - len(beside) - 100
    more = f"\n[{len(memory.content):,} characters in all; go on with offset={end}]"
    return head + memory.content[offset:end] + more * (end < len(memory.content)) + beside
