"""The keyword arguments of the public methods, typed so that an editor completes them.

A memory's field or a filter that is None counts as left out.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

from rlm_memory.clock import TimeLike

Lines = str | Iterable[str] | None
"""One text, or several."""

Choice = str | Iterable[str | None] | None
"""A value, or the allowed values, in which None allows an empty field."""


class _EditableFields(TypedDict, total=False):
    key: str | None
    type: str | None
    importance: float | None
    confidence: float | None
    tier: str | None
    pool: str | None
    tags: Lines
    project: str | None
    session_id: str | None
    seq: int | None
    role: str | None
    speaker: str | None
    source: str | None
    metadata: Mapping[str, Any] | None
    created_at: TimeLike | None
    valid_from: TimeLike | None
    expires_at: TimeLike | timedelta | None
    pinned: bool | None
    trusted: bool | None


class MemoryFields(_EditableFields, total=False):
    """What `add` takes. The store keeps the last seven itself, unless they are given."""

    id: str | None
    origin: str | None
    user_id: str | None
    status: str | None
    valid_to: TimeLike | None
    recorded_at: TimeLike | None
    updated_at: TimeLike | None
    last_accessed: TimeLike | None
    access_count: int | None


class UpdateFields(_EditableFields, total=False):
    """What `update` takes. Here None clears a field that may be empty, such as `pool`."""

    expected_version: int | None


class FilterArguments(TypedDict, total=False):
    """What `recall`, `count` and `search` take. A memory passes if it meets all of them."""

    id: Choice
    key: Choice
    type: Choice
    tier: Choice
    pool: Choice
    project: Choice
    session_id: Choice
    role: Choice
    speaker: Choice
    source: Choice
    status: Lines
    tags: Lines
    since: TimeLike | None
    until: TimeLike | None
    before: TimeLike | None
    min_importance: float | None
    max_importance: float | None
    metadata: Mapping[str, Any] | None
    trusted: bool | None
    pinned: bool | None
    user_id: str | None


class SessionFields(TypedDict, total=False):
    """What `save_session` takes. None clears a field."""

    parent_id: str | None
    title: str | None
    project: str | None
    status: str | None
    started_at: TimeLike | None
    ended_at: TimeLike | None
    metadata: Mapping[str, Any] | None


class HandoffState(TypedDict, total=False):
    """What `checkpoint` and `sleep` take."""

    blocked: Lines
    next_steps: Lines
    decisions: Lines
    open_questions: Lines


class ImportArguments(TypedDict, total=False):
    """What `import_paths` takes. `progress` is called with the work done and the total."""

    format: str | None
    columns: Mapping[str, str]
    date_order: str | None
    timezone: str | None
    encoding: str | None
    skip_bad: bool
    dry_run: bool
    from_user: str | None
    all_users: bool
    type: str | None
    pool: str | None
    project: str | None
    tags: Sequence[str]
    progress: Callable[[int, int], None] | None
