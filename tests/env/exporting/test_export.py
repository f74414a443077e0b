import csv
import io
import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlm_memory import MemoryStore
from rlm_memory.env.exporting import export, guarded, unguarded
from rlm_memory.env.importing.run import import_paths, undo_import
from rlm_memory.errors import InputError, RLMMemoryError

AWKWARD = [
    "a\r\nb",
    " a ",
    "---\nid: x\n---",
    "<!-- rlm-memory {} -->",
    "a\u2028b\x85",
    "no",
    "../x",
    "=1",
    "\ufeffa",
]
WORDS = st.sampled_from(AWKWARD) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), min_size=1
).filter(str.strip)
RECORDS = st.fixed_dictionaries(
    {"content": WORDS | st.just("a\0b")},
    optional={
        "key": st.sampled_from("ab"),
        "type": st.sampled_from(["fact", "episode", "tool_result", "Own type"]),
        "tier": st.sampled_from(["hot", "warm", "cold"]),
        "importance": st.floats(0, 1),
        "pool": WORDS,
        "session_id": st.sampled_from(["s1", "s2"]),
        "speaker": WORDS,
        "tags": st.lists(WORDS, max_size=2),
        "metadata": st.dictionaries(WORDS, WORDS | st.integers() | st.none(), max_size=2),
        "created_at": st.datetimes(timezones=st.just(UTC)),
        "pinned": st.booleans(),
    },
)
STEPS = st.lists(
    st.tuples(
        st.sampled_from(["update", "forget", "supersede", "link", "session"]),
        st.integers(0, 9),
        WORDS,
    ),
    max_size=8,
)


def fill(store, records, steps):
    ids = [each.id for each in store.add_many(records)]
    for action, number, words in steps:
        one, other = ids[number % len(ids)], ids[(number + 1) % len(ids)]
        try:
            with store.transaction(action) as tx:
                {
                    "update": lambda one=one, words=words: tx.update(one, words),
                    "forget": lambda one=one: tx.forget(one),
                    "supersede": lambda one=one, other=other: tx.supersede(one, by=other),
                    "link": lambda one=one, other=other: tx.link(one, "derived_from", other),
                    "session": lambda n=number, w=words: tx.save_session(
                        f"s{n}", title=w, parent_id="s0"
                    ),
                }[action]()
        except RLMMemoryError:
            continue
    return ids


def two_stores(folder):
    return MemoryStore(Path(folder, "a"), user="ada"), MemoryStore(Path(folder, "b"), user="ada")


@pytest.fixture
def other(tmp_path):
    with MemoryStore(tmp_path / "other", user="bo") as opened:
        yield opened


@settings(max_examples=30)
@given(st.lists(RECORDS, min_size=1, max_size=6), STEPS)
def test_json_lines_round_trips_everything(records, steps):
    with tempfile.TemporaryDirectory() as folder:
        first, second = two_stores(folder)
        with first, second:
            ids = fill(first, records, steps)
            export(first, path := Path(folder, "all.jsonl"), forgotten=True)
            import_paths(second, path)
            assert list(map(second.versions, ids)) == list(map(first.versions, ids))
            assert (second.links(), second.sessions()) == (first.links(), first.sessions())
            assert second.recall() == first.recall()
            assert import_paths(second, path).id is None
            assert import_paths(first, path).id is None


@settings(max_examples=30)
@given(
    st.lists(RECORDS, min_size=1, max_size=6, unique_by=lambda each: each.get("key", repr(each)))
)
def test_a_markdown_vault_imports_again(records):
    def facts(store):
        return {m.id: m.to_dict() | {"version": 0, "origin": 0} for m in store.recall()}

    with tempfile.TemporaryDirectory() as folder:
        first, second = two_stores(folder)
        with first, second:
            first.add_many(records)
            export(first, vault := Path(folder, "vault"), format="markdown")
            import_paths(second, vault)
            assert facts(second) == facts(first)
            assert import_paths(first, vault).id is None


def test_a_vault_is_laid_out_by_pool_and_takes_edits_back(store, tmp_path):
    note = store.add("Stay on SQLite", pool="Work")
    store.add("Hello", speaker="Ada", session_id="s1", created_at="2025-03-04")
    export(store, f"{tmp_path}/vault/")
    files = sorted((tmp_path / "vault").rglob("*.md"))
    assert [str(each.relative_to(tmp_path / "vault")) for each in files] == [
        "unpooled/sessions/2025-03-04-s1.md",
        "work/stay-on-sqlite.md",
    ]
    files[1].write_text(files[1].read_text().replace("SQLite", "Postgres"))
    import_paths(store, tmp_path / "vault")
    assert store.get(note.id).content == "Stay on Postgres"
    with pytest.raises(InputError, match="new or empty folder"):
        export(store, tmp_path / "vault")


def test_each_line_is_one_of_this_users_memories_and_none_is_forgotten(store, home):
    store.add("kept")
    store.forget(store.add("dropped").id)
    store.save_session("empty", title="Nothing said")
    with MemoryStore(home, user="bo") as neighbour:
        neighbour.add("not hers")
    assert export(store, out := io.StringIO()) == 1
    assert [json.loads(line)["content"] for line in out.getvalue().splitlines()] == ["kept"]
    assert "dropped" not in out.getvalue()


def test_what_was_forgotten_stays_out_of_the_new_store_too(store, other, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("kept\n\ndropped\n")
    import_paths(store, notes)
    store.forget(store.search("dropped")[0].id)
    export(store, tmp_path / "all.jsonl")
    import_paths(other, [tmp_path / "all.jsonl", notes])
    assert [(each.content, each.user_id) for each in other.recall()] == [("kept", "bo")]


def test_a_later_export_brings_later_versions_but_revives_nothing(store, other, tmp_path):
    edited, dropped, purged = (store.add(word) for word in ("tea", "rum", "gin"))
    export(store, path := tmp_path / "all.jsonl")
    import_paths(other, path)
    other.forget(dropped.id)
    other.purge(purged.id)
    for memory in (edited, dropped, purged):
        store.update(memory.id, f"more {memory.content}")
    export(store, path)
    import_paths(other, path)
    assert [each.content for each in other.recall()] == ["more tea"]
    assert [each.content for each in other.versions(edited.id)] == ["tea", "more tea"]
    assert other.search("more")[0].id == edited.id


def test_an_undone_import_of_an_export_can_be_done_again(store, other, tmp_path):
    old, new = store.add("Bergen"), store.add("Oslo")
    with store.transaction("conflict") as tx:
        tx.supersede(old.id, by=new.id)
    export(store, path := tmp_path / "all.jsonl")
    import_paths(other, path)
    undo_import(other)
    assert (other.count(), other.links()) == (0, [])
    import_paths(other, path)
    assert ([each.id for each in other.recall()], other.links()) == ([new.id], store.links())


def test_an_export_from_a_newer_release_is_refused(store, tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"content": "a", "rlm_memory": {"version": 2}}\n')
    with pytest.raises(InputError, match="upgrade"):
        import_paths(store, path)


def test_no_csv_cell_is_a_formula_and_the_text_comes_back(store, other, tmp_path):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "  =1", "'=1", "'quoted'", "a;=1"]
    store.add_many({"content": text, "speaker": "=A1", "tags": ["-x"]} for text in texts)
    export(store, path := tmp_path / "all.csv")
    with path.open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    import_paths(other, path)
    found = other.recall(order="oldest")
    assert [(m.content, m.speaker, m.tags) for m in found] == [(t, "=A1", ["-x"]) for t in texts]


@given(st.text("'=+-@ \ta"))
def test_the_formula_guard_can_always_be_undone(text):
    assert unguarded(guarded(text)) == text


def test_parquet_has_typed_columns(store, tmp_path):
    import pyarrow.parquet as pq

    store.add("=tea", tags=["a"], metadata={"n": 1}, created_at="2025-03-04")
    export(store, tmp_path / "all.parquet")
    (row,) = pq.read_table(tmp_path / "all.parquet").to_pylist()
    assert (row["content"], row["tags"], row["metadata"]) == ("=tea", ["a"], '{"n": 1}')
    assert row["created_at"] == datetime(2025, 3, 4, tzinfo=UTC)


@pytest.mark.only_sqlite
def test_an_export_is_private_and_never_replaces_the_store(store, tmp_path):
    export(store, tmp_path / "all.jsonl")
    assert (tmp_path / "all.jsonl").stat().st_mode & 0o077 == 0
    with pytest.raises(InputError, match="the store itself"):
        export(store, store.db.path)
