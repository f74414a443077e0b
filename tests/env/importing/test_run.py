import json

import pytest

from rlm_memory.env.importing.run import import_paths, past_imports, undo_import
from rlm_memory.errors import InputError, NotFoundError

GOOD = '{"content": "tea"}\n'


def test_json_lines_take_a_memorys_field_names(load, store):
    fields = {"id": "note-1", "key": "drink", "type": "preference", "importance": 0.8, "seq": 3}
    fields |= {"tier": "warm", "pool": "p", "tags": ["a"], "source": "diary", "session_id": "s"}
    line = fields | {"content": " Tea ", "metadata": {"ref": 7}, "mood": "calm"}
    (memory,) = load("a.jsonl", [line])
    assert {name: getattr(memory, name) for name in fields} == fields
    assert (memory.content, memory.metadata) == (" Tea ", {"ref": 7, "mood": "calm"})
    assert store.search("tea")[0].id == "note-1"


@pytest.mark.parametrize(
    "text",
    [
        '[{"text": "tea"},]',
        '{"memories": [{"content": "tea"}]}',
        '{\n "content": "tea"\n}',
        '["tea"]',
    ],
)
def test_json_in_any_wrapping(load, text):
    assert [each.content for each in load("a.json", text)] == ["tea"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "not valid JSON"),
        ('{"content": "unfinished', "not valid JSON"),
        ("7", "expected an object"),
        ('{"type": "fact"}', "content is missing"),
        ('{"content": null}', "content is missing"),
        ('{"content": "a", "importance": 7}', "importance must be a number from 0 to 1"),
        ('{"content": "a", "created_at": "soon"}', "created_at 'soon' is not a time"),
        ('{"content": "a", "b": ' + "[" * 80 + "]" * 80 + "}", "nested"),
        ("[" * 100_000, "nested"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("first", [True, False])
def test_a_bad_line_refuses_the_import_and_names_the_way_on(store, write, line, cause, first):
    path = write("a.jsonl", f"{line}\n{GOOD}" if first else f"{GOOD}{line}\n")
    with pytest.raises(InputError, match=rf"a\.jsonl, line {2 - first}: .*{cause}"):
        import_paths(store, path)
    assert store.revision().change == 0


def test_bad_lines_can_be_skipped_and_are_still_reported(store, write):
    path = write("a.jsonl", f"{{oops\n{GOOD}{{oops")
    with pytest.raises(InputError, match="--skip-bad"):
        import_paths(store, path)
    summary = import_paths(store, path, skip_bad=True)
    assert (summary.added, summary.bad, len(summary.problems)) == (1, 2, 2)


def test_a_bad_record_in_a_document_is_reported_with_its_own_line(load):
    with pytest.raises(InputError, match="line 6: content is empty"):
        load("a.json", json.dumps({"results": [{"content": "a"}, {"content": ""}]}, indent=1))


def test_every_way_of_cutting_off_the_last_line_keeps_the_rest(store, write):
    last = json.dumps({"content": "é😀\n", "a": [True, False, None, -1.5e-7], "b": {}})
    for length in range(1, len(last)):
        summary = import_paths(store, write("a.jsonl", GOOD + last[:length]), dry_run=True)
        assert summary.added == 1
        assert "line 2: the file is cut off" in summary.warnings[0]


def test_a_missing_file_stops_the_others_too(store, write):
    with pytest.raises(InputError, match=r"absent\.md: no such file"):
        import_paths(store, [write("a.jsonl", GOOD), "absent.md"])
    assert store.count() == 0


def test_a_record_past_the_size_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr("rlm_memory.env.importing.json_values.LARGEST_VALUE", 1000)
    with pytest.raises(InputError, match="over the limit"):
        load("a.json", [{"content": "a" * 3_000_000}])


def test_identical_turns_stay_two_and_importing_twice_changes_nothing(store, write):
    path = write("a.jsonl", [{"content": "yes", "speaker": "Ada"}] * 2 + [{"content": "tea"}] * 2)
    assert import_paths(store, path).added == 3
    before = store.revision()
    again = import_paths(store, path)
    assert (again.added, again.known, again.id, store.revision()) == (0, 4, None, before)


def test_one_id_for_two_things_loses_neither(load):
    load("a.jsonl", [{"id": "D1", "content": "one"}])
    assert [m.content for m in load("b.jsonl", [{"id": "D1", "content": "two"}])] == ["one", "two"]


def test_a_dry_run_counts_and_stores_nothing(store, write):
    import_paths(store, write("a.jsonl", GOOD))
    summary = import_paths(store, write("a.jsonl", GOOD + '{"content": "rum"}'), dry_run=True)
    assert (summary.added, summary.known, store.count()) == (1, 1, 1)


def test_a_dry_run_foresees_that_an_export_can_be_imported_again_after_an_undo(store, tmp_path):
    other = store.for_user("bo")
    other.add("Bo takes rum")
    other.export(tmp_path / "bo.jsonl")
    import_paths(store, tmp_path / "bo.jsonl")
    undo_import(store)
    foreseen = import_paths(store, tmp_path / "bo.jsonl", dry_run=True)
    assert foreseen.added == import_paths(store, tmp_path / "bo.jsonl").added == 1


def test_an_interrupted_import_resumes_and_is_undone_as_one(store, write, monkeypatch):
    monkeypatch.setattr("rlm_memory.env.importing.run._BATCH_ENTRIES", 10)
    monkeypatch.setattr("rlm_memory.env.importing.run._BATCHES_IN_MEMORY", 2)
    path = write("a.jsonl", [{"content": f"turn {n}", "role": "user"} for n in range(35)])

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_paths(store, path, progress=interrupt)
    assert (store.count(), past_imports(store)[0].finished) == (10, False)
    summary = import_paths(store, path)
    assert (summary.resumed, summary.added, store.count()) == (True, 25, 35)
    assert undo_import(store) == (summary.id, 35)
    assert store.count() == 0


def test_undo_leaves_the_store_as_it_was_and_lets_the_file_in_again(store, write):
    store.add("coffee", key="drink")
    chat = {"title": "Chat", "messages": [{"role": "user", "content": "hi"}]}
    paths = [write("a.jsonl", [{"content": "tea", "key": "drink"}]), write("b.json", chat)]
    import_paths(store, paths)
    undo_import(store)
    assert ([m.content for m in store.recall()], store.sessions()) == (["coffee"], [])
    with pytest.raises(NotFoundError):
        undo_import(store)
    import_paths(store, paths)
    assert {m.content for m in store.recall()} == {"tea", "hi"}
