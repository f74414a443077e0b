"""An import: read and check everything, then write a batch a transaction. Also taking one back.

Checking first lets a bad record refuse the import with nothing stored. Batches keep other writers
from waiting long, and let the next run go on from where an interrupted one stopped.
"""

import os
import pickle
import secrets
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import fields
from typing import IO, TYPE_CHECKING, Any

from rlm_memory.env import actions
from rlm_memory.env.importing.items import Called, Record, SessionFacts, digest
from rlm_memory.env.importing.own_export import was_taken_back
from rlm_memory.env.importing.reading import Options
from rlm_memory.env.importing.sources import Source, Upload, find_sources
from rlm_memory.env.importing.storing import Checker, Entry, store_entry
from rlm_memory.env.importing.summary import ImportSummary
from rlm_memory.env.sql import imports, memories, origins, transfer
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.imports import PastImport
from rlm_memory.env.undo import undo
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError, NotFoundError, suggest
from rlm_memory.text import counted

if TYPE_CHECKING:
    from rlm_memory.env.store import Store


# A batch is one transaction: long enough to spread its cost, short enough not to hold up a hook.
_BATCH_ENTRIES = 4_000
_BATCH_CHARACTERS = 2_000_000
_BATCHES_IN_MEMORY = 16

PathLike = str | os.PathLike[str]
Progress = Callable[[int, int], None]

_STEPS = 1000
_READING_STEPS = 300


def import_paths(
    store: "Store",
    paths: PathLike | Iterable[PathLike],
    *,
    progress: Progress | None = None,
    **options: Any,
) -> ImportSummary:
    """Import files, folders and zips; `-` is standard input. `options` are those of `Options`.

    Keyword search finds the memories on return, and `store.sync()` waits for their embedding.
    """
    chosen, report = (
        _options(options, str(store.settings.zone)),
        progress or (lambda done, total: None),
    )
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    summary, home = ImportSummary(dry_run=chosen.dry_run), store.settings.home
    with ExitStack() as stack:
        sources = [
            source for path in given for source in find_sources(path, home, stack, chosen.format)
        ]
        spool = _Spool(stack.enter_context(tempfile.TemporaryFile(dir=home)))
        _read(sources, Checker(chosen, store.settings.user, store.clock(), summary), spool, report)
        if summary.bad and not (chosen.skip_bad and spool.size):
            raise InputError(_refusal(summary, spool.size))
        if not summary.formats:
            raise InputError(f"nothing to import in {', '.join(map(str, given)) or 'no paths'}")
        owners = _Owners(spool.owners, store.settings.user, chosen, summary)
        if chosen.dry_run:
            _predict(store, spool, owners, summary)
        elif spool.size:
            _write(store, given, spool, owners, summary, report)
    return summary


def past_imports(store: "Store") -> list[PastImport]:
    """Newest first."""
    with store.db.reading() as connection:
        return imports.history(connection, store.settings.user)


def undo_import(store: "Store", import_id: str | None = None) -> tuple[str, int]:
    """Take back an import, by default the latest. Returns its id and how many memories it wrote.

    Unlike forgetting, this lets the same files be imported again.
    """
    past = past_imports(store)
    import_id = import_id or next((each.id for each in past if not each.undone), None)
    if import_id is None:
        raise NotFoundError("there is no import to undo")
    if all(each.id != import_id for each in past):
        raise NotFoundError(f"there is no import {import_id!r}; `import --list` shows them")

    def close(writer: Writer) -> None:
        imports.drop_emptied_sessions(writer.connection, writer.user, import_id)
        imports.finish(writer.connection, writer.user, import_id)

    undone = undo(store, import_id, close)
    return import_id, sum(change.memories for change in undone)


class _Spool:
    """Holds checked entries until they are written: the first in memory, the rest in `file`.

    The file must be private and nameless, since what is read back from it is unpickled.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._batch: list[Entry] = []
        self._held: deque[list[Entry]] = deque()
        self._characters = self._written = 0
        self.size = 0
        self.owners: Counter[str] = Counter()

    def append(self, entry: Entry) -> None:
        self._batch.append(entry)
        self.size += 1
        if entry.owner is not None:
            self.owners[entry.owner] += 1
        if isinstance(entry.what, Record):
            self._characters += len(entry.what.fields["content"])
        elif isinstance(entry.what, Called):
            self._characters += len(entry.what.fields.get("arguments", ""))
        elif not isinstance(entry.what, SessionFacts):
            self._characters += sum(len(version.content) for version in entry.what.versions)
        if len(self._batch) >= _BATCH_ENTRIES or self._characters >= _BATCH_CHARACTERS:
            self._close_batch()

    def batches(self) -> Iterator[list[Entry]]:
        """Every entry in order, once."""
        self._close_batch()
        while self._held:
            yield self._held.popleft()
        self._file.seek(0)
        for _ in range(self._written):
            yield pickle.load(self._file)

    def _close_batch(self) -> None:
        if self._batch and len(self._held) < _BATCHES_IN_MEMORY:
            self._held.append(self._batch)
        elif self._batch:
            pickle.dump(self._batch, self._file, pickle.HIGHEST_PROTOCOL)
            self._written += 1
        self._batch, self._characters = [], 0


class _Owners:
    """Whose records are taken. If the files name the store's user, the others' are left out."""

    def __init__(
        self, named: Counter[str], user: str, options: Options, summary: ImportSummary
    ) -> None:
        self._user, self._summary = user, summary
        self._only = options.from_user or (
            user if user in named and not options.all_users else None
        )
        if options.from_user and options.from_user not in named:
            hint = suggest(options.from_user, list(named)[:20]) if named else "They name no users."
            raise InputError(f"no record belongs to the user {options.from_user!r}. {hint}")
        names = [name for name in named if name != (self._only or user)]
        count = counted(sum(named[name] for name in names), "record")
        listed = ", ".join(f"{name!r:.60}" for name in names[:5]) + ", ..." * (len(names) > 5)
        if names and self._only and not options.from_user:
            summary.warnings.append(
                f"left out {count} of other users ({listed}); import them with --user NAME, "
                "or into this user with --all-users"
            )
        elif names and not self._only and not options.all_users:
            summary.warnings.append(
                f"{count} of {listed} went to the user {user!r}; "
                "--user NAME chooses where they go, and --from-user NAME whose are taken"
            )

    def taken(self, batch: list[Entry]) -> Iterator[Entry]:
        for entry in batch:
            if entry.owner is not None and self._only not in (None, entry.owner):
                self._summary.left_out["other users' records"] += 1
                continue
            if entry.owner not in (None, self._user) and isinstance(entry.what, Record):
                fields = entry.what.fields
                if "recorded_at" not in fields:  # Our own exports go back exactly as they were.
                    fields["metadata"] = {"user_id": entry.owner} | fields.get("metadata", {})
            yield entry


def _options(given: dict[str, Any], zone: str) -> Options:
    known = [each.name for each in fields(Options)]
    for name in given.keys() - known:
        raise InputError(f"unknown import option {name!r}. {suggest(name, known)}")
    if isinstance(given.get("tags"), str):
        given["tags"] = [given["tags"]]
    chosen = {name: value for name, value in given.items() if value is not None}
    chosen.setdefault("timezone", zone)
    return Options(**chosen)


def _read(sources: list[Source], checker: Checker, spool: _Spool, report: Progress) -> None:
    total, done = sum(each.size for each in sources if not each.passed_over) or 1, 0
    for source in sources:
        for entry in checker.entries(source):
            spool.append(entry)
            if spool.size % 500 == 0:
                report(_READING_STEPS * min(total, done + source.position()) // total, _STEPS)
        done += 0 if source.passed_over else source.size


def _refusal(summary: ImportSummary, good: int) -> str:
    advice = " Pass --skip-bad to import the good records anyway." if good else ""
    advice += " --format git takes only a repository's commits." * ("git" in summary.formats)
    count = f" ({counted(summary.bad, 'bad record')})" if summary.bad > 1 else ""
    return "\n".join([*summary.problem_lines(), f"Nothing was imported{count}.{advice}"])


def _write(
    store: "Store",
    given: list[PathLike],
    spool: _Spool,
    owners: _Owners,
    summary: ImportSummary,
    report: Progress,
) -> None:
    user = store.settings.user
    names = [path.name if isinstance(path, Upload) else os.path.abspath(path) for path in given]
    inputs, reason = digest(*names), f"{', '.join(names):.300}".encode(errors="replace").decode()
    with store.db.reading() as connection:
        earlier = imports.unfinished(connection, user, inputs)
    id, local_ids, done = earlier or f"import-{secrets.token_hex(4)}", dict[str, str](), 0
    summary.id, summary.resumed, began = earlier, earlier is not None, store.clock()
    for batch in spool.batches():
        done += len(batch)
        with store.transaction("import", reason, id) as writer:
            for entry in owners.taken(batch):
                if outcome := store_entry(writer, entry, local_ids, began):
                    summary.count(outcome)
            summary.actions += writer.calls
            if writer.change_id is not None:
                imports.begin(writer.connection, user, id, inputs)
                summary.id = id
            if done == spool.size and summary.id:
                transfer.settle_links(writer.connection, user, id, local_ids)
                imports.finish(writer.connection, user, id)
        report(_READING_STEPS + (_STEPS - _READING_STEPS) * done // spool.size, _STEPS)


def _predict(store: "Store", spool: _Spool, owners: _Owners, summary: ImportSummary) -> None:
    """Only reads, so a record that would merge or make a new version counts as added."""
    seen: set[int] = set()
    with store.db.reading() as connection:
        for entry in (entry for batch in spool.batches() for entry in owners.taken(batch)):
            if isinstance(entry.what, Called) and "tool" in (call := entry.what.fields):
                summary.actions += actions.is_new(connection, store.settings.user, call["origin"])
            elif identity := _identity(entry):
                known = hash(identity) in seen or _is_stored(
                    connection, store.settings.user, *identity
                )
                summary.count("known" if known else "added")
                seen.add(hash(identity))


def _identity(entry: Entry) -> tuple[str | None, str | None] | None:
    """An entry's origin and, if it came from an export, its id."""
    if isinstance(entry.what, Record):
        given = entry.what.fields
        return given["origin"], given.get("id") if "recorded_at" in given else None
    if isinstance(entry.what, SessionFacts | Called) or not entry.what.versions:
        return None
    return entry.what.versions[-1].origin, entry.what.versions[-1].id


def _is_stored(connection: Connection, user: str, origin: str | None, id: str | None) -> bool:
    if origin and origins.holder(connection, user, origin) is not None:
        return True
    stored = memories.by_id(connection, user, id) if id else None
    return stored is not None and not was_taken_back(connection, stored)
