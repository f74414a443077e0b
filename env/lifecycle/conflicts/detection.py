"""Compares each new note with the notes on its topics, for contradictions and for duplicates."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from rlm_memory.env.kinds import (
    OBSERVATION,
    OBSERVED,
    REPEATS,
    is_comparable,
    may_conflict,
    setting_of,
)
from rlm_memory.env.lifecycle.conflicts import rules
from rlm_memory.env.lifecycle.conflicts.claims import claims_in
from rlm_memory.env.lifecycle.conflicts.resolution import claim_of, settle
from rlm_memory.env.lifecycle.conflicts.rules import Verdict
from rlm_memory.env.lifecycle.run import Run
from rlm_memory.env.records import MAX_TAGS
from rlm_memory.env.sql import maintenance, memories
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.store import Store
from rlm_memory.env.writer import Writer
from rlm_memory.memory import Memory

_PER_TOPIC = 12
_REMEMBERED = 200_000  # Topics kept in memory between two saves.

_SERIES = 3  # A note at odds with more than this many is one of a series, such as daily readings.

Pair = tuple[Memory, Memory, Verdict]


def settle_reversals(store: Store, connection: Connection, ids: Iterable[str]) -> None:
    """Settle at once the plain reversals that these notes make. All else waits for maintenance."""
    run = Run(store, "add")
    detector = Detector(run)
    for id in ids:
        # Read one by one, since settling an earlier note may have retired this one.
        for note in filter(is_comparable, run.current([id])):
            topics = _topic_hashes(note, map(rules.reversal_topic, claims_in(note.content)))
            others = detector.topics.notes_on(connection, topics)
            if topics:
                detector.topics.add(note, run.number(note.id), topics)
            detector.settle([pair for pair in detector.pairs(note, others) if pair[2].sure])
    detector.topics.save(connection)


class Detector:
    """Takes notes in the order in which they happened."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.topics = _Topics(run.user)

    def check(self, connection: Connection, note: Memory) -> None:
        wording = ("wording", note.type, _wording_of(note))
        topics = _topic_hashes(note, [wording, *rules.topics(claim_of(note))])
        duplicates = [m for m in self.topics.notes_on(connection, topics[:1]) if m.id != note.id]
        others = self.topics.notes_on(connection, topics[1:])
        self.topics.add(note, self._run.number(note.id), topics)
        if merged := self.settle(self.pairs(note, others)):
            self.check(connection, merged)
        for other in others:
            if other.valid_to and other.valid_from < note.valid_from < other.valid_to:
                self._cut_short(other, note)
        for duplicate in duplicates:
            if self._is_current(note) and self._is_current(duplicate):
                _merge_duplicates(self._run, connection, duplicate, note)

    def pairs(self, note: Memory, others: Iterable[Memory]) -> list[Pair]:
        """The contradictions between `note` and `others`, each with the earlier note first."""
        found = []
        for other in others:
            if other.id == note.id or other.status == "forgotten" or not is_comparable(other):
                continue
            earlier, later = self._run.in_order(note, other)
            if not self._is_current(earlier) or not may_conflict(note, other):
                continue
            verdict = rules.compare(claim_of(earlier), claim_of(later))
            if verdict and (verdict.sure or self._is_current(later)):
                found.append((earlier, later, verdict))
        return found

    def settle(self, pairs: list[Pair]) -> Memory | None:
        """Returns the merged note, if a pair was merged."""
        if sum(not verdict.sure for *_, verdict in pairs) > _SERIES:
            pairs = [pair for pair in pairs if pair[2].sure]
        # A note that is learnt late held only until the next one, not until the newest.
        for earlier, later, verdict in sorted(
            pairs, key=lambda p: (p[1].valid_from, not p[2].sure)
        ):
            if not self._is_current(earlier) or (earlier.key and later.key):
                continue
            with self._run.store.db.reading() as connection:
                if maintenance.ever_linked(connection, self._run.user, earlier.id, later.id):
                    continue
            if later.id in self._run.retired:
                later = replace(later, status="superseded")
            if merged := settle(self._run, earlier, later, verdict):
                return merged
        return None

    def _cut_short(self, past: Memory, note: Memory) -> None:
        """A note that is learnt late also ends, earlier than was thought, the one before it."""
        verdict = rules.compare(claim_of(past), claim_of(note))
        if not (verdict and verdict.sure and past.status == "superseded"):
            return

        def write(writer: Writer) -> list[str]:
            stored = memories.by_id(writer.connection, self._run.user, past.id)
            if stored and (stored.memory.valid_to or note.valid_from) > note.valid_from:
                writer.revise(stored, valid_to=note.valid_from)
            return [past.id]

        self._run.apply("supersede", f"{past.id} held only until {note.id}", [past], write)

    def _is_current(self, note: Memory) -> bool:
        return note.status == "current" and note.id not in self._run.retired


def _topic_hashes(note: Memory, topics: Iterable[tuple[str, ...]]) -> list[int]:
    texts = dict.fromkeys(repr((note.project, note.speaker, topic)).encode() for topic in topics)
    digests = (hashlib.blake2b(text, digest_size=6).digest() for text in texts)
    return [int.from_bytes(digest, signed=True) for digest in digests]


class _Topics:
    """An index from a topic to its latest notes: those in the database, and those added since."""

    def __init__(self, user: str) -> None:
        self._user = user
        self._earlier: dict[int, tuple[Memory, ...]] = {}
        self._recent: dict[int, tuple[Memory, ...]] = {}
        self._unsaved: list[tuple[int, Memory, int]] = []

    def notes_on(self, connection: Connection, topics: list[int]) -> list[Memory]:
        """As they were when first read, whatever their status."""
        for topic in topics:
            if topic not in self._earlier:
                ids = maintenance.on_topic(connection, self._user, topic, _PER_TOPIC)
                found = memories.by_ids(connection, self._user, ids) if ids else {}
                self._earlier[topic] = tuple(found[id] for id in ids if id in found)
        groups = (each.get(topic, ()) for each in (self._earlier, self._recent) for topic in topics)
        return list({note.id: note for group in groups for note in group}.values())

    def add(self, note: Memory, n: int, topics: list[int]) -> None:
        for topic in topics:
            self._recent[topic] = (*self._recent.get(topic, ())[1 - _PER_TOPIC :], note)
            self._unsaved.append((topic, note, n))

    def save(self, connection: Connection) -> None:
        maintenance.add_topics(connection, self._user, self._unsaved)
        self._unsaved.clear()
        if len(self._earlier) > _REMEMBERED:
            self._earlier.clear()
            self._recent.clear()


def _wording_of(note: Memory) -> str:
    return " ".join(note.content.casefold().split()).rstrip(".!")


def _merge_duplicates(run: Run, connection: Connection, one: Memory, other: Memory) -> None:
    """If the two say the same, the later one takes the earlier one's place and its importance."""
    if not _are_duplicates(one, other) or maintenance.ever_linked(
        connection, run.user, one.id, other.id
    ):
        return
    earlier, later = run.in_order(one, other)

    def write(writer: Writer) -> list[str]:
        fresh = run.store.recall(id=[earlier.id, later.id], order="oldest")
        writer.update(
            later.id,
            importance=max(each.importance for each in fresh),
            confidence=max(each.confidence for each in fresh),
            tags=list(dict.fromkeys(tag for each in fresh for tag in each.tags))[:MAX_TAGS],
        )
        writer.link(later.id, REPEATS, earlier.id)
        writer.supersede(earlier.id, by=later.id, at=later.valid_from)
        return [earlier.id]

    run.apply("deduplicate", f"{later.id} repeats {earlier.id}", [one, other], write, [earlier.id])


def _are_duplicates(one: Memory, other: Memory) -> bool:
    if _identity(one) != _identity(other) or one.key or other.key or one.pinned or other.pinned:
        return False
    # "Went for a run", dated twice by whoever stored it, is two runs.
    events = [
        m for m in (one, other) if m.created_at != m.recorded_at and OBSERVATION not in m.tags
    ]
    return not events and _wording_of(one) == _wording_of(other)


def _identity(note: Memory) -> object:
    metadata = {name: value for name, value in note.metadata.items() if name != OBSERVED}
    return note.type, note.trusted, note.source, note.expires_at, metadata, setting_of(note)
