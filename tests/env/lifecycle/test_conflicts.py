from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_memory.env.lifecycle.conflicts import rules
from rlm_memory.env.lifecycle.conflicts.claims import WORDS
from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.evals import conflicts as suite


def current(store):
    return sorted(each.content for each in store.recall())


def add_in_turn(store, clock, *texts, **fields):
    added = []
    for text in texts:
        clock.advance(hours=1)
        added.append(store.add(text, **fields))
    return added


def test_a_reversal_supersedes_at_once_and_stays_in_the_history(store, clock):
    love, hate = add_in_turn(store, clock, "I love sushi", "I hate sushi")
    assert current(store) == ["I hate sushi"]
    assert store.versions(hate.id)[0].content == "I love sushi"
    assert [each.id for each in store.as_of(love.created_at)] == [love.id]
    assert "opposite" in store.changes(1, memory_id=love.id)[0].reason


def test_a_reversal_in_one_batch_is_settled_by_maintenance(store):
    store.add_many([{"content": "I love sushi"}, {"content": "I hate sushi"}])
    store.maintain()
    assert current(store) == ["I hate sushi"]


def test_changing_ones_mind_back_leaves_the_last_word(store, clock):
    add_in_turn(store, clock, "I love sushi", "I hate sushi", "I love sushi")
    store.maintain()
    assert current(store) == ["I love sushi"]


@pytest.mark.parametrize("policy", ["newest", "merge"])
def test_moving_back_before_maintenance_ran_leaves_the_last_word(living, policy):
    store = living(conflicts=policy)
    store.add_many({"content": f"Ada lives in {city}"} for city in ("Oslo", "Graz", "Oslo"))
    store.maintain()
    (left,) = current(store)
    assert left.startswith("Ada lives in Oslo")


def test_a_long_run_of_changes_in_one_batch_leaves_one_value(store):
    for batch in (range(130), range(130, 131)):
        store.add_many({"content": f"The door code is {n}"} for n in batch)
        store.maintain()
        assert current(store) == [f"The door code is {batch[-1]}"]


def test_different_things_about_one_person_both_stay(store, clock):
    add_in_turn(store, clock, "Ada works at Acme", "Ada lives in Oslo")
    store.maintain()
    assert (store.count(), store.conflicts()) == (2, [])


@pytest.mark.parametrize("each_time", [False, True])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_later_event_is_current_in_whatever_order_they_are_learnt(store, order, each_time):
    moves = [
        ("Oslo", "2019-05-01"),
        ("Graz", "2021-05-01T12:00+02:00"),
        ("Rome", "2023-05-01T08:00"),
    ]
    for at in order:
        store.add(f"Ada lives in {moves[at][0]}", created_at=moves[at][1])
        if each_time:
            store.maintain()
    store.maintain()
    assert current(store) == ["Ada lives in Rome"]
    for year, city in ((2020, "Oslo"), (2022, "Graz")):
        assert [each.content for each in store.as_of(f"{year}-01-01")] == [f"Ada lives in {city}"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"role": "user"}, {"role": "user"}),
        ({"project": "a"}, {"project": "b"}),
        ({"type": "fact", "speaker": "Ada"}, {"type": "fact", "speaker": "Bo"}),
        ({"pool": "work"}, {"pool": "home"}),
        ({}, {"trusted": False}),
        ({"key": "a"}, {"key": "b"}),
    ],
)
def test_turns_other_settings_and_untrusted_text_overrule_nothing(store, first, second):
    store.add("I love sushi", **first)
    store.add("I hate sushi", **second)
    store.maintain()
    assert (store.count(type=["fact", "episode", "tool_result"]), store.conflicts()) == (2, [])


@pytest.mark.parametrize("fields", [{"pinned": True}, {"key": "food"}])
def test_a_pinned_or_keyed_memory_is_only_flagged(store, fields):
    store.add("I love sushi", **fields)
    store.add("I hate sushi")
    store.maintain()
    assert (store.count(), len(store.conflicts())) == (2, 1)


def test_a_note_that_says_more_is_flagged_and_kept(store, clock):
    add_in_turn(store, clock, "Ada lives in Oslo. Ada has a cat.", "Ada lives in Graz")
    store.maintain()
    assert (store.count(), len(store.conflicts())) == (2, 1)


def test_two_claims_for_the_same_moment_are_flagged(store):
    for city in ("Oslo", "Graz"):
        store.add(f"Ada lives in {city}", created_at="2024-01-01")
    store.maintain()
    assert "same time" in store.conflicts()[0].reason


@pytest.mark.parametrize(
    ("keep", "left"),
    [
        ("this", ["I love sushi"]),
        ("newest", ["I hate sushi"]),
        ("both", ["I hate sushi", "I love sushi"]),
        ("merge", ["I hate sushi (until 2026-03-04: I love sushi)"]),
    ],
)
def test_ask_queues_the_pair_and_the_answer_stands(living, clock, keep, left):
    store = living(conflicts="ask")
    love, _ = add_in_turn(store, clock, "I love sushi", "I hate sushi")
    assert store.conflicts()[0].earlier.id == love.id
    with pytest.raises(InputError):
        store.resolve(love.id, "neither")
    store.resolve(love.id, keep)
    living().maintain(full=True)
    assert (current(store), store.conflicts()) == (left, [])
    with pytest.raises(NotFoundError):
        store.resolve(love.id)


def test_merge_tells_the_change_and_lets_go_of_what_is_forgotten(living):
    store = living(conflicts="merge")
    cities = enumerate(("Oslo", "Graz", "Rome"))
    oslo, *_ = [store.add(f"Ada lives in {c}", created_at=f"202{n}-01-01") for n, c in cities]
    store.maintain()
    (merged,) = current(store)
    assert merged.startswith("Ada lives in Rome (until 2022-01-01: Ada lives in Graz")
    assert store.maintain().actions == []
    store.forget(oslo.id)
    store.maintain()
    assert "Oslo" not in " ".join(current(store))
    assert "Rome" in " ".join(current(store))


def test_what_is_undone_or_restored_is_not_done_again(store, clock):
    love, *_ = add_in_turn(
        store, clock, "I love sushi", "I hate sushi", "Ada lives in Oslo", "Ada lives in Graz"
    )
    store.undo(store.maintain().batch)
    store.restore(love.id)
    assert store.maintain(full=True).actions == []
    assert store.count() == 4


def test_an_edit_is_checked_like_a_new_note(store, clock):
    _, note = add_in_turn(store, clock, "Ada lives in Oslo", "Bo lives in Graz")
    store.maintain()
    store.update(note.id, "Ada lives in Graz")
    store.maintain()
    assert current(store) == ["Ada lives in Graz"]


@pytest.mark.parametrize(
    ("answer", "count", "flags"), [("replaced", 1, 0), ("unsure", 2, 1), ("compatible", 2, 0)]
)
@pytest.mark.parametrize(
    "texts",
    [("Ich wohne in Hamburg", "Ich wohne jetzt in Köln"), ("I drive a Volvo", "I drive a Tesla")],
)
def test_a_model_judges_what_rules_miss_or_doubt(living, model, clock, texts, answer, count, flags):
    model.replies["judge"] = f"1: {answer}"
    store = living(model)
    add_in_turn(store, clock, *texts)
    store.maintain()
    store.maintain()
    assert (store.count(), len(store.conflicts())) == (count, flags)
    assert len(model.asked["judge"]) == 1


@pytest.mark.parametrize("name", ["tuning", "second", "hard"])
def test_the_rules_meet_their_targets(store, name):
    found = suite.outcomes(suite.SETS / f"{name}.tsv", store.settings)
    assert [figure.name for figure in suite.figures(found) if figure.met is False] == []


_KNOWN = sorted({word for words in WORDS.values() for word in words})
_WORD = st.sampled_from(_KNOWN) | st.sampled_from(
    ["I", "Ada", "is", "not", "to", "from", "moved", "instead of", ",", "'s", "3", "Oslo", "."]
)
_TEXT = st.lists(_WORD, max_size=8).map(" ".join) | st.text(max_size=30)


@given(st.lists(_TEXT, min_size=8, max_size=8))
def test_any_text_can_be_compared_and_never_overrules_itself(texts):
    for text in texts:
        assert all(isinstance(topic, tuple) for topic in rules.topics(text))
        rules.compare(text, texts[0])
        verdict = rules.compare(text, text)
        assert not (verdict and verdict.sure)
