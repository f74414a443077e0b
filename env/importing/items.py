"""What a reader yields, and the identity that makes importing repeatable."""

import hashlib
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Any

from rlm_memory.errors import InputError

MEGABYTE = 1_000_000

LARGEST_VALUE = 128 * MEGABYTE
"""Characters in one line, JSON value or Markdown file. Lists stream, so files have no limit."""
DEEPEST_FRONT_MATTER = 100
LARGEST_FRONT_MATTER = 32 * MEGABYTE
MOST_ZIP_MEMBERS = 200_000
LARGEST_ZIP_EXPANSION = 50_000 * MEGABYTE
HIGHEST_ZIP_RATIO = 200
ZIP_RATIO_APPLIES_FROM = 100 * MEGABYTE


@dataclass(slots=True)
class Record:
    """A memory's fields, as `add_many` takes them, with an `origin`."""

    line: int
    fields: dict[str, Any]
    in_sequence: bool = False
    """It takes the next place in its session, although its type is not a turn's."""
    mark: str | None = None
    """What capture noted, if it stored this turn under another origin."""
    file_name: str = ""
    """The name that leads its content. Its origin leaves that out, as files are renamed."""


@dataclass(slots=True)
class Called:
    """A tool call, as `actions.save` takes it. It comes after the turn that holds its result."""

    line: int
    fields: dict[str, Any]


@dataclass(slots=True)
class Exported:
    """A line of our own lossless export."""

    line: int
    data: dict[str, Any]


@dataclass(slots=True)
class SessionFacts:
    """What a file says about a session, beyond its turns. It comes after them."""

    id: str
    title: str | None = None
    parent_id: str | None = None


@dataclass(slots=True)
class Problem:
    """A record that cannot be read. `cut_off` marks the unfinished end of a file."""

    line: int
    message: str
    cut_off: bool = False


@dataclass(slots=True)
class Notice:
    """Something that was read in a lesser way, and that the user may want to mend."""

    message: str


@dataclass(slots=True)
class LeftOut:
    """Something that is not a memory, such as a hidden system message. The summary counts these."""

    reason: str
    count: int = 1


Item = Record | Called | Exported | SessionFacts | Problem | Notice | LeftOut


class UnrecognisedError(InputError):
    """The file holds no history. That is an error if the user named it, and no matter otherwise."""


def digest(*parts: object) -> str:
    """A short name for `parts`. Origins in every store rest on it, so it must never change."""
    text = unicodedata.normalize("NFC", "\x1f".join(map(str, parts)))
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=12).hexdigest()


class Repeats:
    """Tells identical turns in one file apart: someone may well say "yes" twice."""

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def numbered(self, origin: str) -> str:
        key = hash(origin)  # A third of the string's size, and a file may hold millions.
        self._seen[key] += 1
        return origin if self._seen[key] == 1 else f"{origin}:{self._seen[key]}"
