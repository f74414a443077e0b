import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlm_memory import MemoryStore
from rlm_memory.env.importing.run import import_paths
from rlm_memory.env.watching import follow, scan_watched, unwatch, watch


@pytest.fixture
def folder(store, tmp_path):
    (tmp_path / "notes").mkdir()
    return watch(store, tmp_path / "notes")


def scanned(store):
    scan_watched(store)
    return sorted(each.content for each in store.recall())


def test_an_edit_supersedes_and_going_back_restores(store, folder):
    (note := folder / "a.md").write_text("Tea")
    assert scanned(store) == ["Tea"]
    tea = store.recall()[0]
    note.write_text("Rum")
    assert scanned(store) == ["Rum"]
    assert store.versions(tea.id)[-1].status == "superseded"
    note.write_text("Tea")
    assert scanned(store) == ["Tea"]
    assert store.get(tea.id)


def test_a_moved_file_keeps_its_memory_and_a_deleted_one_retires_it(store, folder):
    (folder / "a.md").write_text("Tea")
    scan_watched(store)
    id = store.recall()[0].id
    (folder / "a.md").rename(folder / "b.md")
    assert scan_watched(store).moved == 1
    assert store.get(id).source == str(folder / "b.md")
    (folder / "b.md").unlink()
    assert scanned(store) == []


def test_front_matter_is_followed(store, folder):
    for tag in "ab":
        (folder / "a.md").write_text(f"---\ntags: [{tag}]\n---\nTea")
        scan_watched(store)
    assert [each.tags for each in store.recall()] == [["b"]]


def test_what_the_user_forgot_does_not_come_back(store, folder):
    (note := folder / "MEMORY.md").write_text("- Tea\n")
    scan_watched(store)
    store.forget(store.recall()[0].id)
    note.unlink()
    scan_watched(store)
    note.write_text("- Tea\n- Rum\n")
    assert scanned(store) == ["Rum"]


def test_turns_and_memories_added_by_hand_outlive_the_file(store, folder):
    store.add("Tea")
    (folder / "a.jsonl").write_text('{"content": "Tea"}\n{"content": "Hi", "speaker": "Bo"}\n')
    scan_watched(store)
    (folder / "a.jsonl").unlink()
    assert scanned(store) == ["Hi", "Tea"]


def test_a_folder_that_was_imported_first_is_taken_over(store, folder):
    (folder / "a.md").write_text("Tea")
    import_paths(store, folder)
    assert scanned(store) == ["Tea"]
    (folder / "a.md").unlink()
    assert scanned(store) == []


def test_a_broken_file_a_missing_folder_and_unwatching_retire_nothing(store, folder):
    (folder / "a.md").write_text("---\ntags: [a]\n---\nTea")
    scan_watched(store)
    (folder / "a.md").write_text("---\ntags: [a\n---\nTea")
    assert "a.md: the front matter" in scan_watched(store).problems[0]
    folder.rename(folder.with_name("elsewhere"))
    assert "memories are kept" in scan_watched(store).problems[0]
    unwatch(store, folder)
    assert scanned(store) == ["Tea"]


def test_a_note_that_never_had_sound_front_matter_is_followed_as_text(store, folder):
    for drink in ("Tea", "Rum"):
        (folder / "a.md").write_text(f"---\ntags: [a\n---\n{drink}")
        assert scanned(store) == [f"tags: [a\n---\n{drink}"]


def test_a_renamed_note_takes_its_new_name(store, folder):
    (folder / "Breakfast.md").write_text("Tea")
    assert scanned(store) == ["Breakfast\n\nTea"]
    (folder / "Breakfast.md").rename(folder / "Supper.md")
    assert scanned(store) == ["Supper\n\nTea"]
    assert store.count(status=["current", "superseded", "forgotten"]) == 1


def test_files_are_left_alone_and_settled_ones_are_not_read_again(store, folder):
    (note := folder / "a.md").write_text("Tea")
    os.utime(note, (1e9, 1e9))
    assert (scan_watched(store, dry_run=True).files, store.count()) == (1, 0)
    assert [scan_watched(store).files for _ in range(2)] == [1, 0]
    assert (list(folder.iterdir()), note.read_text(), note.stat().st_mtime) == ([note], "Tea", 1e9)


def test_a_home_inside_a_configured_folder_is_not_indexed(tmp_path):
    with MemoryStore(tmp_path / "data", settings={"imports.watch": [str(tmp_path)]}) as store:
        (tmp_path / "data" / "trajectory.md").write_text("Ours")
        (tmp_path / "a.md").write_text("Tea")
        assert scanned(store) == ["Tea"]


def test_following_picks_up_a_change(store, folder):
    scans = follow(store, stop := threading.Event())
    assert not next(scans).changed
    (folder / "a.md").write_text("Tea")
    assert next(scans).added == 1
    stop.set()
    assert list(scans) == []


STATES = st.dictionaries(st.sampled_from("abc"), st.lists(st.sampled_from("wxyz"), max_size=3))


@settings(max_examples=25)
@given(st.lists(STATES, max_size=6))
def test_the_memories_are_always_what_the_files_say(tmp_path_factory, states):
    root = tmp_path_factory.mktemp("watched")
    with MemoryStore(root / "home", agent=root.name) as store:
        watch(store, root)
        for files in states:
            for path in root.glob("*.txt"):
                path.unlink()
            for name, words in files.items():
                (root / f"{name}.txt").write_text("\n\n".join(words))
            assert scanned(store) == sorted({word for words in files.values() for word in words})
