"""The table always equals the store, whichever mix of file and changes it was made from."""

import shutil
import tempfile
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlm_memory import MemoryStore
from rlm_memory.env import importance
from rlm_memory.env.snapshot import cache, frames
from rlm_memory.env.snapshot.replica import Replica
from rlm_memory.memory import FIELDS
from rlm_memory.repl.wire.values import plain


@pytest.fixture(autouse=True)
def _small_files(monkeypatch):
    monkeypatch.setattr(cache, "MOST_CHANGED", 3)


def files(home):
    return {(path, path.stat().st_ino) for path in home.rglob("*.arrow")}


def fill(store, count=6, word="note"):
    records = (
        {"content": f"{word} {n}", "tags": ["t"], "metadata": {"n": n}} for n in range(count)
    )
    return store.add_many(records)


def assert_equals_store(frame, store):
    expected = [memory.to_dict() for memory in store.recall(order="oldest")]
    assert plain(frame[list(FIELDS)]) == expected


ACTIONS = st.sampled_from(["add", "update", "forget", "restore", "touch", "read", "read"])


@settings(max_examples=15)
@given(st.lists(st.tuples(ACTIONS, st.integers(0, 99)), min_size=8, max_size=25))
def test_a_replica_follows_any_changes(steps):
    with tempfile.TemporaryDirectory() as home, MemoryStore(home) as store:
        ids, replica = [memory.id for memory in fill(store, 3)], Replica()
        for step, (action, n) in enumerate([*steps, ("read", 0)]):
            id = ids[n % len(ids)]
            if action == "add":
                ids += [memory.id for memory in fill(store, n % 3, f"step {step}")]
            elif action == "update" and store.get(id):
                store.update(id, f"edit {step}", seq=n)
            elif action == "touch":
                store.touch([id])
            elif action in ("forget", "restore"):
                getattr(store, action)(id)
            elif action == "read":
                replica.apply(*cache.update_for(store, replica.position))
                assert_equals_store(replica.frame(), store)
        assert_equals_store(store.to_pandas(), store)


def test_one_new_memory_or_a_read_does_not_rewrite_the_file(store, home):
    first = fill(store)[0]
    store.to_pandas()
    written = files(home)
    store.add("one more")
    store.touch([first.id])
    assert_equals_store(store.to_pandas(), store)
    assert files(home) == written
    fill(store, word="later")
    assert_equals_store(store.to_pandas(), store)
    assert len(files(home)) == len(files(home) - written) == 1


def test_a_frame_over_the_file_can_be_changed(store):
    fill(store)
    frame = store.to_pandas()
    for column in ("importance", "created_at", "pinned", "content", "seq", "version"):
        frame.loc[0, column] = frame.loc[1, column]
    frame.metadata[0]["n"] = 9
    assert_equals_store(store.to_pandas(), store)


@pytest.mark.only_sqlite
def test_a_damaged_file_or_another_stores_is_not_used(store, home, tmp_path):
    fill(store)
    store.to_pandas()
    with MemoryStore(tmp_path / "other", user="ada") as other:
        fill(other, word="other")
        shutil.copytree(home / "default.users", tmp_path / "other/default.users")
        assert_equals_store(other.to_pandas(), other)
    ((path, _),) = files(home)
    path.write_bytes(path.read_bytes()[:100])
    assert_equals_store(store.to_pandas(), store)


@pytest.mark.only_sqlite
def test_the_table_is_served_where_no_file_can_be_written(store, home):
    fill(store)
    (home / "default.users").write_text("in the way")
    assert_equals_store(store.to_pandas(), store)


def test_a_purged_memory_is_in_no_file(store, home):
    memory = fill(store)[2]
    store.to_pandas()
    store.purge(memory.id)
    assert_equals_store(store.to_pandas(), store)
    assert [b"note 2" in path.read_bytes() for path, _ in files(home)] == [False]


def test_json_columns_of_a_long_table_read_like_plain_ones(store, monkeypatch):
    fill(store)
    eager = store.to_pandas()[["id", "tags", "metadata"]]
    monkeypatch.setattr(frames, "MOST_DECODED", 2)
    replica = Replica()
    replica.apply(*cache.update_for(store, None))
    lazy = replica.frame()[["id", "tags", "metadata"]]
    assert lazy.metadata.dtype.name == "json"
    for use in (
        lambda df: df.iloc[1].to_dict(),
        lambda df: df.sort_values("id").to_dict("records"),
        lambda df: df.metadata.apply(lambda m: m["n"]).tolist(),
        lambda df: df.explode("tags").tags.tolist(),
        lambda df: pd.concat([df, df.head(1)]).merge(df, on="id").to_json(),
        lambda df: df.isna().sum().tolist(),
    ):
        assert use(lazy) == use(eager)


def test_strength_and_bucket_agree_with_the_lifecycle(home):
    now = [datetime(2024, 1, 1, tzinfo=UTC)]
    with MemoryStore(home, clock=lambda: now[0]) as store:
        for n, share in enumerate([0.1, 0.4, 0.8, 0.95, 0.5, 0.5]):
            last = store.add(f"note {n}", importance=share, pinned=n == 4)
        now[0] += timedelta(days=5)
        store.touch([last.id])
        now[0] += timedelta(days=2.5)
        frame, stored = store.to_pandas(), store.recall(order="oldest")
        expected = [importance.strength(m, now[0], store.settings.lifecycle) for m in stored]
    assert list(frame.strength) == pytest.approx(expected)
    assert list(frame.bucket) == [importance.bucket(memory.importance) for memory in stored]


def test_awkward_values_come_through_the_file_unchanged(store):
    texts = ['a","b', "nul \0 inside", "null", "\\u0041 \n\t\x7f 😀", '"', "same", "same"]
    store.add_many(
        {
            "content": text,
            "role": "user",
            "speaker": "," * n or None,
            "importance": (0.1 + 0.2) ** n,
        }
        for n, text in enumerate(texts)
    )
    assert_equals_store(store.to_pandas(), store)
    store.add_many({"content": "null", "seq": 2**61 + 1, "source": "[1,1]"} for _ in range(5))
    assert_equals_store(store.to_pandas(), store)


def test_megabytes_of_text_and_metadata_come_through_the_file(store):
    store.add_many(
        {"content": f"{n} " + "längere Wörter " * size, "metadata": {"quote": f"{n}" * 400_000}}
        for n, size in enumerate([1, 30_000, 30_000, 100_000, 2])
    )
    assert_equals_store(store.to_pandas(), store)
