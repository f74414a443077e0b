"""With `--postgres`, the source is on the server."""

import subprocess
import sys

import pytest

from rlm_memory import MemoryStore
from rlm_memory.env import copying
from rlm_memory.env.backups import problems
from rlm_memory.env.sql import copying as tables
from rlm_memory.errors import StoreError
from rlm_memory.harness_bridges.adapter.consent import Consent

LOCAL = {"database": None}


def fill(store):
    tea = store.add("I drink tea\0 daily", key="drink", tags=["é"], importance=0.1 + 0.2)
    store.update(tea.id, "I drink coffee")
    store.forget(store.add("A passing thought").id)
    store.purge(store.add("A secret", origin="mail:1").id)
    for session in ("z", "a"):
        store.save_session(session, title=f"About {session}")
    store.add_many({"content": f"turn {n}", "session_id": "z", "role": "user"} for n in range(9))
    store.for_user("Bob").add("My puppy chews shoes")
    return tea


def everything(store):
    return [
        (
            each.changes(),
            each.sessions(),
            each.links(),
            [each.versions(m.id) for m in each.recall()],
        )
        for each in (store, store.for_user("Bob"))
    ]


def cut_short(store, target, monkeypatch):
    def stop(done, total):
        if done > 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(copying, "_AT_ONCE", 3)
    monkeypatch.setattr(tables, "_BATCH", 4)
    with pytest.raises(KeyboardInterrupt):
        copying.copy_store(store.settings, str(target), stop)


def test_a_copy_has_every_user_with_their_history_and_can_be_used(store, cli, tmp_path):
    tea = fill(store)
    cli("--user=ada", "capture", "pause")
    assert "rows verified" in cli("copy", "--to", tmp_path / "copy").out
    with MemoryStore(tmp_path / "copy", user="ada", settings=LOCAL) as copy:
        assert (everything(copy), problems(copy)) == (everything(store), [])
        assert not Consent.load(copy.settings).capturing
        copy.undo(copy.changes(1, memory_id=tea.id)[0].id)
        assert copy.search("tea")[0].content == tea.content


@pytest.mark.parametrize("changed", [False, True])
def test_a_copy_that_was_cut_short_is_closed_until_it_is_resumed(
    store, cli, tmp_path, monkeypatch, changed
):
    tea = fill(store)
    cut_short(store, tmp_path / "copy", monkeypatch)
    with pytest.raises(StoreError, match="unfinished copy"):
        MemoryStore(tmp_path / "copy", settings=LOCAL)
    if changed:
        store.purge(tea.id)
    done = cli("copy", "--to", tmp_path / "copy", "--json").json()
    assert changed or 0 < done["written"] < done["rows"]
    with MemoryStore(tmp_path / "copy", user="ada", settings=LOCAL) as copy:
        assert (everything(copy), problems(copy)) == (everything(store), [])


def test_a_copy_that_reads_back_otherwise_is_not_opened(store, cli, tmp_path, monkeypatch):
    fill(store)
    append = tables.append
    monkeypatch.setattr(tables, "append", lambda to, table, rows: append(to, table, rows[:-1]))
    assert "differs from the source" in cli("copy", "--to", tmp_path / "copy").err
    with pytest.raises(StoreError, match="unfinished copy"):
        MemoryStore(tmp_path / "copy", settings=LOCAL)


def test_a_copy_never_overwrites(store, cli, tmp_path):
    store.add("tea")
    with MemoryStore(tmp_path / "used", settings=LOCAL) as used:
        used.add("coffee")
        assert "not empty" in cli("copy", "--to", tmp_path / "used").err
        assert used.count() == 1


def test_a_store_on_sqlite_imports_no_driver():
    code = "import sys, rlm_memory; rlm_memory.MemoryStore(settings={'database': None}).add('tea')"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'psycopg' not in sys.modules"], check=True
    )


@pytest.mark.slow
@pytest.mark.only_postgres
def test_a_store_goes_to_the_server_and_back_with_its_vectors(cli, database, home, tmp_path):
    meaning = {"search.semantic": True, "search.background": False}
    with MemoryStore(home, user="ada", settings=meaning | LOCAL) as first:
        fill(first)
        first.add("A long story about sailing. " * 300)
        first.sync()
        expected = everything(first)
        cosines = [hit.similarity for hit in first.search("boat", touch=False)]
    there = cli("--set=database=none", "copy", "--to", database, "--json").json()
    back = cli("copy", "--to", tmp_path / "back", "--json").json()
    assert (there["to_embed"], back["to_embed"]) == (0, 0)
    for settings in (meaning, meaning | LOCAL):
        with MemoryStore(tmp_path / "back", user="ada", settings=settings) as copy:
            assert (everything(copy), problems(copy)) == (expected, [])
            assert [hit.similarity for hit in copy.search("boat")] == cosines
            assert copy.add("Something new").id
