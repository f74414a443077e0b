"""One pass of automatic changes: each is logged with its reason, or in a dry run only listed."""

import fcntl
import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Any

from rlm_memory.budget import Usage
from rlm_memory.env.kinds import OBSERVATION, SUMMARY
from rlm_memory.env.records import MAX_TAGS
from rlm_memory.env.sql import maintenance, memories
from rlm_memory.env.store import Store
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError, ModelError
from rlm_memory.home import user_folder
from rlm_memory.memory import DERIVED_FROM, Memory
from rlm_memory.models import Completer
from rlm_memory.settings import Settings


@contextmanager
def exclusive(settings: Settings, name: str, *, wait: bool) -> Iterator[bool]:
    """Yields whether this caller has the work to itself."""
    with (user_folder(settings, "locks") / name).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            alone = False
        else:
            alone = True
        yield alone


AUTOMATIC = ("tier", "promote", "supersede", "flag", "deduplicate", "score", "reflect")
"""The changes that give no note new words, so that nothing has to be looked at again."""

_PROMPTS = Path(__file__).with_name("prompts")
_LISTED = 20


@dataclass(frozen=True)
class Action:
    """`change` is its id in the log, or None in a dry run."""

    step: str
    reason: str
    ids: list[str]
    change: int | None


@dataclass
class Report:
    """`store.undo(report.batch)` takes all of its actions back."""

    batch: str
    dry_run: bool
    actions: list[Action] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    def counts(self) -> dict[str, int]:
        """How many memories each step concerned."""
        counted: Counter[str] = Counter()
        for action in self.actions:
            counted[action.step] += len(action.ids)
        return dict(counted)

    def to_dict(self) -> dict[str, Any]:
        actions = [vars(action) for action in self.actions]
        usage = self.usage.to_dict()
        return vars(self) | {"counts": self.counts(), "actions": actions, "usage": usage}

    def text(self) -> str:
        lines = [f"{each.step}: {each.reason}" for each in self.actions[:_LISTED]]
        if len(self.actions) > _LISTED:
            totals = ", ".join(f"{step} {count:,}" for step, count in self.counts().items())
            lines.append(f"... and {len(self.actions) - _LISTED:,} more. Memories in all: {totals}")
        if not self.actions:
            lines.append("Nothing to do.")
        elif self.dry_run:
            lines.append("This was a dry run: nothing was changed.")
        elif any(each.change for each in self.actions):
            lines.append(f"To take this back: rlm-memory undo {self.batch}")
        lines += [f"Skipped {what}." for what in self.skipped]
        return "\n".join([*lines, f"Model: {self.usage}."] if self.usage.calls else lines)


class Run:
    """Steps decide from what they read, with no lock held, and write through `apply`."""

    def __init__(
        self, store: Store, name: str, dry_run: bool = False, stop: threading.Event | None = None
    ) -> None:
        self.store, self.dry_run = store, dry_run
        self.user, self.settings = store.settings.user, store.settings.lifecycle
        self.now = store.clock()
        self.report = Report(f"{name}-{self.now:%Y%m%d-%H%M}-{os.urandom(2).hex()}", dry_run)
        self.retired: set[str] = set()
        """What has left the current set in this run, or would have."""
        self._stop = stop or threading.Event()
        self._model_failed = False
        self._numbers: dict[str, int] = {}

    @property
    def stopped(self) -> bool:
        return self._stop.is_set()

    @cached_property
    def model(self) -> Completer | None:
        return self.store.completer()

    def may_ask(self, what: str) -> bool:
        """Whether `ask` can be used. If not, the report says that `what` was skipped."""
        if self.model is None or self.dry_run:
            self.skip(f"{what}: {'a dry run calls no model' if self.model else 'no model is set'}")
        return self.model is not None and not (self.dry_run or self._model_failed or self.stopped)

    def ask(self, prompt: str, accept: Callable[[str], bool], **slots: object) -> str | None:
        """The reply to one of `prompts/`. None if the model failed, which ends the run's asking."""
        if self.model is None or self._model_failed or self.stopped:
            return None
        text = Template((_PROMPTS / f"{prompt}.md").read_text("utf-8")).substitute(slots)
        try:
            return self.model.complete([{"role": "user", "content": text}], accept)
        except (ModelError, InputError) as error:
            self._model_failed = True
            self.skip(f"the rest of the model's work, which waits for the next pass: {error}")
            return None
        finally:
            self.report.usage = self.model.usage

    def skip(self, what: str) -> None:
        if what not in self.report.skipped:
            self.report.skipped.append(what)

    def current(self, ids: Iterable[str]) -> list[Memory]:
        with self.store.db.reading() as connection:
            found = memories.by_ids(connection, self.user, ids).values()
        return [each for each in found if each.status == "current" and each.id not in self.retired]

    def in_order(self, one: Memory, other: Memory) -> tuple[Memory, Memory]:
        """By when they happened, and if that is the same, by which was stored first."""
        if one.valid_from == other.valid_from:
            first = self.number(one.id) < self.number(other.id)
        else:
            first = one.valid_from < other.valid_from
        return (one, other) if first else (other, one)

    def number(self, id: str) -> int:
        """A memory's row, which is higher for one stored later."""
        if id not in self._numbers:
            with self.store.db.reading() as connection:
                self._numbers[id] = maintenance.number(connection, self.user, id)
        return self._numbers[id]

    def apply(
        self,
        step: str,
        reason: str,
        read: Sequence[Memory],
        write: Callable[[Writer], Iterable[str]],
        retires: Iterable[str] = (),
    ) -> bool:
        """Make one change, unless a writer has altered what it rests on since that was `read`.

        `write` returns the ids that it concerned. A reason names ids and never quotes a memory,
        so that what is forgotten does not live on in the log.
        """
        ids, change = [each.id for each in read], None
        if not self.dry_run:
            with self.store.transaction(step, reason, self.report.batch) as writer:
                fresh = memories.by_ids(writer.connection, self.user, ids)
                if any(_basis(each) != _basis(fresh.get(each.id)) for each in read):
                    return False
                ids, change = list(write(writer)), writer.change_id
            if change is None:
                return True
        self.retired.update(retires)
        self.note(step, reason, ids, change)
        return True

    def note(self, step: str, reason: str, ids: list[str], change: int | None = None) -> None:
        self.report.actions.append(Action(step, reason, ids, change))


def _basis(memory: Memory | None) -> object:
    return memory and (memory.status, memory.content, memory.valid_from, memory.pinned, memory.key)


LONGEST_NOTE = 2000
"""Characters. A longer note is a document, which no model is asked to judge or replace."""


def dated(note: Memory) -> str:
    """In quotes, so that a note cannot forge a row of its own."""
    text = json.dumps(note.content[:LONGEST_NOTE], ensure_ascii=False)
    return f"{note.valid_from:%Y-%m-%d} {text}"


def numbered(rows: Iterable[str]) -> str:
    return "\n".join(f"{number}. {row}" for number, row in enumerate(rows, 1))


def answers(reply: str, pattern: str) -> dict[int, str]:
    """What follows each row's number, by the row's index."""
    found = re.findall(rf"^\W*(\d{{1,4}})[^\w\n]+?({pattern})\b", reply.lower(), re.MULTILINE)
    return {int(number) - 1: answer for number, answer in found}


def stand_in(
    writer: Writer, text: str, sources: Sequence[Memory], metadata: Mapping[str, Any] | None = None
) -> Memory:
    """`sources` come oldest first. Forgetting any of them forgets the summary."""
    latest = sources[-1]
    tags = dict.fromkeys([SUMMARY, *(tag for each in sources for tag in each.tags)])
    triggers = [t for each in sources if isinstance(t := each.metadata.get("triggers"), list)]
    phrases = list(dict.fromkeys(str(phrase) for each in triggers for phrase in each))
    summary = writer.add(
        text,
        type=latest.type,
        importance=max(each.importance for each in sources),
        confidence=min(each.confidence for each in sources),
        tier="warm",
        tags=[tag for tag in tags if tag != OBSERVATION][:MAX_TAGS],
        pool=latest.pool,
        project=latest.project,
        speaker=latest.speaker,
        created_at=latest.valid_from,
        # The count also keeps a summary from being merged into a source with the same words.
        metadata={"sources": len(sources), **(metadata or {})}
        | ({"triggers": phrases} if phrases else {}),
    )
    for source in sources:
        writer.link(summary.id, DERIVED_FROM, source.id)
        writer.supersede(source.id, by=summary.id, at=latest.valid_from)
    return summary
