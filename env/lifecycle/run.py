"""One pass of automatic changes: each is logged with its reason, or in a dry run only listed."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rlm_memory.budget import Usage
from rlm_memory.env.lifecycle.prompting import render
from rlm_memory.env.sql import maintenance, memories
from rlm_memory.env.store import Store
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError, ModelError
from rlm_memory.memory import Memory
from rlm_memory.models import Completer

AUTOMATIC = ("tier", "promote", "supersede", "flag", "deduplicate", "score", "reflect")
"""The actions that change no note's text, so that a later pass need not look at the note again."""

_LISTED = 20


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
        text = render(prompt, **slots)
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
        """A memory's number, which is higher for one stored later."""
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


def exclusive(store: Store, name: str, *, wait: bool) -> AbstractContextManager[bool]:
    """Yields whether this caller has the user's work of that name to itself."""
    held: AbstractContextManager[bool] = store.db.locked(name, store.settings.user, wait=wait)
    return held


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


def _basis(memory: Memory | None) -> object:
    return memory and (memory.status, memory.content, memory.valid_from, memory.pinned, memory.key)
