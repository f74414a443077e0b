"""What to put into a conversation: assembled context, less what the model can already see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlm_memory.env.context.assembly import LineBudget
from rlm_memory.env.lines import quote
from rlm_memory.harness_bridges.adapter.conversation import Conversation, Notes

if TYPE_CHECKING:
    from rlm_memory.env.lifecycle.waking import Recovery
    from rlm_memory.memory_store import MemoryStore

_LAST_TURNS, _WIDTH = 6, 400


@dataclass
class Injection:
    """All that one hook injects. `room` is in characters; `fast` loads no model or tokenizer."""

    store: "MemoryStore"
    conversation: Conversation
    notes: Notes
    room: int
    fast: bool
    text: str = ""

    @property
    def project(self) -> str:
        """Outside any project it is empty, which admits only the memories that have none."""
        return self.conversation.project or ""

    def add_recovery(self, died: "Recovery") -> None:
        """What a session that died was doing. It may take a third of the room."""
        left = [*([died.state] if died.state else []), *died.turns[-_LAST_TURNS:]]
        block, shown = LineBudget(self._budget // 3, self.room // 3, exact=not self.fast), []
        for memory in left:
            own = memory.session_id == died.session_id
            allowed = own and memory.trusted and memory.project in (self.project, None)
            line = quote(memory, _WIDTH, "from a session that ended abruptly")
            if allowed and memory.id not in self.notes.shown and block.add(line):
                shown.append(memory.id)
        self._add(block.text, shown)

    def add_context(self, prompt: str | None = None, profile: str = "default") -> None:
        """What `prompt` calls for, or without one, what any task here would want."""
        if not self.room:
            return
        session, since = self.conversation.session_id, self.notes.window_from
        visible = [] if since is None else self.store.recall(session_id=session, since=since)
        context = self.store.context(
            prompt,
            budget=self._budget,
            max_chars=self.room,
            profile=profile,
            project=self.project,
            exclude=[*self.notes.shown, *(turn.id for turn in visible if turn.trusted)],
            exclude_sessions=[session] if since is None else [],
            relevant_only=prompt is not None,
            fast=self.fast,
        )
        self._add(context.text, [item.id for item in context.items])

    @property
    def _budget(self) -> int:
        """No token is shorter than a byte."""
        return max(0, self.store.settings.lifecycle.context_tokens - len(self.text.encode()))

    def _add(self, block: str, ids: Sequence[str]) -> None:
        if block:
            self.text = f"{self.text}\n{block}" if self.text else block
            self.room = max(0, self.room - len(block.encode("utf-16-le")) // 2 - 1)
            self.notes.shown += ids
