"""What is done about two notes that contradict each other, and the queue of those left open."""

from dataclasses import dataclass, replace
from typing import Any

from rlm_memory.env.kinds import CLAIM, COMPATIBLE_WITH, CONFLICTS_WITH
from rlm_memory.env.lifecycle.conflicts.rules import Verdict, compare
from rlm_memory.env.lifecycle.consolidation import replace_by_summary
from rlm_memory.env.lifecycle.run import Run
from rlm_memory.env.lines import quote
from rlm_memory.env.sql import maintenance, memories
from rlm_memory.env.store import Store
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError, NotFoundError, suggest
from rlm_memory.memory import Memory

_CHOICES = ("newest", "this", "both", "merge")


@dataclass(frozen=True)
class Conflict:
    earlier: Memory
    later: Memory
    reason: str

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"earlier": self.earlier.to_dict(), "later": self.later.to_dict()}

    def text(self) -> str:
        return "\n".join([self.reason, quote(self.earlier, 400), quote(self.later, 400)])


def claim_of(note: Memory) -> str:
    """What a note holds to be true now. One that was merged also tells what was true before."""
    claim = note.metadata.get(CLAIM)
    return claim if isinstance(claim, str) and note.content.startswith(claim) else note.content


def settle(run: Run, earlier: Memory, later: Memory, verdict: Verdict) -> Memory | None:
    """Follow the `conflicts` setting. Returns the merged note, if one was written."""
    pair, policy = [earlier, later], run.settings.conflicts
    with run.store.db.reading() as connection:
        again = maintenance.restated_after(connection, run.user, earlier.id, later.id)
    if again and later.status != "current":
        return None
    if again:
        verdict = compare(claim_of(later), claim_of(earlier)) or verdict._replace(sure=False)
        earlier, later = later, replace(earlier, valid_from=again, recorded_at=again)
    if (doubt := _doubt(earlier, later, verdict)) or policy == "ask":
        reason = f"{later.id} may contradict {earlier.id}: {verdict.reason}{doubt}"
        run.apply("flag", reason, pair, lambda writer: _flag(writer, earlier, later))
        return None
    reason = f"{later.id} is later than {earlier.id}, and {verdict.reason}"
    if policy == "newest" or later.status != "current" or later.key or later.pinned:
        run.apply("supersede", reason, pair, lambda w: _replace(w, earlier, later), [earlier.id])
        return None
    made: list[Memory] = []

    def write(writer: Writer) -> list[str]:
        made.append(_merge(writer, earlier, later))
        return [made[0].id, earlier.id, later.id]

    run.apply("merge", reason, pair, write, [earlier.id, later.id])
    return made[0] if made else None


def queue(store: Store) -> list[Conflict]:
    with store.db.reading() as connection:
        flags = maintenance.open_conflicts(connection, store.settings.user)
        ids = [id for link, _ in flags for id in (link.from_id, link.to_id)]
        found = memories.by_ids(connection, store.settings.user, ids)
    return [Conflict(found[link.to_id], found[link.from_id], reason) for link, reason in flags]


def resolve(store: Store, id: str, keep: str) -> list[Memory]:
    """Settle every open conflict that `id` is in. Returns what is current of them afterwards."""
    if keep not in _CHOICES:
        raise InputError(f"keep cannot be {keep!r}. {suggest(str(keep), _CHOICES)}")
    ids = []
    with store.transaction("resolve", f"conflict over {id} reviewed, keeping {keep}") as writer:
        pairs = [each for each in queue(store) if id in (each.earlier.id, each.later.id)]
        if not pairs:
            raise NotFoundError(f"{id!r} is in no open conflict; `rlm-memory conflicts` lists them")
        for earlier, later in ((each.earlier, each.later) for each in pairs):
            if not (store.get(earlier.id) and store.get(later.id)):
                continue
            ids += dismiss(writer, earlier, later) if keep == "both" else [earlier.id, later.id]
            if keep == "merge":
                ids.append(_merge(writer, earlier, later).id)
            elif keep == "this" and id == earlier.id:
                writer.supersede(later.id, by=id, at=later.valid_from)
            elif keep != "both":
                _replace(writer, earlier, later)
    return store.recall(id=ids)


def dismiss(writer: Writer, earlier: Memory, later: Memory) -> list[str]:
    writer.unlink(later.id, CONFLICTS_WITH, earlier.id)
    writer.link(later.id, COMPATIBLE_WITH, earlier.id)
    return [earlier.id, later.id]


def _doubt(earlier: Memory, later: Memory, verdict: Verdict) -> str:
    """Why the earlier note cannot simply be retired, or nothing if it can."""
    if earlier.pinned or earlier.key is not None:
        return f", but {earlier.id} is {'pinned' if earlier.pinned else 'kept under a key'}"
    if later.expires_at and (not earlier.expires_at or later.expires_at < earlier.expires_at):
        return f", but only until {later.id} expires"
    if earlier.valid_from == later.valid_from != later.recorded_at:
        return ", and both are of the same time"
    if later.confidence < min(earlier.confidence, 0.5):
        return ", but with low confidence"
    return "" if verdict.sure else ", though both could hold"


def _flag(writer: Writer, earlier: Memory, later: Memory) -> list[str]:
    writer.link(later.id, CONFLICTS_WITH, earlier.id)
    return [earlier.id, later.id]


def _replace(writer: Writer, earlier: Memory, later: Memory) -> list[str]:
    writer.supersede(earlier.id, by=later.id, at=later.valid_from)
    return [earlier.id]


def _merge(writer: Writer, earlier: Memory, later: Memory) -> Memory:
    """Joins both texts word for word, so that no model has to verify the result."""
    claim = claim_of(later)
    text = f"{later.content} (until {later.valid_from:%Y-%m-%d}: {earlier.content})"
    return replace_by_summary(writer, text, [earlier, later], metadata={CLAIM: claim})
