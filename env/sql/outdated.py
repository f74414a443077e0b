"""Finds the notes that came from some turns, and have been changed since."""

from collections.abc import Iterable
from typing import NamedTuple

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import IN_LIST, to_json


class Derivation(NamedTuple):
    turn_id: str
    note_id: str
    change_id: int
    """The change that linked them."""


def changed_notes(connection: Connection, user: str, turn_ids: Iterable[str]) -> list[Derivation]:
    # CROSS JOIN fixes the order, so that only the links of these turns are read.
    sql = (
        "SELECT l.to_id, l.from_id, l.change_id FROM links l INDEXED BY links_by_target "
        f"CROSS JOIN memories m WHERE l.user_id = ? AND l.to_id {IN_LIST} "
        "AND l.kind = 'derived_from' AND l.removed_by IS NULL "
        "AND m.user_id = l.user_id AND m.id = l.from_id AND m.version > 1 ORDER BY m.change_id"
    )
    return [Derivation(*row) for row in connection.execute(sql, (user, to_json(list(turn_ids))))]
