"""Random operations by two users on one store, checked against a plain model of it.

Every text has a word of its own, so the model can say which words a purge must remove from every
file. It uses no SQL. To run it on another database, subclass `Stores` with its
`settings_of_store`, and a `holders` that also searches that database's files.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import redirect_stdout
from copy import deepcopy
from dataclasses import dataclass, field
from io import StringIO
from itertools import count
from pathlib import Path

import psycopg
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from rlm_memory import MemoryStore, Repl
from rlm_memory.env.backups import problems
from rlm_memory.env.sql.migrate import tables
from rlm_memory.env.watching import unwatch, watched_folders
from rlm_memory.errors import NotFoundError
from rlm_memory.harness_bridges.cli.main import main
from rlm_memory.memory import STATUSES

USERS = ["ada", "x' OR '1'='1"]
WORD = re.compile(r"zq\d+x")
users, picks = st.sampled_from(USERS), st.integers(0, 99)


@dataclass
class Row:
    """`texts` holds each version's words, and `sources` and `replaces` hold ids."""

    texts: list
    kind: str = "note"
    session: str | None = None
    project: str | None = None
    title: str | None = None
    status: str = "current"
    sources: set = field(default_factory=set)
    replaces: set = field(default_factory=set)


class Model(dict):
    """One user's rows by id."""

    def current(self):
        return {id: row.texts[-1] for id, row in self.items() if row.status == "current"}

    def words(self):
        return {word for row in self.values() for text in row.texts for word in text}

    def where(self, **wanted):
        return [id for id, row in self.items() if wanted.items() <= vars(row).items()]

    def with_copies(self, ids):
        ids = set(ids)
        while more := {id for id, row in self.items() if row.sources & ids} - ids:
            ids |= more
        return ids

    def forget(self, id):
        self[id].status = "forgotten"
        for copy, row in self.items():
            if id in row.sources and row.status != "forgotten":
                self.forget(copy)

    def purge(self, ids):
        ids = set(ids)
        while more := {old for id in ids for old in self[id].replaces if old in self} - ids:
            ids |= more
        for id in (ids := self.with_copies(ids)):
            del self[id]
        return ids


class Stores(RuleBasedStateMachine):
    settings_of_store = {}  # noqa: RUF012
    cells = False

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.home = self.folder / "home"
        self.stores = {
            user: MemoryStore(self.home, user=user, settings=self.settings_of_store)
            for user in USERS
        }
        self.models = {user: Model() for user in USERS}
        self.numbers, self.spoken = count(), {user: set() for user in USERS}
        self.backups, self.repls, self.notes, self.files = [], {}, {}, {}
        self.undoable = None

    def teardown(self):
        found = problems(self.stores["ada"])
        for each in (*self.repls.values(), *self.stores.values()):
            each.close()
        shutil.rmtree(self.folder)
        if url := self.stores["ada"].settings.database:
            with psycopg.connect(url) as connection:
                connection.execute("DROP SCHEMA rlm_memory_default CASCADE")
        assert found == []

    def holders(self, words):
        # A child process reads them, since closing a file here would drop SQLite's locks on it.
        command = ["grep", "-r", "-l", "-a", "-F", "-D", "skip", "\n".join(words), self.home]
        found = subprocess.run(command, capture_output=True, text=True)
        assert found.returncode in (0, 1), found.stderr
        return set(map(Path, found.stdout.splitlines())) | self.tables_holding(words)

    def tables_holding(self, words):
        """On a server. A whole table counts as the database's file does."""
        if not (db := self.stores["ada"].db).shared:
            return set()
        with db.reading() as connection:
            rows = [connection.execute(f"SELECT * FROM {t}").fetchall() for t in tables(connection)]
        return {self.home / "default.sqlite"} if any(w in str(rows) for w in words) else set()

    def cli(self, user, *words):
        options = [f"--set={key}={value}" for key, value in self.settings_of_store.items()]
        with redirect_stdout(StringIO()) as out:
            assert main([f"--home={self.home}", f"--user={user}", "--json", *options, *words]) == 0
        return json.loads(out.getvalue())

    def word(self, user):
        self.spoken[user].add(word := f"zq{next(self.numbers)}x")
        return word

    def begin(self, user):
        """Returns the user's store and model, and keeps the model as it is for `undo`."""
        self.undoable = (user, deepcopy(self.models[user]), self.stores[user].changes(1))
        return self.stores[user], self.models[user]

    def pick(self, user, number, **wanted):
        ids = self.models[user].where(**wanted)
        return ids[number % len(ids)] if ids else None

    def id_of(self, user, word):
        (id,) = [m.id for m in self.stores[user].recall() if m.content.split()[-1] == word]
        return id

    # Writing

    @initialize()
    def start(self):
        for user in USERS:
            self.add(user, None, "blue")
            self.add(user, "s1", None)

    @rule(
        user=users,
        session=st.sampled_from([None, "s1", "s2"]),
        project=st.sampled_from([None, "blue", "green"]),
    )
    def add(self, user, session, project):
        (store, model), word = self.begin(user), self.word(user)
        fields = {"session_id": session, "project": project, "role": session and "user"}
        kind = "turn" if session else "note"
        model[store.add(word, **fields).id] = Row([{word}], kind, session, project)

    @rule(user=users, number=picks)
    def update(self, user, number):
        if id := self.pick(user, number, kind="note"):
            (store, model), word = self.begin(user), self.word(user)
            if model[id].status == "current":
                store.update(id, word)
                model[id].texts.append({word})
            else:
                with pytest.raises(NotFoundError):
                    store.update(id, word)

    @rule(user=users, number=picks)
    def forget(self, user, number):
        if id := self.pick(user, number):
            store, model = self.begin(user)
            in_use = model[id].status != "forgotten"
            assert store.forget(id) == in_use
            if in_use:
                model.forget(id)

    @rule(user=users, number=picks)
    def bring_back(self, user, number):
        if id := self.pick(user, number, kind="note", status="forgotten"):
            store, model = self.begin(user)
            store.restore(id)
            model[id].status = "current"

    @precondition(lambda self: self.undoable)
    @rule()
    def undo(self):
        (user, former, last), self.undoable = self.undoable, None
        store, model = self.stores[user], self.models[user]
        if (latest := store.changes(1)) == last:
            return
        store.undo(latest[0].batch or latest[0].id)
        for id, row in model.items():
            row.status = former[id].status if id in former else "forgotten"
            row.texts.append(former.get(id, row).texts[-1])

    @rule(user=users, rows=st.integers(1, 3))
    def import_a_chat(self, user, rows):
        (store, model), words = self.begin(user), [self.word(user) for _ in range(rows)]
        session, path = f"chat{next(self.numbers)}", self.folder / "chat.json"
        messages = [{"role": "user", "content": word} for word in words]
        path.write_text(json.dumps({"id": session, "title": words[0], "messages": messages}))
        store.import_paths(path)
        for word in words:
            memory = store.get(self.id_of(user, word))
            model[memory.id] = Row([{word}], "turn", memory.session_id, title=words[0])

    @rule(user=users, name=st.sampled_from("ab"))
    def write_a_watched_file(self, user, name):
        model, word, self.undoable = self.models[user], self.word(user), None
        folder = self.notes.setdefault(user, self.folder / f"notes{next(self.numbers)}")
        folder.mkdir(exist_ok=True)
        (path := folder / f"{name}.txt").write_text(word)
        os.utime(path, (then := 10**9 + next(self.numbers), then))
        self.cli(user, "watch", str(folder))
        old, new = self.files.get(path), self.id_of(user, word)
        model[new], self.files[path] = Row([{word}], "file"), new
        if old in model and model[old].status == "current":
            model[old].status, model[new].replaces = "superseded", {old}

    @rule(user=users, sleep=st.booleans())
    def checkpoint_and_perhaps_sleep(self, user, sleep):
        store, model, word = self.stores[user], self.models[user], self.word(user)
        session, self.undoable = f"work{next(self.numbers)}", None
        checkpoint = store.checkpoint(word, session_id=session)
        model[checkpoint.id] = Row([{word}], "checkpoint", session)
        if sleep:
            handoff = store.sleep(session_id=session).handoff
            model[handoff.id] = Row([{word}], "handoff", session, sources={checkpoint.id})

    @precondition(lambda self: self.cells)
    @rule(user=users, number=picks, fails=st.booleans())
    def copy_in_a_cell(self, user, number, fails):
        if not (id := self.pick(user, number, status="current", kind="note")):
            return
        (store, model), word = self.begin(user), self.word(user)
        repl = self.repls.get(user) or self.repls.setdefault(user, Repl(store))
        text = f"memories.set_index('id').content[{id!r}] + ' {word}'"
        assert repl.run(f"memory_store({text}, sources=[{id!r}]); 1 / {not fails}").ok != fails
        if not fails:
            copy = Row([model[id].texts[-1] | {word}], "copy", sources={id})
            model[self.id_of(user, word)] = copy

    @rule(user=users)
    def maintain(self, user):
        self.undoable = None
        self.stores[user].maintain(full=True)

    # Backups

    @rule()
    def back_up(self):
        self.backups.append((self.stores["ada"].backup(), deepcopy(self.models)))

    @precondition(lambda self: self.backups)
    @rule(number=picks)
    def restore(self, number):
        path, state = self.backups[number % len(self.backups)]
        replaced = Path(self.cli("ada", "restore", str(path))["replaced"])
        self.backups.append((replaced, self.models))
        self.models, self.undoable, self.notes = deepcopy(state), None, {}
        for store in self.stores.values():  # The files have moved on, and the model has not.
            for folder in watched_folders(store):
                unwatch(store, folder)

    # Purging

    def purge(self, user, ids, *id, **what):
        store, model, self.undoable = self.stores[user], self.models[user], None
        planned, had = store.purge(*id, **what, dry_run=True), model.words()
        purged, expected = store.purge(*id, **what), model.purge(ids)
        assert set(planned.selection.ids) == set(purged.selection.ids) == expected
        if gone := had - model.words():
            assert self.holders(gone) <= set(purged.backups)

    @rule(user=users, number=picks)
    def purge_a_memory(self, user, number):
        if id := self.pick(user, number):
            other = USERS[1 - USERS.index(user)]
            with pytest.raises(NotFoundError):
                self.stores[other].purge(id)
            self.purge(user, [id], id)

    @rule(user=users, number=picks)
    def purge_a_subject(self, user, number):
        if words := sorted((model := self.models[user]).words()):
            word = words[number % len(words)]
            ids = [id for id, row in model.items() if any(word in text for text in row.texts)]
            self.purge(user, ids + model.where(title=word), about=word)

    @rule(user=users, number=picks)
    def purge_a_session(self, user, number):
        model = self.models[user]
        if (id := self.pick(user, number)) and (session := model[id].session):
            self.purge(user, model.where(session=session), session_id=session)

    @rule(user=users, project=st.sampled_from(["blue", "green"]))
    def purge_a_project(self, user, project):
        if ids := self.models[user].where(project=project):
            self.purge(user, ids, project=project)

    @precondition(lambda self: len(self.models[USERS[1]]) > 4)
    @rule()
    def purge_a_user(self):
        self.purge(USERS[1], self.models[USERS[1]], everything=True)
        self.notes.pop(USERS[1], None)

    # Reading

    @rule(user=users)
    def read_the_table(self, user):
        table = self.stores[user].to_pandas()
        assert words_by_id(table.itertuples()) == self.models[user].current()

    @invariant()
    def every_listing_matches(self):
        for user, store in self.stores.items():
            model, current = self.models[user], self.models[user].current()
            statuses = {memory.id: memory.status for memory in store.recall(status=STATUSES)}
            assert statuses == {id: row.status for id, row in model.items()}
            for listing in (store.recall(), store.as_of("2999-01-01")):
                assert words_by_id(listing) == current
            past = [version.content for id in model for version in store.versions(id)]
            assert set(WORD.findall(" ".join(past))) == model.words()
            for word in sorted(self.spoken[user])[-6:]:
                hits = {hit.id for hit in store.search(word, 99, touch=False)}
                assert {id for id in current if word in current[id]} <= hits <= current.keys()


def words_by_id(memories):
    return {memory.id: set(WORD.findall(memory.content)) for memory in memories}


class StoresWithCells(Stores):
    cells = True


def run(machine, examples, steps):
    # Shrinking a failure would take minutes, as every try builds a store.
    chosen = settings(max_examples=examples, stateful_step_count=steps, phases=[Phase.generate])
    run_state_machine_as_test(machine, settings=chosen)


def test_random_operations_agree_with_the_model():
    run(Stores, examples=10, steps=30)


@pytest.mark.slow
def test_random_operations_with_cells_agree_with_the_model():
    run(StoresWithCells, examples=15, steps=60)
