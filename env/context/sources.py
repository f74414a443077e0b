"""The places that context is drawn from, and the profiles that say how much to take from each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from rlm_memory.env.context import relevance
from rlm_memory.env.importance import POTENTIAL, STRUCTURAL, strength
from rlm_memory.env.kinds import CHECKPOINT, HANDOFF, PROMOTED, RECORDS, REFLECTION
from rlm_memory.env.lifecycle.recap import closing_turns, open_commitments
from rlm_memory.env.outdated import uncorrected
from rlm_memory.env.sql import heartbeats, maintenance, memories, projects
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.store import Store
from rlm_memory.env.terms import spell
from rlm_memory.errors import InputError, suggest
from rlm_memory.memory import Memory, shared_mark
from rlm_memory.text import shorten

Profile = dict[str, int]
"""The most items from each source, the most valued source first."""

_PROFILES: dict[str, Profile] = {
    "default": {
        "trigger": 8,
        "search": 12,
        "checkpoint": 1,
        "handoff": 1,
        "structural": 10,
        "preference": 8,
        "commitment": 6,
        "potential": 6,
        "turns": 2,
    },
    "planning": {
        "trigger": 8,
        "search": 20,
        "commitment": 12,
        "structural": 12,
        "handoff": 1,
        "lesson": 6,
        "preference": 6,
        "potential": 6,
    },
    "incident": {
        "trigger": 8,
        "lesson": 8,
        "search": 20,
        "structural": 12,
        "checkpoint": 1,
        "turns": 6,
        "potential": 8,
        "handoff": 1,
    },
    "handoff": {
        "checkpoint": 2,
        "handoff": 3,
        "turns": 8,
        "commitment": 12,
        "trigger": 8,
        "structural": 10,
        "potential": 6,
        "search": 8,
        "preference": 6,
    },
}
RELEVANT_ONLY: Profile = {"trigger": 4, "search": 5}
"""For a prompt in mid-conversation: only what the prompt itself calls for."""

# Search covers shared memories by itself. Another user's sessions and promises are never drawn.
_ALSO_SHARED = ("trigger", "structural", "preference", "lesson")
_STATE = ("checkpoint", "handoff")
_CUES = {
    "incident": r"\b(outage|incident|sev ?[0-2]|postmortem|rollback|hotfix|is down|broken)\b",
    "planning": r"\b(plan|planning|roadmap|design|architecture|milestones?|proposal)\b",
    "handoff": r"\b(resume|hand-?off|take over|left off|pick up|catch up)\b",
}

_POOL = 40  # Notes read from each end, the newest and the most important.
_ENOUGH_HITS, _HITS, _MOST_HITS = 8, 24, 200
_PREDICTING = 1500  # Characters of the last session that stand in for a task.
_LONGEST_TASK = 20_000
_DATED = (CHECKPOINT, REFLECTION)  # They repeat what other memories say, as it stood then.


def caps(name: str, task: str) -> Profile:
    """With no task, where things were left comes before any guess at what is needed."""
    profile = _PROFILES[name]
    return profile if task else {k: profile[k] for k in _STATE if k in profile} | profile


def chosen(name: str, task: str) -> str:
    """The profile's name. `auto` goes by the words of the task."""
    if name == "auto":
        return next((k for k, cue in _CUES.items() if re.search(cue, task.lower())), "default")
    if name not in _PROFILES:
        raise InputError(f"unknown profile {name!r}. {suggest(str(name), [*_PROFILES, 'auto'])}")
    return name


@dataclass(frozen=True)
class Candidate:
    memory: Memory
    reason: str
    worth: float
    """From 0 to 1, within its source."""
    passage: str = ""


@dataclass
class Sources:
    store: Store
    connection: Connection
    task: str
    project: str | None
    exclude: frozenset[str]
    exclude_sessions: frozenset[str]
    strict: bool
    semantic: bool | None

    def draw(self, source: str) -> list[Candidate]:
        found: Callable[[], Iterator[Candidate]] = getattr(self, f"_{source}")
        drawn = [each for each in found() if self._allowed(each.memory)]
        if source in _ALSO_SHARED and (self.task or source != "trigger"):
            drawn += [
                replace(each, reason=f"{each.reason}, {shared_mark(owner)}")
                for owner, store in self.store.shared.items()
                for each in replace(self, store=store).draw(source)
            ]
        return drawn

    def _allowed(self, memory: Memory) -> bool:
        elsewhere = self.project is not None and memory.project not in (*self._names, None)
        seen = memory.id in self.exclude or memory.session_id in self.exclude_sessions
        return memory.trusted and not elsewhere and not seen

    def _trigger(self) -> Iterator[Candidate]:
        said = f"{spell(self._query[:_LONGEST_TASK])} "
        matched = {
            id: phrase
            for id, phrase in maintenance.triggers(self.connection, self._user)
            if (terms := spell(phrase)) and f"{terms} " in said
        }
        for id, memory in memories.by_ids(self.connection, self._user, matched).items():
            yield Candidate(memory, f'trigger "{shorten(matched[id], 40)}"', memory.importance)

    def _search(self) -> Iterator[Candidate]:
        if not self._query:
            return
        # The session's own turns match its prompt best of all, and must not crowd out the rest.
        for wanted in (_HITS, _MOST_HITS):
            found = self.store.search(
                self._query,
                wanted,
                semantic=self.semantic,
                touch=False,
                trusted=True,
                project=None if self.project is None else [self.project, None],
            )
            hits = [hit for hit in found if self._allowed(hit) and hit.type not in _DATED]
            for owner in {hit.user_id for hit in hits}:
                hits = uncorrected(self.connection, owner, hits)
            if len(found) < wanted or len(hits) >= _ENOUGH_HITS:
                break
        reason = "matches the task" if self.task else "related to the last session"
        for rank, hit in enumerate(relevance.admitted(self._query, hits, strict=self.strict)):
            yield Candidate(hit, reason, 1 / (1 + rank / 10), hit.passage)

    def _handoff(self) -> Iterator[Candidate]:
        for rank, memory in enumerate(m for m in self._states if m.type == HANDOFF):
            yield Candidate(memory, "earlier handoff" if rank else "last handoff", 0.5**rank)

    def _checkpoint(self) -> Iterator[Candidate]:
        since = takewhile(lambda memory: memory.type == CHECKPOINT, self._states)
        for rank, memory in enumerate(since):
            yield Candidate(memory, "no handoff followed", 0.5**rank)

    def _turns(self) -> Iterator[Candidate]:
        for rank, turn in enumerate(reversed(self._closing)):
            yield Candidate(turn, "end of the last session", 0.9**rank)

    def _commitment(self) -> Iterator[Candidate]:
        found = open_commitments(self.connection, self._user, self.project)
        return self._weighed(
            [each for each in found if self._always_applies(each)], "open commitment"
        )

    def _structural(self) -> Iterator[Candidate]:
        for memory in filter(
            self._always_applies, maintenance.pinned(self.connection, self._user, _POOL)
        ):
            yield Candidate(memory, "pinned", 1.0)
        yield from self._weighed(
            [m for m in self._notes if m.importance >= STRUCTURAL], "important"
        )
        repeated = [m for m in self._notes if PROMOTED in m.tags and m.importance < STRUCTURAL]
        yield from self._weighed(repeated, "seen repeatedly")

    def _potential(self) -> Iterator[Candidate]:
        found = [m for m in self._notes if POTENTIAL <= m.importance < STRUCTURAL]
        floor = self.store.settings.lifecycle.threshold
        return (each for each in self._weighed(found, "recent") if each.worth >= floor)

    def _preference(self) -> Iterator[Candidate]:
        return self._weighed(self._pool(["preference"]), "standing preference")

    def _lesson(self) -> Iterator[Candidate]:
        return self._weighed(self._pool(["lesson"]), "lesson learnt")

    def _weighed(self, found: list[Memory], reason: str) -> Iterator[Candidate]:
        now, settings = self.store.clock(), self.store.settings.lifecycle
        return (Candidate(each, reason, strength(each, now, settings)) for each in found)

    def _pool(self, types: list[str]) -> list[Memory]:
        found = {
            memory.id: memory
            for by in (False, True)
            for memory in maintenance.select(
                self.connection,
                self._user,
                types,
                project=self.project,
                general=types == ["preference"],
                limit=_POOL,
                by_importance=by,
            )
        }
        return list(filter(self._always_applies, found.values()))

    def _always_applies(self, note: Memory) -> bool:
        """Whether a note may be shown whatever the task. One with triggers needs a trigger."""
        general = note.type == "preference" or note.pinned
        return not note.metadata.get("triggers") and (
            general or self.project is None or (note.project or "") in self._names
        )

    @property
    def _user(self) -> str:
        return self.store.settings.user

    @cached_property
    def _names(self) -> list[str]:
        """Those that the project's memories may bear."""
        return projects.names(self.connection, self._user, self.project or "")

    @cached_property
    def _notes(self) -> list[Memory]:
        types = maintenance.types(self.connection, self._user)
        return self._pool([kind for kind in types if kind not in (*RECORDS, "commitment")])

    @cached_property
    def _states(self) -> list[Memory]:
        """The last handoffs and checkpoints, newest first."""
        found = [
            memory
            for kind in (HANDOFF, CHECKPOINT)
            for memory in maintenance.select(
                self.connection, self._user, [kind], project=self.project, limit=3
            )
        ]
        return sorted(found, key=lambda memory: memory.created_at, reverse=True)

    @cached_property
    def _closing(self) -> list[Memory]:
        """The last session's closing turns, unless a handoff came after them."""
        but = list(self.exclude_sessions)
        last = heartbeats.last_spoken(self.connection, self._user, self.project, but)
        turns = closing_turns(self.connection, self._user, last, 8) if last else []
        return [t for t in turns if not self._states or t.created_at > self._states[0].created_at]

    @cached_property
    def _query(self) -> str:
        """The task, or else what the last session was about."""
        if self.task or self.strict:
            return self.task
        asked = [turn.content for turn in reversed(self._closing) if turn.role != "assistant"]
        state = [
            line.partition(": ")[2] or line
            for memory in self._states[:1]
            for line in memory.content.splitlines()
        ]
        return " ".join(shorten(text, 300) for text in state + asked)[:_PREDICTING]
