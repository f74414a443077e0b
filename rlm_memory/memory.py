"""The values that a store hands out: memories, hits, sessions, links and logged changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from rlm_memory.clock import in_zone

TYPES = (
    "fact",
    "preference",
    "decision",
    "episode",
    "tool_result",
    "lesson",
    "commitment",
    "relationship",
)
TURN_TYPES = ("episode", "tool_result")
TIERS = ("hot", "warm", "cold")
TIMES = (
    *("created_at", "recorded_at", "updated_at", "last_accessed"),
    *("valid_from", "valid_to", "expires_at"),
)
_WEAK = 0.3

Status = Literal["current", "superseded", "forgotten"]
STATUSES: tuple[str, ...] = get_args(Status)


@dataclass(frozen=True, kw_only=True)
class Memory:
    """One version of a memory.

    `created_at` is when it happened and `recorded_at` is when the store learnt of it. This version
    was written at `updated_at`, and held true from `valid_from` until `valid_to`.
    """

    id: str
    key: str | None
    content: str
    type: str
    importance: float
    confidence: float
    tier: str
    pool: str | None
    tags: list[str]
    user_id: str
    project: str | None
    session_id: str | None
    seq: int | None
    role: str | None
    speaker: str | None
    source: str | None
    metadata: dict[str, Any]
    created_at: datetime
    recorded_at: datetime
    updated_at: datetime
    last_accessed: datetime | None
    access_count: int
    valid_from: datetime
    valid_to: datetime | None
    version: int
    status: Status
    pinned: bool
    trusted: bool
    """False for what came from a tool or a page, and for all that is derived from it."""
    origin: str | None
    """Its identity where it was imported or captured from. An origin is stored only once."""
    expires_at: datetime | None = None
    """From this instant on it is forgotten."""

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for `json.dumps`."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {k: v.isoformat() if isinstance(v, datetime) else v for k, v in values.items()}


@dataclass(frozen=True, kw_only=True)
class Hit(Memory):
    """A memory that a search found. `explanation` gives each signal's share of the score."""

    score: float
    explanation: Mapping[str, float] = field(default_factory=dict)
    relevance: float = 0.0
    """From 0 to 1 and, unlike `score`, comparable between queries. Below 0.3 is rarely related."""
    similarity: float | None = None
    """The cosine with the query, or None if it was found by keyword alone."""
    passage: str = ""
    """The part of a long text that matched best, or else all of it."""
    marks: tuple[str, ...] = ()
    """A few words each on what a reader should know, such as a later change. Printed with it."""
    neighbour: bool = False
    """True for a turn that matched nothing itself, and comes with a hit because of `around`."""

    @property
    def weak(self) -> bool:
        """Whether it may well have nothing to do with the query."""
        return self.relevance < _WEAK and not self.neighbour


FIELDS = tuple(each.name for each in fields(Memory))


def shared_mark(owner: str) -> str:
    """What is printed beside a memory that is not the reader's own."""
    return f"shared by {owner}"


def from_fields(values: Mapping[str, Any]) -> Memory:
    """`Memory(**values)` for complete values, without the cost of a frozen `__init__`."""
    memory = object.__new__(Memory)
    vars(memory).update(values)
    return memory


DERIVED_FROM = "derived_from"
SUPERSEDED_BY = "superseded_by"


class Revision(NamedTuple):
    """Differs whenever a user's memories do. When `purges` differs, drop every copy of them."""

    change: int
    purges: int


@dataclass(frozen=True)
class Change:
    """One transaction. `memories` counts those that it wrote."""

    id: int
    at: datetime
    action: str
    reason: str
    batch: str | None
    undone_by: int | None
    memories: int


@dataclass(frozen=True)
class Link:
    from_id: str
    kind: str
    to_id: str


@dataclass(frozen=True)
class Session:
    """`parent_id` names the session that this one branched or resumed from."""

    id: str
    parent_id: str | None
    title: str | None
    project: str | None
    status: str | None
    started_at: datetime | None
    ended_at: datetime | None
    last_at: datetime | None
    memories: int
    metadata: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    """A row of `actions`: something that an agent did, without credentials and cut to size.

    `arguments` is JSON text. `ok` is None if the call was not seen to end. `result_id` names the
    memory that holds its output, if it had any.
    """

    id: str
    session_id: str | None
    project: str | None
    created_at: datetime
    tool: str
    command: str | None
    path: str | None
    arguments: str
    ok: bool | None
    result_id: str | None

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"created_at": self.created_at.isoformat()}


Dated = TypeVar("Dated", bound=Memory | Session | Change | ToolCall)


def localized(value: Dated, zone: tzinfo) -> Dated:
    """`value` with its times on the clock of `zone`."""
    if zone is UTC:
        return value
    times = {k: in_zone(v, zone) for k, v in vars(value).items() if isinstance(v, datetime)}
    local = object.__new__(type(value))
    vars(local).update(vars(value), **times)
    return local
