"""What a reader is given: the file, and what the user said about the import."""

import codecs
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import TextIO
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from rlm_memory.env.importing import items
from rlm_memory.env.importing.dates import Dates
from rlm_memory.env.importing.sources import Source
from rlm_memory.errors import InputError, suggest

FORMATS = (
    "chatgpt",
    "claude-ai",
    "claude-code",
    "codex",
    "openclaw",
    "mem0",
    "mcp-memory",
    "whatsapp",
    "git",
    "messages",
    "json",
    "jsonl",
    "csv",
    "tsv",
    "markdown",
    "text",
)
_DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True, kw_only=True)
class Options:
    format: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """From a memory's field to the column that holds it."""
    date_order: str | None = None
    timezone: str | None = None
    encoding: str | None = None
    skip_bad: bool = False
    dry_run: bool = False
    from_user: str | None = None
    all_users: bool = False
    type: str | None = None
    pool: str | None = None
    project: str | None = None
    tags: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, known in (("format", FORMATS), ("date_order", _DATE_ORDERS)):
            if (value := getattr(self, name)) not in (None, *known):
                raise InputError(f"unknown {name} {value!r}. {suggest(str(value), known)}")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(f"unknown encoding {self.encoding!r}; try one like cp1251") from None
        self.zone()

    def zone(self) -> tzinfo:
        """The zone of times that name none."""
        try:
            return ZoneInfo(self.timezone) if self.timezone else UTC
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(
                f"unknown time zone {self.timezone!r}; give a name like Europe/Oslo"
            ) from None


@dataclass(frozen=True)
class Reading:
    source: Source
    options: Options
    dates: Dates

    def open(self) -> AbstractContextManager[TextIO]:
        return self.source.text(self.options.encoding)

    def whole_text(self) -> str:
        with self.open() as stream:
            text = stream.read(items.LARGEST_VALUE + 1)
        if len(text) > items.LARGEST_VALUE:
            raise InputError(f"over the limit of {items.LARGEST_VALUE:,} characters; split it")
        return text.lstrip("\ufeff").rstrip("\x1a")

    @property
    def label(self) -> str:
        """A record's `source`, where it names none of its own."""
        return self.source.label
