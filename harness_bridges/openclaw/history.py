"""Stores each of a user's prompts once, although OpenClaw gives it several times.

A prompt has one time in its own run, another in the history of later runs, and a third if the run
is tried again after an overflow. The reply's time is the same in all of them.
"""

from collections.abc import Sequence
from typing import Any

from rlm_memory.env.importing.formats.openclaw import turns
from rlm_memory.env.importing.items import digest
from rlm_memory.env.importing.shapes import as_dict, as_time
from rlm_memory.env.sql import bridges, origins
from rlm_memory.memory_store import MemoryStore

Turn = dict[str, Any]


class History:
    """The turns in one hook's messages, less the prompts that were dealt with before.

    A prompt with no reply yet is `unanswered`, since its run may be tried again.
    """

    def __init__(self, store: MemoryStore, session: str, messages: Sequence[object]) -> None:
        self._store = store
        self.turns: list[Turn] = []
        self.unanswered: list[Turn] = []
        self.prompts: set[str] = set()
        self._marks: set[str] = set()
        self._copies: list[str] = []
        replies = _reply_times(messages)
        with store.db.reading() as connection:
            for turn in turns(messages, session):
                if turn["role"] != "user" or "created_at" not in turn:
                    self.turns.append(turn)
                    continue
                self.prompts.add(turn["content"])
                if (reply := replies.get(turn["created_at"])) is None:
                    self.unanswered.append(turn)
                    continue
                mark = f"openclaw-prompt:{digest(reply, turn.get('speaker'), turn['content'])}"
                if mark not in self._marks and bridges.is_new(connection, self._user, mark):
                    self._marks.add(mark)
                    self.turns.append(turn)
                elif bridges.is_new(connection, self._user, turn["origin"]):
                    self._copies.append(turn["origin"])

    def mark_saved(self) -> None:
        """The copies' origins are claimed too, so that importing the session adds nothing."""
        if self._marks or self._copies:
            with self._store.db.writing() as connection:
                bridges.skip(connection, self._user, self._marks)
                for origin in self._copies:
                    origins.claim(connection, self._user, origin, "", 0)

    @property
    def _user(self) -> str:
        return self._store.settings.user


def _reply_times(messages: Sequence[object]) -> dict[object, object]:
    """For the time of each prompt that has a reply, the time of that reply."""
    times: dict[object, object] = {}
    reply = None
    for message in map(as_dict, reversed(messages)):
        at = as_time(message.get("timestamp"))
        if message.get("role") == "assistant" and not message.get("errorMessage"):
            reply = at or message.get("content")
        elif message.get("role") == "user" and reply is not None:
            times[at] = reply
    return times
