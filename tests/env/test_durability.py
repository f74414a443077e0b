import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rlm_memory import MemoryStore
from rlm_memory.env.backups import problems, repair
from rlm_memory.errors import StoreError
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
def test_a_newer_format_is_refused_untouched(home, statement):
    MemoryStore(home).close()
    path = home / "default.sqlite"
    execute(path, statement)
    before = path.read_bytes()
    with pytest.raises(StoreError, match="newer format"):
        MemoryStore(home)
    assert path.read_bytes() == before


def test_another_programs_database_is_refused_untouched(home):
    home.mkdir()
    path = home / "default.sqlite"
    execute(path, "CREATE TABLE memories (text)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="another program's"):
        MemoryStore(home)
    assert path.read_bytes() == before


def test_an_index_that_is_out_of_step_is_found_and_repaired(store):
    store.add("tea")
    execute(store.db.path, "UPDATE memories SET content = 'coffee'")
    assert problems(store)
    repair(store)
    assert (problems(store), len(store.search("coffee")), store.search("tea")) == ([], 1, [])
