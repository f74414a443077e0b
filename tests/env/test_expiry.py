import json
from datetime import UTC, datetime, timedelta

import pytest

from rlm_memory import Memory, MemoryStore, Repl
from rlm_memory.env.sql.database import UnwritableError
from rlm_memory.errors import ConfigError, InputError
from rlm_memory.harness_bridges.langgraph.store import LangGraphStore

START = datetime(2030, 5, 1, tzinfo=UTC)


class Clock:
    def __init__(self):
        self.now = START

    def __call__(self):
        return self.now

    def go(self, **period):
        self.now += timedelta(**period)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def store(home, clock):
    with MemoryStore(home, clock=clock) as opened:
        yield opened


def exported(store):
    path = store.settings.home / "out.jsonl"
    store.export(path)
    return "4417" in path.read_text()


READS = {
    "get": lambda store: store.get(key="door"),
    "recall": lambda store: store.recall(),
    "count": lambda store: store.count(),
    "search": lambda store: store.search("door code"),
    "context": lambda store: store.context("door code", fast=True).text,
    "recap": lambda store: store.recap().decisions,
    "frame": lambda store: len(store.to_pandas()),
    "as_of": lambda store: store.as_of(store.clock()),
    "export": exported,
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_every_read_loses_a_memory_at_the_instant_it_expires(store, clock, read):
    store.add("The door code is 4417", key="door", type="decision", expires_at="2h")
    clock.go(hours=2, microseconds=-1)
    assert read(store)
    clock.go(microseconds=1)
    assert not read(store)


def test_an_open_repl_sets_an_expiry_and_sees_it_pass(store, clock):
    with Repl(store) as repl:
        repl.run("memory_store('The door code is 4417', expires_at='1d')")
        assert "2030-05-02" in repl.run("print(memories.expires_at[0])").output
        clock.go(days=1)
        assert repl.run("print(len(memories), len(grep('door')))").output.strip() == "0 0"


def test_it_held_until_its_expiry_and_takes_its_copies_along(store, clock):
    code = store.add("The door code is 4417", expires_at=timedelta(days=1))
    with store.transaction("add") as writer:
        writer.derive("Codes: 4417", [code.id])
    clock.go(days=9)
    assert store.count() == 0
    assert store.versions(code.id)[-1].valid_to == START + timedelta(days=1)
    assert len(store.as_of(START + timedelta(hours=1))) == 2


@pytest.mark.parametrize("how", ["restore", "undo"])
def test_what_is_brought_back_stays(store, clock, how):
    code = store.add("The door code is 4417", expires_at="1d")
    clock.go(days=2)
    store.restore(code.id) if how == "restore" else store.undo(store.changes(1)[0].id)
    assert store.get(code.id).expires_at is None


@pytest.mark.parametrize("never", [None, "never"])
def test_an_update_keeps_or_clears_the_expiry(store, never):
    code = store.add("The door code is 4417", expires_at="in two weeks")
    assert store.update(code.id, "It is 9").expires_at == START + timedelta(14)
    assert store.update(code.id, expires_at=never).expires_at is None


def test_a_repeat_never_shortens_a_life_nor_joins_an_expired_memory(store, clock):
    first = store.add("Gate 12", expires_at="2d")
    assert store.add("Gate 12", expires_at="1d").expires_at == first.expires_at
    clock.go(days=3)
    assert store.add("Gate 12", expires_at="1d").id != first.id
    assert store.add("Gate 12").expires_at is None


def test_a_passing_fact_does_not_retire_a_lasting_one(store, clock):
    home = store.add("Nora lives in Bergen")
    store.add("Nora lives in Graz", expires_at="30d")
    store.maintain()
    clock.go(days=31)
    assert [each.id for each in store.recall()] == [home.id]


@pytest.mark.parametrize("bad", ["soon", "3 days ago", 30, True, "999999y", timedelta.max])
def test_an_unclear_expiry_is_refused(store, bad):
    with pytest.raises(InputError, match="expires_at must be"):
        store.add("Gate 12", expires_at=bad)


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_an_expiry_survives_export_and_import(store, clock, tmp_path, name):
    gate = store.add("Gate 12", expires_at="2d")
    store.export(tmp_path / name)
    with MemoryStore(tmp_path / "other", clock=clock, settings={"database": None}) as other:
        other.import_paths(tmp_path / name)
        assert other.recall()[0].expires_at == gate.expires_at


def test_a_disk_that_takes_no_write_still_hides_what_expired(store, clock, monkeypatch):
    store.add("The door code is 4417", key="door", expires_at="1d")
    clock.go(days=1)

    def refuse(**_):
        raise UnwritableError("the disk is full")

    monkeypatch.setattr(store.db, "writing", refuse)
    assert not any(READS[name](store) for name in ("search", "get", "recall", "count", "as_of"))


def test_retention_takes_one_type_and_spares_what_was_learnt_pinned_or_restored(home, clock):
    with MemoryStore(home, clock=clock) as before:
        rows = [{"content": f"log {n}", "type": "tool_result"} for n in range(600)]
        first, *_ = before.add_many(rows)
        before.add("pinned log", type="tool_result", pinned=True)
        with before.transaction("add") as writer:
            writer.derive("The build is slow", [first.id])
    settings = {"lifecycle.retention": {"tool_result": 30}}
    with MemoryStore(home, clock=clock, settings=settings) as store:
        clock.go(days=29)
        assert store.count() == 602
        clock.go(days=1)
        assert {each.content for each in store.recall()} == {"pinned log", "The build is slow"}
        store.restore(first.id)
        assert store.get(first.id).expires_at == clock.now + timedelta(30)


def test_a_retention_of_no_days_is_refused(home):
    with pytest.raises(ConfigError, match="leave a type out"):
        MemoryStore(home, settings={"lifecycle.retention": {"fact": 0}})


def test_a_memory_can_be_made_without_an_expiry(store):
    fields = vars(store.add("Gate 12")).copy()
    del fields["expires_at"]
    assert json.dumps(Memory(**fields).to_dict()["expires_at"]) == "null"


def test_langgraph_reads_refresh_a_ttl_unless_told_not_to(store, clock):
    items = LangGraphStore(store, ttl={"default_ttl": 10})
    for key in ("got", "searched", "peeked"):
        items.put((key,), "k", {"n": 1})
    items.put(("lasting",), "k", {"n": 1}, ttl=None)
    clock.go(minutes=9)
    assert items.get(("got",), "k")
    assert items.search(("searched",))
    assert items.get(("peeked",), "k", refresh_ttl=False)
    clock.go(minutes=9)
    assert items.list_namespaces() == [("got",), ("lasting",), ("searched",)]
    clock.go(minutes=2)
    assert items.list_namespaces() == [("lasting",)]


def test_many_langgraph_reads_make_few_versions(store, clock):
    items = LangGraphStore(store)
    items.put(("a",), "k", {"n": 1}, ttl=60)
    for _ in range(30):
        clock.go(seconds=1)
        items.get(("a",), "k")
    assert store.recall()[0].version == 2
