"""What the cache and a replica tell each other. It is all JSON, since a replica may be jailed."""

from typing import Any, NamedTuple

COMPUTED = ("strength", "bucket")
"""Columns of the table that are not stored: the decayed importance, and its name."""


class Position(NamedTuple):
    base: int
    """The change at which the replica's file was written, or 0 with no file."""
    change: int
    accessed: int


class Update(NamedTuple):
    position: Position
    restart: bool
    """Whether the replica drops all it has, and starts from the file that comes with this."""
    rows: list[Any]
    accessed: list[Any]
    fading: tuple[int, float, float]
    """Now as Arrow holds a time, the daily decay, and the importance from which nothing decays."""
