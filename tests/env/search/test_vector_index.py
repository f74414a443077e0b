import shutil
import subprocess
import sys

import numpy as np
import pytest

from rlm_memory.evals import corpus

PET = "Bob's dog is called Rex"


@pytest.fixture
def synced(open_store):
    store = open_store()
    store.add_many([{"content": PET}, {"content": "The invoice is due"}])
    assert store.sync().embedded == 2
    return store


def first(store, query="pet"):
    return [hit.content for hit in store.search(query, 1)]


def table(home):
    import lancedb

    return lancedb.connect(home / "default.lance").open_table("vectors")


def python(code, *words):
    return subprocess.Popen([sys.executable, "-c", code, *words], stderr=subprocess.PIPE, text=True)


@pytest.mark.only_sqlite
def test_a_deleted_vector_folder_is_rebuilt(synced, home):
    assert first(synced) == [PET]
    shutil.rmtree(home / "default.lance")
    assert synced.searcher.check() == ["the vector index is wrong for 2 memories"]
    assert first(synced) == [PET]
    synced.sync()
    assert (table(home).count_rows(), synced.searcher.check()) == (2, [])


@pytest.mark.only_sqlite
def test_damaged_vector_files_are_rebuilt(synced, home, open_store):
    for file in (home / "default.lance").rglob("data/*"):
        file.write_bytes(b"rubbish")
    assert "cannot be read" in synced.searcher.check()[0]
    assert first(open_store()) == [PET]
    synced.searcher.repair()
    assert (table(home).count_rows(), synced.searcher.check()) == (2, [])


@pytest.mark.only_sqlite
def test_a_vector_folder_from_another_time_is_brought_into_step(synced, home, tmp_path):
    shutil.copytree(home / "default.lance", tmp_path / "old")
    synced.update(synced.search("invoice")[0].id, content="I play the violin")
    synced.sync()
    shutil.rmtree(home / "default.lance")
    shutil.copytree(tmp_path / "old", home / "default.lance")
    assert synced.sync().embedded == 1
    assert first(synced, "musical instrument") == ["I play the violin"]


@pytest.mark.only_sqlite
def test_without_lancedb_sqlite_serves_and_says_so_once(synced, open_store, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "rlm_memory.env.search.lance_table")
    monkeypatch.setitem(sys.modules, "lancedb", None)
    store = open_store()
    store.add("The dog barks")
    assert first(store, "Rex") == first(store, "called") == [PET]
    assert "LanceDB cannot be imported" in store.sync().problem
    assert caplog.text.count("search goes on without it") == 1
    monkeypatch.undo()
    assert store.sync().problem is None


@pytest.mark.only_sqlite
def test_a_purge_leaves_no_vector_in_any_file(synced, home, open_store):
    other = open_store("bob")
    other.add("I play the violin")
    other.sync()
    memory = synced.search("pet")[0]
    vector = synced.searcher.embed([PET])[0].astype(np.float16)
    traces = [vector.tobytes()[:64], vector.astype(np.float32).tobytes()[:64]]

    def left():
        files = [file.read_bytes() for file in home.rglob("*") if file.is_file()]
        return [any(trace in file for file in files) for trace in traces]

    assert left() == [True, True]
    synced.purge(memory.id)
    assert left() == [False, False]
    assert synced.sync().embedded == 0
    assert (first(synced), first(other, "music")) == (["The invoice is due"], ["I play the violin"])


@pytest.mark.only_sqlite
def test_small_files_are_compacted_unasked(synced, home):
    for i in range(20):
        synced.add(f"note {i}")
        synced.sync()
    assert table(home).stats()["fragment_stats"]["num_fragments"] <= 16
    assert table(home).count_rows() == 22


@pytest.mark.only_sqlite
def test_a_later_process_searches_without_importing_lancedb(synced):
    first(synced)
    code = f"""import sys, rlm_memory
with rlm_memory.MemoryStore(user="ada", settings={{"search.semantic": True}}) as store:
    assert store.search("pet")[0].content == {PET!r}
assert not {{"lancedb", "fastembed", "pandas"}} & set(sys.modules)"""
    with python(code) as process:
        assert process.wait() == 0, process.stderr.read()


@pytest.mark.slow
def test_a_large_store_is_searched_approximately(open_store):
    store, exact, other = open_store(exact_limit=0), open_store(), open_store("bob", exact_limit=0)
    store.add_many(corpus.records(1200))
    other.add(PET)
    store.sync()
    for filters in ({}, {"type": "lesson"}):
        shared = [
            len(
                {h.id for h in store.search(q, **filters)}
                & {h.id for h in exact.search(q, **filters)}
            )
            for q in corpus.queries(20)
        ]
        assert np.mean(shared) >= 9.5
    assert first(other, "invoice") == [PET]
    fresh = store.add("I collect postage stamps")
    assert store.search("philately")[0].id == fresh.id


@pytest.mark.slow
@pytest.mark.parametrize("step", ["stage", "settle"])
@pytest.mark.only_sqlite
def test_the_vectors_catch_up_after_a_kill(synced, home, step):
    code = """import os, sys, rlm_memory
from rlm_memory.env.sql import outbox
setattr(outbox, sys.argv[1], lambda *_: os.kill(os.getpid(), 9))
store = rlm_memory.MemoryStore(user="ada", settings={"search.semantic": True})
store.add("I play the violin")
store.sync()"""
    with python(code, step) as process:
        assert process.wait() == -9
    assert first(synced, "musical instrument") == ["I play the violin"]
    synced.sync()
    assert (table(home).count_rows(), synced.searcher.check()) == (3, [])


@pytest.mark.slow
@pytest.mark.only_sqlite
def test_many_processes_share_the_vector_index(synced, home):
    code = """import sys, rlm_memory
with rlm_memory.MemoryStore(user="ada", settings={"search.semantic": True}) as store:
    for i in range(8):
        memory = store.add(f"writer {sys.argv[1]} wrote note {i}")
        assert memory.id in store.searcher.vectors([memory.id])
        assert store.sync().problem is None
        assert "Rex" in store.search("pet")[0].content"""
    processes = [python(code, str(number)) for number in range(4)]
    assert [(each.communicate()[1], each.returncode) for each in processes] == [("", 0)] * 4
    assert (table(home).count_rows(), synced.searcher.check()) == (34, [])
