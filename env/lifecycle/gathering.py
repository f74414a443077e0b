"""Works out by rule, from a session's turns and tool calls, where its work stands.

It quotes the person, the model's own words, and the commands and paths that the model chose.
It never quotes a tool's output, so what it gives can be trusted and injected.
"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rlm_memory.env.importing.shapes import as_dict, as_list, as_name, as_text
from rlm_memory.env.kinds import is_open
from rlm_memory.env.store import Store
from rlm_memory.memory import Memory, ToolCall
from rlm_memory.text import shorten

State = dict[str, list[str]]

# The characters for each section, and for an item in it. Together they fit a recap's 2,000.
_ROOM = {
    "working_on": (410, 200),
    "files_changed": (300, 80),
    "still_failing": (270, 120),
    "next_steps": (400, 160),
    "decisions": (250, 160),
    "promised": (240, 240),
}
_ASSENT = re.compile(
    r"(?i)(?:\W*\b(?:y(?:es|ep|eah)?|no(?:pe)?|ok(?:ay)?|sure|thanks?|you|please|go|on|ahead|do|it|"
    r"that|continue|proceed|try|again|great|good|nice|perfect|looks|sounds|lgtm|hi|hello|hey|bye|"
    r"all|for|now|today|morning|s|is)\b)*+\W*"
)
_PROMISE = re.compile(
    r"(?i)\b(?:I|we)(?: will|['’]ll| still (?:need|have) to|(?: am|['’]m| are|['’]re) going to)\b"
    r"|\bnext(?: steps?| up|,|:)|\b(?:remains?|left|still) to (?:be |do\b)|\bstill needs?\b"
)
_BULLET = r"\n *(?:[-*]|\d+\.) "
_EDITING = re.compile(r"(?i)edit|write|patch|create|replace|insert|delete|remove|move|rename|save")
# These fail to say "no" or "not found", which leaves nothing to put right.
_LOOKING = re.compile(
    r"(?:grep|rg|ag|ls|cat|head|tail|find|fd|which|type|test|\[|diff|cmp|stat|wc|pgrep|sed -n|"
    r"command -v|git (?:grep|diff|show|log|status))(?:\s|$)"
)
_SETUP = re.compile(r"\A(?:(?:cd|source|\.) \S+ *(?:&&|;) *)+")
_FILTERS = re.compile(r"(?: 2>&1)?(?: *\| *(?:head|tail|tee|grep)\b[^|;&]*)*\Z")
_DISPLAY_FLAGS = re.compile(r"-[qvxs]+|--(?:quiet|verbose|no-header|(?:no-)?colou?r.*|tb=.*)")
_REFUSED = ("The user doesn't want", "Permission to use", "exec command rejected")
_FINISHED = ("completed", "done", "cancelled", "deleted")


class Gathered(NamedTuple):
    state: State
    sources: list[Memory]
    """The memories that `state` quotes."""


def gather(store: Store, session_id: str) -> Gathered:
    own: dict[str, Any] = {"session_id": session_id, "trusted": True, "order": "oldest"}
    turns, calls = store.recall(type="episode", **own), store.actions(session_id)
    goals = _goals([turn for turn in turns if turn.role == "user"])
    owed = list(filter(is_open, store.recall(type="commitment", **own)))
    decisions = store.recall(type="decision", **own)[::-1]
    promiser, promise = _promise(turns, calls)
    folder = next(filter(None, (turn.metadata.get("cwd") or turn.project for turn in turns)), "")
    own_calls = [call for call in calls if call.session_id == session_id]
    failing = [call for call in _failing(calls) if not _was_refused(store, call)]
    items = {
        "working_on": [turn.content for turn in goals],
        "files_changed": _files_changed(calls, str(folder)),
        "still_failing": [f"`{shorten(c.command or '', 110)}`" for c in failing],
        "next_steps": [*_open_to_dos(store, own_calls), *(each.content for each in owed)],
        "decisions": [each.content for each in decisions],
        "promised": [promise] if promise else [],
    }
    state = {name: _fitted(texts, *_ROOM[name]) for name, texts in items.items()}
    return Gathered(state, [*goals, *owed, *decisions, *promiser])


def _fitted(texts: Iterable[str], room: int, width: int) -> list[str]:
    lines = list(dict.fromkeys(shorten(text, width) for text in texts))
    for count, line in enumerate(lines):
        if (room := room - len(line) - len("; ")) < 0 and count:
            return [*lines[:count], f"and {len(lines) - count:,} more"]
    return lines


def _goals(asked: Sequence[Memory]) -> list[Memory]:
    """The first request and the last, passing over those that only greet, agree or thank."""
    real = [turn for turn in asked if not _ASSENT.fullmatch(turn.content[:200])] or asked[:1]
    return [*real[:1], *real[1:][-1:]]


def _promise(turns: Sequence[Memory], calls: Sequence[ToolCall]) -> tuple[list[Memory], str]:
    """The last reply that promises something, and those words. One that work followed was kept."""
    worked = max((call.created_at for call in calls if call.command or call.path), default=None)
    replies = [turn for turn in turns if turn.role == "assistant"]
    for reply in reversed(replies[-3:]):
        if worked and reply.created_at < worked and reply is not replies[-1]:
            break
        prose = re.sub(r"(?s)```.*?(?:```|\Z)", "", reply.content[-4_000:].replace("**", ""))
        # A heading such as "Next steps:" is nothing without the list under it.
        prose = re.sub(rf":\s*{_BULLET}", ": ", prose)
        prose = re.sub(rf"\.?{_BULLET}", "; ", prose)
        sentences = re.split(r"(?<=[.!?])\s+|\n+", prose)
        if promised := [each for each in sentences if _PROMISE.search(each)]:
            return [reply], " ".join(promised[-2:])
    return [], ""


def _files_changed(calls: Sequence[ToolCall], folder: str) -> list[str]:
    """In the order in which they were first changed."""
    return [
        call.path.removeprefix(f"{folder}/") if folder else os.path.normpath(call.path)
        for call in calls
        if call.path and call.ok and not call.command and _EDITING.search(call.tool)
        if _arguments(call).get("command") != "view"
    ]


def _failing(calls: Sequence[ToolCall]) -> list[ToolCall]:
    """The commands that failed, and that have not passed since, alone or within a wider run."""
    failed: dict[tuple[str, ...], ToolCall] = {}
    for call in calls:
        command = _FILTERS.sub("", _SETUP.sub("", (call.command or "").strip()))
        words = tuple(word for word in command.split() if not _DISPLAY_FLAGS.fullmatch(word))
        if not words or call.ok is None or _LOOKING.match(command):
            continue
        if not call.ok:
            failed[words] = call
            continue
        for earlier in [each for each in failed if _covers(words, each)]:
            del failed[earlier]
    return list(failed.values())


def _covers(passed: tuple[str, ...], failed: tuple[str, ...]) -> bool:
    """`pytest` and `pytest tests` cover `pytest tests/test_a.py`; `make` is not `make lint`."""
    if "&&" in passed and f" && {' '.join(failed)} && " in f" && {' '.join(passed)} && ":
        return True
    *start, last = passed
    if tuple(start) != failed[: len(start)] or len(failed) < len(passed):
        return False
    if passed == failed:
        return True
    within = failed[len(start)].startswith((f"{last.rstrip('/')}/", f"{last}::"))
    tests = re.search(r"test|spec", " ".join(passed))
    return bool(tests) and (within or failed[len(start)] == last)


def _was_refused(store: Store, call: ToolCall) -> bool:
    result = store.get(call.result_id) if call.result_id else None
    return result is not None and result.content.startswith(_REFUSED)


def _open_to_dos(store: Store, calls: Sequence[ToolCall]) -> list[str]:
    """Some tools write the whole list each time. Claude Code's add and change one task a call."""
    tasks: dict[str, dict[str, Any]] = {}
    for call in (call for call in calls if call.ok is not False):
        if re.search(r"(?i)todo|plan", call.tool):
            given = _arguments(call)
            if isinstance(listed := given.get("todos", given.get("plan")), list):
                tasks = {f"item {n}": as_dict(each) for n, each in enumerate(as_list(listed))}
        elif call.tool == "TaskCreate":
            result = store.get(call.result_id) if call.result_id else None
            number = re.search(r"#(\d+)", result.content) if result else None
            tasks[number[1] if number else str(len(tasks) + 1)] = _arguments(call)
        elif call.tool == "TaskUpdate":
            tasks.get(as_name(_arguments(call).get("taskId")), {}).update(_arguments(call))
    open_ = (task for task in tasks.values() if task.get("status") not in _FINISHED)
    texts = (task.get("content") or task.get("step") or task.get("subject") for task in open_)
    return list(filter(None, map(as_text, texts)))


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        return as_dict(json.loads(call.arguments))
    except ValueError:  # It came from an export that someone edited.
        return {}
