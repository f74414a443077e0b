import threading

import pytest

from rlm_memory import MemoryStore
from rlm_memory.env.lifecycle.run import exclusive
from rlm_memory.errors import InputError
from rlm_memory.evals import corpus


@pytest.fixture
def lived_in(store, clock):
    store.add_many(corpus.records(150))
    clock.advance(days=40)
    store.add_many({"content": f"Ada lives in {city}"} for city in ("Oslo", "Graz"))
    store.add_many({"content": "Bo has a boat", "session_id": name} for name in "ab")
    store.add("Stay on SQLite", importance=0.9, tags=["observation"])
    return store


def state(store):
    return {each.id: (each.tier, each.tags, each.importance) for each in store.recall()}


def test_a_dry_run_lists_what_the_pass_then_does(lived_in):
    before = lived_in.revision()
    planned = lived_in.maintain(dry_run=True)
    assert lived_in.revision() == before
    done = lived_in.maintain()
    assert {"supersede", "deduplicate", "promote", "tier"} <= done.counts().keys()
    assert [each.reason for each in planned.actions] == [each.reason for each in done.actions]


def test_every_retirement_is_logged_a_second_pass_is_idle_and_undo_takes_all_back(lived_in):
    before = state(lived_in)
    report = lived_in.maintain()
    gone = before.keys() - state(lived_in).keys()
    assert gone
    for id in gone:
        change = lived_in.changes(1, memory_id=id)[0]
        assert (change.batch, id in change.reason) == (report.batch, True)
    revision = lived_in.revision()
    lived_in.maintain(full=True)
    assert lived_in.revision() == revision
    lived_in.undo(report.batch)
    assert state(lived_in) == before


def test_another_user_is_untouched(lived_in, living):
    bo = living(user="bo")
    bo.add("Ada lives in Rome", created_at="2000-01-01")
    before = bo.revision()
    lived_in.maintain()
    assert (bo.revision(), bo.count(), bo.maintain().actions) == (before, 1, [])


def test_passes_beside_a_writer_lose_and_miss_nothing(store, living):
    writer = living()

    def write():
        for n in range(30):
            for city in ("Oslo", "Graz"):
                writer.add(f"Person{n} lives in {city}")

    thread = threading.Thread(target=write)
    thread.start()
    while thread.is_alive():
        store.maintain()
    store.maintain()
    assert {m.content for m in store.recall()} == {f"Person{n} lives in Graz" for n in range(30)}


def test_an_edit_made_while_the_model_thinks_wins(living, model):
    store = living(model)
    old = store.add("Ich wohne in Hamburg")
    store.add("Ich wohne jetzt in Köln")
    model.replies["judge"] = lambda _: store.update(old.id, "Bo hat ein Boot") and "1: replaced"
    store.maintain()
    assert store.count() == 2


def test_idle_maintenance_runs_only_when_due_and_alone(store, clock):
    assert store.maintain_if_due() is not None
    assert store.maintain_if_due() is None
    clock.advance(minutes=30)
    with exclusive(store, "maintenance", wait=True):
        assert store.maintain_if_due() is None
    assert store.maintain_if_due() is not None


def test_a_stopped_pass_is_taken_up_by_the_next(lived_in):
    stop = threading.Event()
    stop.set()
    assert lived_in.maintain_if_due(stop).actions == []
    assert "supersede" in lived_in.maintain_if_due().counts()


def test_a_pass_scans_the_watched_folders(cli, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.md").write_text("The ferry leaves at noon.")
    assert cli("--set", f"imports.watch=['{tmp_path / 'notes'}']", "maintain").status == 0
    assert "ferry" in cli("recall").out


def test_a_model_scores_only_what_came_without_an_importance(living, model):
    model.replies["score"] = "1: 0.95"
    store = living(model, scoring="model")
    plain, given = store.add("Bo has a boat"), store.add("Cy owns a kiln", importance=0.2)
    store.maintain()
    assert [store.get(each.id).importance for each in (plain, given)] == [0.95, 0.2]


def test_the_digest_cites_every_line_and_goes_with_its_sources(store, clock):
    old = store.add("Drop Windows", type="decision")
    clock.advance(days=9)
    decision = store.add("Stay on SQLite", type="decision")
    store.add("Send the invoice", type="commitment")
    for text in ("I love sushi", "I hate sushi"):
        store.add(text)
        store.observe("- [fact|c=1|i=0.5] Builds are slow")
        clock.advance(days=1)
    store.maintain()
    assert store.reflect(dry_run=True).id is None
    digest = store.reflect()
    headings = [line[3:] for line in digest.content.splitlines() if line.startswith("## ")]
    assert headings == ["Patterns", "Decisions", "Open loops", "Contradictions"]
    assert all(line.endswith("]") for line in digest.content.splitlines() if line[:1] == "-")
    assert old.id not in digest.citations
    assert "love sushi" not in digest.content
    assert store.reflect().report.actions == []
    store.forget(decision.id)
    assert store.get(digest.id) is None
    assert "SQLite" not in store.reflect().content
    assert store.reflect("2026-W10").citations == [old.id]
    with pytest.raises(InputError, match="2026-W10"):
        store.reflect("March")


def test_maintenance_writes_last_weeks_digest_without_the_models_inventions(living, model, clock):
    store = living(model)
    a, b = store.add("Monday's build broke"), store.add("The tests failed again")
    model.replies["patterns"] = f"- CI is flaky [{a.id}, {b.id}]\n- Invented [{a.id}, mnothing]"
    clock.advance(days=7)
    store.maintain()
    store.maintain()
    (digest,) = store.recall(type="reflection")
    assert ("CI is flaky" in digest.content, "Invented" in digest.content) == (True, False)
    assert len(model.asked["patterns"]) == 1


def test_a_purge_leaves_no_trace_of_what_the_lifecycle_kept(lived_in, home):
    lived_in.wake("telltale-session", project="telltale-project")
    lived_in.checkpoint("telltale-work", session_id="telltale-session")
    lived_in.maintain()
    with MemoryStore(home, user="ada") as public:
        public.purge(everything=True)
    assert not any(b"telltale" in f.read_bytes() for f in home.rglob("*") if f.is_file())
