import pytest

from rlm_memory import MemoryStore

SAID = "By the way, I live in Bergen, close to the fish market"
ASKED = "Do I live in Bergen, near the fish market?"


@pytest.fixture
def learnt(store):
    turn = store.add(SAID, role="user", session_id="s")
    with store.transaction("extract") as writer:
        return turn, writer.derive("User lives in Bergen", [turn.id])


def update(store, fact):
    return store.update(fact.id, "Home is Graz")


def supersede(store, fact):
    new = store.add("User lives in Graz")
    store.maintain()
    return new


def injected(store):
    return store.context(ASKED, fast=True).text + store.recap().text()


def marks(store, turn):
    return next(hit.marks for hit in store.search(ASKED) if hit.id == turn.id)


@pytest.mark.parametrize("correct", [update, supersede])
def test_a_correction_outranks_its_turn_and_is_injected_in_its_place(store, learnt, correct):
    turn, fact = learnt
    assert "close to the fish" in injected(store)
    new = correct(store, fact)
    assert [hit.id for hit in store.search(ASKED)] == [new.id, turn.id]
    assert [hit.id for hit in store.search(ASKED, 1)] == [new.id]
    assert marks(store, turn) == (f"corrected by {new.id}",)
    assert "close to the fish" not in injected(store)
    assert "Graz" in injected(store)
    assert store.get(turn.id).content == SAID


def test_a_merged_conflict_corrects_the_losing_side(home, learnt):
    turn, fact = learnt
    with MemoryStore(home, user="ada", settings={"lifecycle.conflicts": "merge"}) as store:
        supersede(store, fact)
        assert marks(store, turn) == (f"corrected by {store.recall(type='fact')[0].id}",)


def test_the_turn_is_marked_beside_another_hit_too(store, learnt):
    turn, fact = learnt
    store.add("Shall I book a table?", role="assistant", session_id="s")
    update(store, fact)
    rows = {row.id: row for row in store.search("book a table", around=1)}
    assert (rows[turn.id].neighbour, rows[turn.id].marks) == (True, (f"corrected by {fact.id}",))


def test_a_correction_obeys_the_filters(store, learnt):
    turn, fact = learnt
    update(store, fact)
    for only in ({"type": "episode"}, {"id": turn.id}):
        assert [hit.id for hit in store.search(ASKED, **only)] == [turn.id]


def test_forgetting_retracts_the_turn_until_the_fact_is_restored(store, learnt):
    turn, fact = learnt
    other = store.add("A market opens at nine")
    store.forget(fact.id)
    assert [hit.id for hit in store.search(ASKED)] == [other.id, turn.id]
    assert marks(store, turn) == (f"retracted: {fact.id} was forgotten",)
    assert "Bergen" not in injected(store)
    store.restore(fact.id)
    assert marks(store, turn) == ()


def test_other_changes_correct_nothing(store, learnt):
    turn, fact = learnt
    extraction = store.changes(1)[0]
    store.update(fact.id, importance=0.9)
    update(store, fact)
    store.undo(store.changes(1)[0].id)
    assert marks(store, turn) == ()
    store.undo(extraction.id)
    assert marks(store, turn) == ()


def test_the_turn_that_made_the_correction_stands(store, learnt):
    turn, fact = learnt
    moved = store.add("I no longer live in Bergen", role="user", session_id="s")
    with store.transaction("extract") as writer:
        writer.update(fact.id, "User has left Bergen")
        writer.link(fact.id, "derived_from", moved.id)
    assert f"corrected by {fact.id}" in marks(store, turn)
    assert marks(store, moved) == ()


def test_a_correction_survives_export_and_import(store, learnt, tmp_path):
    turn, fact = learnt
    update(store, fact)
    store.export(tmp_path / "all.jsonl")
    with MemoryStore(tmp_path / "other", settings={"database": None}) as other:
        other.import_paths(tmp_path / "all.jsonl")
        assert marks(other, turn) == (f"corrected by {fact.id}",)


def test_a_forgotten_standing_rule_is_not_injected_through_its_turn(store):
    store.add("Always answer in French.", role="user", session_id="s")
    store.maintain()
    (rule,) = store.recall(type="preference")
    store.forget(rule.id)
    assert "French" not in store.context("Should you answer in French?", fast=True).text
