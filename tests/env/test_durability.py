import gzip
import json
import random
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from rlm_memory import MemoryStore, Repl
from rlm_memory.env import undo
from rlm_memory.env.backups import problems, repair
from rlm_memory.errors import ConflictError, StoreError
from rlm_memory.evals.benchmarks.durability import can_fill_a_disk
from rlm_memory.evals.crashes import kill_writer, missing, start_writer


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def test_acknowledged_writes_survive_kills(home):
    chance = random.Random(1)
    words = [word for n in range(5) for word in kill_writer(home, f"w{n}", chance)]
    with MemoryStore(home) as store:
        assert len(words) >= 5
        assert (missing(store, [*words, "neverx0x"]), problems(store)) == (["neverx0x"], [])


@pytest.mark.slow
def test_vectors_catch_up_after_kills(home):
    chance = random.Random(1)
    words = [word for n in range(3) for word in kill_writer(home, f"w{n}", chance, semantic=True)]
    with MemoryStore(home, settings={"search.semantic": True}) as store:
        store.sync()
        ids = [memory.id for memory in store.recall()]
        assert store.searcher.vectors(ids).keys() == set(ids)
        assert (missing(store, words), problems(store)) == ([], [])


def test_eight_processes_make_and_share_one_store(home):
    writers = [start_writer(home, f"w{n}", 20) for n in range(8)]
    with MemoryStore(home) as store:
        for writer in writers:
            assert missing(store, [writer.stdout.readline().strip()]) == []
        assert [writer.wait() for writer in writers] == [0] * 8
        assert store.count() == 160
    for writer in writers:
        writer.stdout.close()


def test_threads_share_one_store(store):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: (store.add(f"note {n}"), store.search("note")), range(80)))
    assert (store.count(), problems(store)) == (80, [])


@pytest.mark.only_sqlite
def test_a_full_disk_in_mid_write_loses_nothing_stored(store):
    kept = store.add("tea")
    with store.db.idle() as connection:
        connection.execute("PRAGMA max_page_count = 1")  # SQLite stops it at the present size.
    with pytest.raises(StoreError, match=r"disk is full.*is safe"):
        store.add_many({"content": f"{n} " + "long " * 500} for n in range(100))
    assert (store.recall(), problems(store)) == ([kept], [])


@pytest.mark.parametrize(
    "statement", ["PRAGMA user_version = 999", "INSERT INTO migrations VALUES ('999_future')"]
)
@pytest.mark.only_sqlite
def test_a_newer_format_is_refused_untouched(home, statement):
    MemoryStore(home).close()
    path = home / "default.sqlite"
    execute(path, statement)
    before = path.read_bytes()
    with pytest.raises(StoreError, match="newer format"):
        MemoryStore(home)
    assert path.read_bytes() == before


@pytest.mark.only_sqlite
def test_another_programs_database_is_refused_untouched(home):
    home.mkdir()
    path = home / "default.sqlite"
    execute(path, "CREATE TABLE memories (text)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="another program's"):
        MemoryStore(home)
    assert path.read_bytes() == before


@pytest.mark.only_sqlite
def test_an_index_that_is_out_of_step_is_found_and_repaired(store):
    store.add("tea")
    execute(store.db.path, "UPDATE memories SET content = 'coffee'")
    assert problems(store)
    repair(store)
    assert (problems(store), len(store.search("coffee")), store.search("tea")) == ([], 1, [])


@pytest.mark.slow
@pytest.mark.only_sqlite
def test_nothing_is_lost_when_each_operation_is_killed_or_fills_the_disk(cli):
    ran = cli("bench", "durability", "--kills=40", "--fills=18", "--json")
    figures = {each["name"]: each for each in ran.json()["durability"]}
    assert [name for name, each in figures.items() if each["met"] is False] == [], ran.err
    assert figures["Kills: kinds of operation interrupted"]["value"] == 18


def with_own_mounts(script, home):
    """Runs a shell script in which $0 is the home, and `rlm` the command line."""
    if not can_fill_a_disk():
        pytest.skip("this needs a mount namespace")
    script = f'rlm() {{ {sys.executable} -m rlm_memory --user=ada "$@"; }}; {script}'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, home]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("state", ["closed", "crashed", "format 1"])
@pytest.mark.only_sqlite
def test_a_read_only_home_can_be_searched_and_exported_and_says_why_not_written(home, state):
    if state == "format 1":
        home.mkdir()
        released = Path(__file__).with_name("formats") / "1.sqlite.gz"
        (home / "default.sqlite").write_bytes(gzip.decompress(released.read_bytes()))
    else:
        code = "import os, rlm_memory; s = rlm_memory.MemoryStore(user='ada'); s.add('coffee'); "
        subprocess.run(
            [sys.executable, "-c", code + ["s.close()", "os._exit(0)"][state != "closed"]]
        )
        (home / "default.sqlite-shm").unlink(missing_ok=True)
    script = 'mount --bind -o ro "$0" "$0" && rlm search coffee && rlm export && rlm add tea'
    ran = with_own_mounts(script, home)
    hit, *exported = ran.stdout.splitlines()
    assert "coffee" in hit
    assert "coffee" in [json.loads(line)["content"] for line in exported if line.startswith("{")]
    assert f"{home}/default.sqlite: it or its folder is read-only" in ran.stderr


@pytest.mark.only_sqlite
def test_a_full_disk_is_named_and_can_still_be_read_and_backed_up(home, tmp_path):
    home.mkdir()
    script = 'mount -t tmpfs -o size=2m tmpfs "$0" && rlm add coffee; cat /dev/zero > "$0/ballast"'
    ran = with_own_mounts(f'{script}; rlm add tea; rlm recall; rlm backup "$0.sqlite"', home)
    assert f"{home}/default.sqlite: the disk is full (it is mounted at {home}," in ran.stderr
    assert ("coffee" in ran.stdout, (tmp_path / "home.sqlite").exists()) == (True, True)


def test_an_open_repl_sees_accesses_after_the_clock_steps_back(home):
    times = [datetime(2025, 6, 1, tzinfo=UTC)]
    with MemoryStore(home, clock=lambda: times[-1]) as store, Repl(store) as repl:
        store.add("tea")
        for count in (1, 2, 3):
            store.search("tea")
            assert repl.run("int(memories.access_count.sum())", rich=True).value == count
            times.append(times[-1] - timedelta(hours=1))


@pytest.fixture
def large_import(store, tmp_path, monkeypatch):
    """25 rows, the last of which updates a memory, where an undo takes ten at a time."""
    monkeypatch.setattr(undo, "_AT_ONCE", 10)
    store.add("tea", key="drink")
    rows = [{"content": f"note {n}"} for n in range(24)] + [{"content": "coffee", "key": "drink"}]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return store.import_paths(path).id


def test_a_large_batch_is_undone_in_short_transactions_which_can_be_undone(store, large_import):
    store.undo(large_import)
    steps = store.changes(batch=f"undo-{large_import}")
    assert [change.memories for change in steps] == [5, 10, 10]
    assert [memory.content for memory in store.recall()] == ["tea"]
    store.undo(steps[0].batch)
    assert (store.count(), store.get(key="drink").content) == (25, "coffee")


def test_an_undo_that_was_cut_short_can_be_repeated(store, cli, large_import, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(undo.time, "sleep", interrupt)
        assert (cli("--user=ada", "import", "--undo").status, store.count()) == (130, 15)
    assert (cli("--user=ada", "import", "--undo").status, store.count()) == (0, 1)


def test_a_large_batch_that_cannot_be_undone_is_refused_whole(store, large_import):
    store.add("cocoa", key="drink")
    with pytest.raises(ConflictError, match="undo that first"):
        store.undo(large_import)
    assert store.count() == 25
