"""Memories as a tool's result: text for the model, and the same as data."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from rlm_memory.env.evidence.results import Page
from rlm_memory.env.kinds import is_open
from rlm_memory.env.lines import tool_entry, trust_warning
from rlm_memory.env.sharing import owner_marks
from rlm_memory.harness_bridges.tools.tool import ToolResult
from rlm_memory.memory import Hit, Memory
from rlm_memory.text import clip, shorten

RESULT_CHARS = 10_000
"""The tightest cap that a known host puts on a tool's result."""
RESULT_TOKENS = 2_000

_LONGEST_ENTRY = 1200
_LISTED_FIELDS = ("id", "type", "created_at", "project", "speaker", "role", "trusted")
_FIELDS = (
    *("key", "type", "importance", "tags", "project", "session_id", "speaker", "role"),
    *("source", "created_at", "expires_at", "version", "metadata"),
)

Here = Sequence[str | None]
"""The values of `project` that need no mark. If there are none, no memory is marked."""


def listing(
    memories: Sequence[Memory],
    here: Here,
    user: str,
    note: str = "",
    room: int = RESULT_CHARS - 100,
) -> ToolResult:
    """An entry for each, with the room shared out between them, and then `note`."""
    each = min(_LONGEST_ENTRY, room // max(len(memories), 1) - 1)
    entries = [tool_entry(memory, each, _labels(memory, here, user)) for memory in memories]
    data = {"memories": [_listed(memory, each, here, user) for memory in memories]}
    return ToolResult(
        "\n".join(filter(None, [*entries, note])), data=data | ({"note": note} if note else {})
    )


def marked(hits: Sequence[Hit], here: Here) -> list[Hit]:
    """With the marks that `listing` would give them among their own, for a page."""
    return [replace(hit, marks=(*hit.marks, *_marks(hit, here))) for hit in hits]


def as_page(page: Page, here: Here, user: str) -> ToolResult:
    data = {"memories": [_listed(row, _LONGEST_ENTRY, here, user) for row in page.rows]}
    return ToolResult(clip(page.text, RESULT_CHARS), data=data)


def in_full(
    memory: Memory, offset: int, neighbours: Sequence[Memory], here: Here, user: str
) -> ToolResult:
    """Its fields, a page of its text, and the turns around it."""
    values = memory.to_dict()
    fields = {name: values[name] for name in _FIELDS if values[name] not in (None, [], {})}
    about = clip(json.dumps(fields, ensure_ascii=False), 1500)
    head = f"[{memory.id}]{trust_warning(memory)}{_labels(memory, here, user)} {about}\n"
    around = listing(neighbours if len(neighbours) > 1 else [], here, user, room=5000)
    beside = around.text and f"\n\nIn order:\n{around.text}"
    end = offset + RESULT_CHARS - len(head) - len(beside) - 100
    page, goes_on = memory.content[offset:end], end < len(memory.content)
    more = f"\n[{len(memory.content):,} characters in all; go on with offset={end}]"
    if len(json.dumps(memory.metadata)) > _LONGEST_ENTRY:
        del fields["metadata"]
    data = {"id": memory.id, **fields, "trusted": memory.trusted, "content": page}
    data |= {"next_offset": end if goes_on else None, "around": around.data["memories"]}
    data |= {} if memory.user_id == user else {"owner": memory.user_id}
    return ToolResult(head + page + more * goes_on + beside, data=data)


def _labels(memory: Memory, here: Here, user: str) -> str:
    owner = () if isinstance(memory, Hit) else owner_marks(memory, user)  # A hit has its own.
    return "".join(f" ({mark})" for mark in (*owner, *_marks(memory, here)))


def _marks(memory: Memory, here: Here) -> list[str]:
    done = ["done"] * (memory.type == "commitment" and not is_open(memory))
    if not _is_elsewhere(memory, here):
        return done
    name = PurePath(memory.project or "").name
    if any(PurePath(own).name == name for own in here if own):
        name = str(memory.project)[-40:]
    return [*done, f"other project: {shorten(name, 40)}"]


def _is_elsewhere(memory: Memory, here: Here) -> bool:
    return bool(here) and memory.project not in here


def _listed(memory: Memory, width: int, here: Here, user: str) -> dict[str, Any]:
    values = memory.to_dict()
    text = (memory.passage if isinstance(memory, Hit) and memory.passage else memory.content)[
        :width
    ]
    return {name: values[name] for name in _LISTED_FIELDS if values[name] is not None} | {
        "content": text,
        "cut": len(text) < len(memory.content),
        "other_project": _is_elsewhere(memory, here),
        **({} if memory.user_id == user else {"owner": memory.user_id}),
        **({"done": not is_open(memory)} if memory.type == "commitment" else {}),
    }
