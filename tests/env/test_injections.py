from datetime import UTC, datetime, timedelta

import pytest

from rlm_memory import MemoryStore
from rlm_memory.env import injections
from rlm_memory.errors import ConflictError, NotFoundError
from rlm_memory.harness_bridges.adapter import Bridge, Conversation
from rlm_memory.harness_bridges.adapter.consent import Consent

PORT = "Our staging Postgres database listens on port 5544"
ASKED = "Which port does our staging Postgres use?"


@pytest.fixture
def tell(store):
    """`tell(prompt)` is what a new session is given at that prompt, or with none, at its start."""
    sessions = (f"s{number}" for number in range(1000))
    with Bridge(store, resident=False) as bridge:

        def run(prompt=None, folder=None):
            conversation = Conversation(next(sessions), folder)
            if prompt is None:
                return bridge.session_start(conversation)
            return bridge.prompt(conversation, prompt)

        yield run


def test_an_injection_is_recorded_with_its_prompt_memories_and_reasons(store, tell):
    assert tell(ASKED) == ""
    assert injections.latest(store) == []
    note = store.add(PORT)
    block = tell(f"{ASKED} password=hunter2hunter2")
    (record,) = injections.latest(store, memory_id=note.id)
    assert (record.block, record.session_id, record.event) == (block, "s1", "prompt")
    assert record.items == [(note.id, 1, "matches the task")]
    assert record.prompt == f"{ASKED} password=[redacted]"
    assert injections.latest(store, memory_id=note.id[:-1]) == []


def test_a_prompt_is_not_recorded_while_capture_is_paused(store, tell):
    store.add(PORT)
    consent = Consent.load(store.settings)
    consent.pause(store.clock())
    consent.save()
    assert "5544" in tell(ASKED)
    assert injections.latest(store)[0].prompt is None


def test_not_relevant_withholds_a_memory_from_like_prompts_only_until_it_is_undone(store, tell):
    note = store.add(PORT, importance=0.9)
    tell(ASKED)
    change = injections.dismiss(store, injections.latest(store)[0].id, note.id)
    assert note.id not in tell(ASKED) + tell("What port is our staging Postgres on again?") + tell()
    assert note.id in tell("Is our database the thing that listens on 5544?")
    assert store.search("staging port")[0].id == note.id
    assert store.add(PORT).id == note.id
    store.undo(change)
    assert note.id in tell(ASKED)


def test_not_relevant_at_the_start_of_a_session_holds_for_that_project(store, tell, tmp_path):
    note = store.add("Write commit messages in French", type="preference")
    tell(folder=tmp_path / "one")
    injections.dismiss(store, injections.latest(store)[0].id, note.id)
    assert note.id not in tell(folder=tmp_path / "one")
    assert note.id in tell(folder=tmp_path / "other")


def test_wrong_takes_a_note_and_the_turn_that_it_came_from_out_of_injection(store, tell):
    turn = store.add(f"By the way, I checked: {PORT}", type="episode", role="user", session_id="x")
    with store.transaction("extract") as writer:
        note = writer.derive(PORT, [turn.id], importance=0.9)
    tell(ASKED)
    injections.mark_wrong(store, injections.latest(store)[0].id, note.id)
    assert "5544" not in tell(ASKED)


def test_a_verdict_spares_a_memory_that_was_corrected_since_or_never_told(store, tell):
    note = store.add(PORT)
    tell(ASKED)
    id = injections.latest(store)[0].id
    store.update(note.id, PORT.replace("5544", "6001"))
    with pytest.raises(ConflictError, match="reworded"):
        injections.mark_wrong(store, id, note.id)
    with pytest.raises(NotFoundError):
        injections.mark_wrong(store, id, store.add("Tea, no sugar").id)
    assert store.count() == 2


@pytest.mark.parametrize(
    "what", [{"about": "zanzibar"}, {"session_id": "s0"}, {"before": "2999-01-01"}]
)
def test_a_purge_erases_a_prompt_that_never_became_a_memory(store, tell, home, what):
    store.add(PORT)
    tell(f"{ASKED} Zanzibar")
    assert "Zanzibar" in injections.latest(store)[0].prompt
    store.purge(**what)
    files = [path.read_bytes().lower() for path in home.rglob("*") if path.is_file()]
    assert not any(b"zanzibar" in each for each in files)


def test_the_record_keeps_only_each_users_latest(home, monkeypatch):
    monkeypatch.setattr(injections, "KEPT", 3)
    now = [datetime(2026, 1, 1, tzinfo=UTC)]

    def record(store, name, after):
        now[0] += after
        about = {"project": None, "host": "agent", "event": "prompt", "keep_prompt": True}
        injections.record(store, "text", [], session_id="s", prompt=name, **about)
        return [each.prompt for each in injections.latest(store)]

    with (
        MemoryStore(home, user="ada", clock=lambda: now[0]) as ada,
        MemoryStore(home, user="bo", clock=lambda: now[0]) as bo,
    ):
        record(bo, "his", timedelta())
        assert [record(ada, name, timedelta(seconds=1)) for name in "abcde"][-1] == ["e", "d", "c"]
        assert record(ada, "late", timedelta(days=31)) == ["late"]
        assert [each.prompt for each in injections.latest(bo)] == ["his"]
