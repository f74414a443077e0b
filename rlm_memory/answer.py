"""What a question gives back, and the check of its citations."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlm_memory.budget import Usage
from rlm_memory.errors import RLMMemoryError
from rlm_memory.memory import Memory
from rlm_memory.repl.result import Kept
from rlm_memory.repl.wire.values import plain
from rlm_memory.subcalls.trace import Step
from rlm_memory.text import clip

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

_LISTED_CITATIONS = 20
_SHOWN_BUFFER = 4000
_ID = re.compile(r"\bm[a-z2-7]{9}\b")


@dataclass(frozen=True, kw_only=True)
class Answer:
    """An answer with its citations, its usage and the reason that the run stopped."""

    value: Any
    """None if the run stopped with no answer."""
    citations: list[str]
    """Ids of the memories that were kept or named. Each exists in the user's scope."""
    usage: Usage
    stop_reason: str
    """`answered`, `cancelled`, `model_error`, or the limit that was met, such as `max_calls`."""
    buffer: list[Kept] = field(default_factory=list, repr=False)
    rejected_citations: list[str] = field(default_factory=list, repr=False)
    """Ids that the answer named and that are not in the user's scope."""
    error: str | None = None
    """What the model's failure was, with `model_error`."""
    seconds: float = field(default=0.0, repr=False)
    trajectory: Path | None = field(default=None, repr=False)
    tree: Step = field(repr=False, compare=False)
    _cited: dict[str, Memory] = field(default_factory=dict, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether the model finished, and no limit got in its way."""
        return self.stop_reason == "answered"

    def __str__(self) -> str:
        value = as_json(self.value)
        if isinstance(value, str | None):
            return value or ""
        return json.dumps(value, ensure_ascii=False)

    def _repr_html_(self) -> str:
        from rlm_memory.display.answer import answer_html

        return answer_html(self.tree, self._cited)

    def text(self) -> str:
        """All that a reader needs: the answer, how far to trust it, and its citations."""
        lines = [str(self) or "[no answer]"]
        if not self.ok:
            lines.append(f"[stopped early: {self.error or self.stop_reason}]")
            if self.buffer:
                kept = json.dumps(self.buffer, ensure_ascii=False)
                lines.append(f"[kept so far] {clip(kept, _SHOWN_BUFFER)}")
        if self.citations:
            more = len(self.citations) - _LISTED_CITATIONS
            listed = ", ".join(self.citations[:_LISTED_CITATIONS])
            lines.append(f"[cites {listed}{f' and {more} more' * (more > 0)}]")
        if self.rejected_citations:
            lines.append(f"[no such memory: {', '.join(self.rejected_citations)}]")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`. The tree is in the trajectory."""
        return {
            "ok": self.ok,
            "value": as_json(self.value),
            "citations": self.citations,
            "rejected_citations": self.rejected_citations,
            "stop_reason": self.stop_reason,
            "error": self.error,
            "buffer": self.buffer,
            "usage": self.usage.to_dict(),
            "seconds": self.seconds,
            "trajectory": str(self.trajectory) if self.trajectory else None,
        }


def check_citations(
    store: "Store | None", kept: Iterable[str], value: Any
) -> tuple[list[str], list[str]]:
    """The ids, kept or written in `value`, that name a memory in scope, and those that do not."""
    if store is None:
        return [], []
    text = json.dumps(value, ensure_ascii=False)
    claimed = dict.fromkeys(kept, True)
    for found in _ID.finditer(text):
        # "management" has an id's shape too, so a word counts only when it is written as an id.
        bracketed = text[found.start() - 1] + text[found.end()] == "[]"
        meant = bracketed or not found[0].isalpha()
        claimed[found[0]] = claimed.get(found[0], False) or meant
    real = {name for name in claimed if _exists(store, name)}
    return [n for n in claimed if n in real], [n for n in claimed if claimed[n] and n not in real]


def _exists(store: "Store", name: str) -> bool:
    """A superseded memory counts: it is evidence of what used to be so."""
    try:
        versions = store.versions(name)
    except RLMMemoryError:
        return False
    return bool(versions) and versions[-1].status != "forgotten"


def as_json(value: Any) -> Any:
    """An answer's value as plain JSON data, a pydantic model's included."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, list) or hasattr(type(value), "model_dump"):
        value = to_jsonable_python(value, fallback=plain)
    return plain(value)
