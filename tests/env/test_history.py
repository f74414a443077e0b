import itertools
from datetime import UTC, datetime

import pytest

from rlm_memory import MemoryStore
from rlm_memory.errors import ConflictError, NotFoundError


class Calendar:
    def __init__(self):
        self.month = 1

    def __call__(self):
        return datetime(2025, self.month, 1, tzinfo=UTC)


@pytest.fixture
def calendar():
    return Calendar()


@pytest.fixture
def store(home, calendar):
    with MemoryStore(home, clock=calendar) as opened:
        yield opened


def held(store, month, **options):
    return [memory.content for memory in store.as_of(f"2025-{month:02}-15", **options)]


def summarise(store, *sources):
    with store.transaction("consolidate") as writer:
        summary = writer.add(" and ".join(source.content for source in sources))
        for source in sources:
            writer.link(summary.id, "derived_from", source.id)
            writer.supersede(source.id, by=summary.id)
    return summary


def test_as_of_follows_updates_and_forgetting(store, calendar):
    calendar.month = 2
    memory = store.add("tea")
    calendar.month = 3
    store.update(memory.id, tier="cold")
    calendar.month = 4
    store.update(memory.id, "coffee")
    calendar.month = 5
    store.forget(memory.id)
    expected = [[], ["tea"], ["tea"], ["coffee"], []]
    assert [held(store, month) for month in range(1, 6)] == expected
    assert [held(store, month, recorded=True) for month in range(1, 6)] == expected
    assert [version.version for version in store.versions(memory.id)] == [1, 2, 3, 4]


def test_a_backdated_memory_held_before_the_store_knew_of_it(store, calendar):
    calendar.month = 6
    store.add("moved to Oslo", created_at="2025-02-01")
    assert (held(store, 3), held(store, 3, recorded=True)) == (["moved to Oslo"], [])


@pytest.mark.parametrize("order", list(itertools.permutations([2, 4, 6])))
def test_under_one_key_the_later_event_is_current_in_any_order(store, calendar, order):
    calendar.month = 12
    for month in order:
        store.add(f"home {month}", key="home", created_at=f"2025-{month:02}-01")
    assert store.get(key="home").content == "home 6"
    assert [held(store, m) for m in (1, 3, 5, 7)] == [[], ["home 2"], ["home 4"], ["home 6"]]


def test_undoing_an_update_leaves_later_changes_to_other_fields(store, calendar):
    memory = store.add("tea")
    calendar.month = 2
    store.update(memory.id, "coffee")
    (change,) = store.changes(1)
    store.update(memory.id, tier="cold")
    store.undo(change.id)
    now = store.get(memory.id)
    assert (now.content, now.tier, held(store, 3)) == ("tea", "cold", ["tea"])


def test_undo_refuses_to_overwrite_a_later_change(store):
    memory = store.add("tea")
    store.update(memory.id, "coffee")
    store.update(memory.id, "water")
    later, earlier = store.changes(2)
    with pytest.raises(ConflictError, match=f"change {later.id}"):
        store.undo(earlier.id)
    store.undo(later.id)
    store.undo(earlier.id)
    assert store.get(memory.id).content == "tea"


def test_an_undone_batch_can_be_brought_in_again(store):
    def bring():
        for record in ({"content": "a", "origin": "f:1"}, {"content": "b", "id": "own"}):
            with store.transaction("import", batch="first") as writer:
                writer.add_many([record])

    bring()
    assert len(store.undo("first")) == 2
    assert store.count() == 0
    bring()
    assert store.count() == 2


def test_an_undo_can_be_undone(store):
    summary = summarise(store, store.add("a"), store.add("b"))
    links = store.links()
    store.undo(store.changes(1)[0].id)
    assert ({m.content for m in store.recall()}, store.links()) == ({"a", "b"}, [])
    store.undo(store.changes(1)[0].id)
    assert ([m.id for m in store.recall()], store.links()) == ([summary.id], links)


def test_forgetting_a_source_takes_its_summary_and_brings_back_the_others(store):
    secret, other = store.add("the code is zebra"), store.add("the door is red")
    summarise(store, secret, other)
    store.forget(secret.id)
    assert [memory.content for memory in store.recall()] == ["the door is red"]
    assert store.search("zebra") == []


def test_one_user_cannot_see_or_undo_the_changes_of_another(store, home):
    store.add("tea")
    with MemoryStore(home, user="bob") as bob:
        assert bob.changes() == []
        with pytest.raises(NotFoundError):
            bob.undo(store.changes()[0].id)


@pytest.mark.only_sqlite
@pytest.mark.parametrize("step", [1, -1, 37], ids=["oldest first", "newest first", "mixed"])
def test_versions_under_one_key_cost_the_same_however_many_there_are(store, step):
    def steps_to_add(key, count):
        times = [1_700_000_000 + 60 * (n * step % count) for n in range(1, count + 1)]
        steps = []
        with store.transaction("add") as writer:
            # SQLite's own count of its work, which a busy machine does not change.
            writer.connection.set_progress_handler(lambda: steps.append(1), 100)
            writer.add_many({"content": f"at {t}", "key": key, "created_at": t} for t in times)
            writer.connection.set_progress_handler(None, 0)
        for time in times[::9]:
            assert [m.content for m in store.as_of(time + 1) if m.key == key] == [f"at {time}"]
        return len(steps)

    assert steps_to_add("long", 300) < 12 * steps_to_add("short", 30)
