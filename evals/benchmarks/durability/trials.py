"""Interrupts operations, by a kill or by a full disk, and examines what is left.

It runs as a process of its own, which has no threads, so that each trial can be a cheap fork.
"""

import io
import json
import os
import random
import select
import shutil
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rlm_memory import MemoryStore, Repl, RLMMemoryError
from rlm_memory.env.backups import problems
from rlm_memory.evals.benchmarks.durability import operations
from rlm_memory.evals.benchmarks.durability.operations import CANARY, SECRET_ID, USERS, Operation
from rlm_memory.memory import STATUSES

State = set[tuple[str, str, str]]
"""The user, content and status of every memory."""

_WITNESS, _RECEIPT = "carol", "written just before"
_DISK_MB = 64


class Outcome(NamedTuple):
    interrupted: bool
    acknowledged: bool
    seconds: float
    error: str


class Trials:
    """Each operation runs once in peace first, which shows its states before and after."""

    def __init__(self, home: Path, work: Path) -> None:
        self.home, self.work = home, work
        self.faults: list[tuple[str, str]] = []
        self.operations = operations.prepare(home, work)
        self._known: dict[str, tuple[State, State, float]] = {}

    def kill(self, operation: Operation, chance: random.Random) -> bool:
        """False if the process had ended before the kill."""
        before, after, seconds = self._calibrated(operation)
        self._reset(operation)
        outcome = self._fork(operation, kill_after=chance.uniform(0, seconds))
        if outcome.error:
            self._fault("unsound", operation, outcome.error)
        # The window follows the machine's speed: it shrinks after a miss, and grows after a hit.
        seconds *= 1.04 if outcome.interrupted else 0.8
        self._known[operation.name] = before, after, seconds
        self._examine(operation, outcome)
        return outcome.interrupted

    def fill(self, operation: Operation, chance: random.Random) -> bool:
        """False if the space that was left turned out to be enough."""
        self._calibrated(operation)
        self._reset(operation)
        room = chance.choice([0, int(2 ** chance.uniform(15, 21))])
        outcome = self._fork(operation, room=room, alone=chance.random() < 0.5)
        if outcome.error and not any(x in outcome.error for x in ("disk is full", "No space left")):
            self._fault("unexplained", operation, outcome.error)
        try:
            self._state()
        except RLMMemoryError as error:
            self._fault("unsound", operation, f"cannot be read while the disk is full: {error}")
        self._ballast.unlink()
        self._examine(operation, outcome)
        return not outcome.acknowledged

    @property
    def _ballast(self) -> Path:
        return self.home.with_name("ballast")

    def _fault(self, kind: str, operation: Operation, what: str) -> None:
        self.faults.append((kind, f"{operation.name}: {what}"))

    def _reset(self, operation: Operation) -> None:
        shutil.rmtree(self.home)
        shutil.copytree(self.work / operation.start, self.home)

    def _calibrated(self, operation: Operation) -> tuple[State, State, float]:
        if operation.name not in self._known:
            self._reset(operation)
            before = self._state()
            if operation.words:  # Loads its modules here, so that no fork has to.
                operations.command(self.home, *operation.words)
            self._reset(operation)
            outcome = self._fork(operation)
            if not outcome.acknowledged:
                raise RuntimeError(f"{operation.name} fails even in peace: {outcome.error}")
            self._known[operation.name] = before, self._state(), outcome.seconds
        return self._known[operation.name]

    def _state(self, home: Path | None = None) -> State:
        state: State = set()
        for user in USERS:
            with MemoryStore(home or self.home, user=user) as store:
                state |= {(user, m.content, m.status) for m in store.recall(status=STATUSES)}
        return state

    def _fork(
        self,
        operation: Operation,
        kill_after: float | None = None,
        room: int | None = None,
        alone: bool = False,
    ) -> Outcome:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                self._perform(operation, lambda text: os.write(writing, text.encode()), room, alone)
            except BaseException:  # noqa: BLE001 - The parent counts it as a fault.
                os.write(writing, f"!{traceback.format_exc()[-2000:]}".encode())
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading, "rb", buffering=0) as pipe:
            said, started = pipe.read(1), time.perf_counter()
            select.select([pipe], [], [], kill_after)
            seconds = time.perf_counter() - started
            if kill_after is not None:
                os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            said += pipe.readall()
        progress, failed, error = said.decode().partition("!")
        done = "+" in progress
        return Outcome(not (done or failed), done, seconds, error or failed)

    def _perform(
        self, operation: Operation, say: Callable[[str], object], room: int | None, alone: bool
    ) -> None:
        """Says `.` on starting, and then `+` for success, or `!` and what went wrong."""
        with ExitStack() as stack:
            if operation.name != "migration":
                # While this stays open, its write is only in the write-ahead log.
                witness = stack.enter_context(MemoryStore(self.home, user=_WITNESS))
                witness.add(_RECEIPT)
                if alone:
                    witness.close()
            run = partial(_command, self.home, operation.words)
            if not operation.words:
                store = stack.enter_context(MemoryStore(self.home, user=USERS[0]))
                run = partial(_cell, repl := stack.enter_context(Repl(store)))
                repl.run("len(memories)")
            if room is not None:
                with self._ballast.open("wb") as file:
                    size = shutil.disk_usage(self.home).free - room
                    os.posix_fallocate(file.fileno(), 0, size)
            say(".")
            say(f"!{error}" if (error := run()) else "+")

    def _examine(self, operation: Operation, outcome: Outcome) -> None:
        try:
            self._check_store(operation, outcome.acknowledged)
            self._check_backups(operation)
            self._check_purge(operation)
        except RLMMemoryError as error:
            self._fault("unsound", operation, str(error))

    def _check_store(self, operation: Operation, acknowledged: bool) -> None:
        before, after, _ = self._known[operation.name]
        found = self._state()
        if lost := (after if acknowledged else before & after) - found:
            self._fault("lost", operation, f"{len(lost)} memories, such as {min(lost)}")
        elif found != after and (acknowledged or (operation.atomic and found != before)):
            self._fault("unsound", operation, "it was done in part")
        with MemoryStore(self.home, user=_WITNESS) as witness:
            for problem in problems(witness):
                self._fault("unsound", operation, problem)
            kept = witness.count() or operation.name == "migration"
        if not (kept or (operation.name == "restore" and self._holders(_RECEIPT, "*-replaced*"))):
            self._fault("lost", operation, "the write just before it")
        if found != after and operation.words:
            error = _command(self.home, operation.words)
            if error or self._state() != after:
                self._fault("unsound", operation, f"repeating it does not finish it. {error}")

    def _check_backups(self, operation: Operation) -> None:
        before, after, _ = self._known[operation.name]
        for draft in self.home.rglob("*.partial*"):
            self._fault("unsound", operation, f"{draft.name} was left behind")
        for backup in self.home.glob("backups/*.sqlite"):
            if not (self.work / operation.start / "backups" / backup.name).exists():
                shutil.rmtree(scratch := self.work / "scratch", ignore_errors=True)
                scratch.mkdir()
                shutil.copyfile(backup, scratch / "default.sqlite")
                if self._state(scratch) not in (before, after):
                    self._fault("lost", operation, f"{backup.name} is not whole")

    def _check_purge(self, operation: Operation) -> None:
        """Whatever the interruption left lying about, a purge must reach it or list it."""
        with MemoryStore(self.home, user=USERS[0]) as store:
            if store.get(SECRET_ID):
                listed = store.purge(SECRET_ID).backups
            else:
                listed = store.purge(about=CANARY, dry_run=True).backups
        for path in set(self._holders(CANARY, "*")) - set(listed):
            self._fault("survived", operation, f"{path.name} holds purged text")

    def _holders(self, text: str, pattern: str) -> list[Path]:
        files = filter(Path.is_file, self.home.rglob(pattern))
        return [path for path in files if text.encode() in path.read_bytes()]


def _command(home: Path, words: tuple[str, ...]) -> str:
    """What went wrong, if anything."""
    with redirect_stderr(io.StringIO()) as errors:
        return errors.getvalue() if operations.command(home, *words) else ""


def _cell(repl: Repl) -> str:
    result = repl.run(operations.CELL)
    return "" if result.ok else str(result)


def _run(kind: str, folder: Path, count: int, seed: int) -> dict[str, object]:
    """Goes on until `count` operations were really interrupted, and each kind at least once."""
    (disk := folder / "disk").mkdir()
    if kind == "fill":
        mount = ["mount", "-t", "tmpfs", "-o", f"size={_DISK_MB}m", "tmpfs", str(disk)]
        subprocess.run(mount, check=True)
    trials, chance = Trials(disk / "home", folder), random.Random(seed)
    trial, shares = getattr(trials, kind), [each.share for each in trials.operations]
    drawn = chance.choices(trials.operations, shares, k=max(0, count - len(shares)))
    interrupted: Counter[str] = Counter()
    for operation in [*trials.operations[:count], *drawn]:
        # A kill can come too late, and the room that was left can be enough.
        interrupted[operation.name] += any(trial(operation, chance) for _ in range(20))
    return {"interrupted": interrupted, "faults": trials.faults}


if __name__ == "__main__":
    with redirect_stdout(io.StringIO()):
        report = _run(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
    print(json.dumps(report))
