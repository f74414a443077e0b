"""What a cell reads of its own writes is what the store holds once they have committed."""

import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from hypothesis import given, settings
from hypothesis import strategies as st

from rlm_memory import MemoryStore
from rlm_memory.env.staging import Staging
from rlm_memory.errors import NotFoundError

START = datetime(2024, 1, 1, tzinfo=UTC)
ACTIONS = ("note", "turn", "key", "repeat", "derive", "update", "move", "forget", "read")


def fill(store):
    records = [
        {"content": f"turn {n}", "role": "user", "session_id": f"s{n // 4}"} for n in range(8)
    ]
    records += [{"content": "note 0"}, {"content": "keyed", "key": "k0", "tags": ["t"]}]
    for n, record in enumerate(records):
        store.add(**record, created_at=START + timedelta(hours=n))
    store.add("plain")
    store.save_session("s1", parent_id="s0")
    ids = [memory.id for memory in store.recall(order="oldest")]
    with store.transaction("summary") as writer:
        summary = writer.derive("summary", ids[:2], created_at=START - timedelta(days=1))
        writer.supersede(ids[0], summary.id)
    return [*ids, summary.id]


def write(staging, ids, step, action, n):
    id, when = ids[n % len(ids)], {"created_at": START + timedelta(minutes=7 * n, seconds=step + 1)}
    if action == "update":
        staging.update(id, f"edit {step}", {"importance": n / 100})
    elif action == "move":
        staging.update(id, None, {"session_id": "s1", "seq": 100 * (step + 1)})
    elif action == "forget":
        staging.forget(id)
    else:
        record = {
            "turn": {"role": "user", "session_id": f"s{n % 3}", **when},
            "key": {"key": f"k{n % 2}", **when},
            "repeat": {"content": "plain", "tags": ["t"]},
        }.get(action, when)
        sources = [id] if action in ("derive", "repeat") else []
        ids.append(staging.add({"content": f"new {step}"} | record, sources))


def everything(view, ids):
    def around(id):
        with suppress(NotFoundError):
            return view.around(id, 2)

    return {
        "recall": [view.recall(3, order=order) for order in ("newest", "oldest", "importance")],
        "filtered": [view.recall(99, tags="t"), view.recall(2, status="forgotten")],
        "get": [*map(view.get, ids), view.get(key="k0"), view.get(key="k1")],
        "versions": [view.versions(id) for id in ids],
        "as_of": view.as_of(START + timedelta(hours=9)),
        "links": sorted(map(repr, view.links())),
        "sessions": view.sessions(),
        "around": [around(id) for id in ids],
    }


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 99)), min_size=4, max_size=14))
def test_a_preview_reads_as_the_store_will(steps):
    now = START + timedelta(days=9)
    agent = uuid4().hex  # On PostgreSQL a new home is not a new store.
    with (
        tempfile.TemporaryDirectory() as home,
        MemoryStore(home, agent, clock=lambda: now) as store,
    ):
        ids = fill(store)
        staging = Staging(store, 99)
        for step, (action, n) in enumerate([("note", 0), *steps]):
            with suppress(NotFoundError):
                if action == "read":
                    staging.preview().around(ids[n % len(ids)])
                else:
                    write(staging, ids, step, action, n)
        try:
            previewed = everything(staging.preview(), ids)
        except NotFoundError:  # A write to what an earlier one took with it.
            previewed = None
        try:
            staging.commit()
        except NotFoundError:
            assert previewed is None
        else:
            assert previewed == everything(store, ids)


def test_reading_its_own_writes_takes_no_lock_and_repeats_none(store, monkeypatch):
    staging = Staging(store, 99)
    monkeypatch.setattr(store, "transaction", None)
    for n in range(5):
        id = staging.add({"content": f"value {n}", "key": "k"}, [])
        assert staging.preview().get(key="k").version == n + 1
    assert len(staging.preview().versions(id)) == 5


def test_own_writes_match_by_shared_words_within_the_filters(store):
    staging = Staging(store, 99)
    for text, kind in [("red kite", "fact"), ("red fox", "lesson"), *[("red", "episode")] * 9]:
        staging.add({"content": text, "type": kind}, [])

    def found(count, **filters):
        return [hit.content for hit in staging.preview().matches("red kite", count, 1, filters)]

    assert found(2) == ["red kite", "red"]
    assert found(1, type="lesson") == ["red fox"]
    assert found(0) == found(3, id="another") == []
