import subprocess
import sys
import threading
import time

import pytest

import rlm_memory
from rlm_memory.env.lifecycle import liveness
from rlm_memory.harness_bridges.adapter import Bridge, Conversation

FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database use?"


@pytest.fixture
def bridge(store):
    with Bridge(store, resident=False) as opened:
        yield opened


@pytest.fixture
def talk(bridge):
    """A conversation that has started, with nothing to recall."""
    conversation = Conversation("talk")
    assert bridge.session_start(conversation) == ""
    return conversation


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_prompt_recalls_what_it_calls_for_once_and_again_after_a_compaction(bridge, store, talk):
    store.add(FACT)
    assert bridge.prompt(talk, "Write a haiku about rain") == ""
    recalled = bridge.prompt(talk, QUESTION)
    assert recalled.startswith("<recalled-memory>")
    assert FACT in recalled
    assert bridge.prompt(talk, QUESTION) == ""
    assert FACT in bridge.after_compaction(talk) + bridge.prompt(talk, QUESTION)


def test_a_conversations_own_turns_are_recalled_only_once_compacted_away(bridge, talk):
    bridge.turn_end(talk, [{"role": "user", "content": FACT}])
    assert bridge.prompt(talk, QUESTION) == ""
    assert FACT in bridge.after_compaction(talk)
    bridge.turn_end(talk, [{"role": "user", "content": "The staging database port moved to 7000"}])
    assert bridge.prompt(talk, QUESTION) == ""


@pytest.mark.parametrize("asked", [QUESTION, "run the tests"])
def test_an_earlier_asking_of_the_same_thing_is_not_worth_recalling(bridge, store, talk, asked):
    store.add(asked, role="user", session_id="earlier")
    assert bridge.prompt(talk, asked) == ""


def test_injection_keeps_to_the_project_and_to_what_is_general(bridge, store, tmp_path):
    for name in ("shop", "blog"):
        (tmp_path / name / ".git").mkdir(parents=True)
        store.add(f"{FACT} ({name})", type="decision", importance=0.9, project=str(tmp_path / name))
    store.add("Ada prefers tabs", type="preference")
    store.add(f"{FACT} (a web page)", type="tool_result", project=str(tmp_path / "shop"))
    inside = bridge.prompt(Conversation("a", tmp_path / "shop" / "src"), QUESTION)
    outside = bridge.prompt(Conversation("b", tmp_path), QUESTION)
    assert "(shop)" in inside
    assert "tabs" in inside
    assert "(blog)" not in inside
    assert "web page" not in inside
    assert "tabs" in outside
    assert FACT not in outside


@pytest.mark.parametrize("cap", [0, 200, 1500, 10_000])
def test_one_hook_never_passes_the_hosts_cap(store, cap):
    notes = (f"{FACT} Note {n} " + "\N{ROCKET} word " * 90 for n in range(40))
    store.add_many({"content": note, "type": "decision", "importance": 0.9} for note in notes)
    text = Bridge(store, max_chars=cap, resident=False).prompt(Conversation("a"), QUESTION)
    assert cap // 4 <= len(text.encode("utf-16-le")) // 2 <= cap or (cap, text) == (200, "")


def test_a_start_tells_of_a_session_that_died_and_not_of_one_that_ended(bridge, store):
    bridge.session_start(Conversation("orderly"))
    bridge.session_end(Conversation("orderly"), [{"role": "user", "content": "All done"}])
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as host:
        liveness.start(store, "crashed", pid=host.pid)
        bridge.turn_end(Conversation("crashed"), [{"role": "user", "content": "Halfway through"}])
        host.communicate(b"\n")
    lines = bridge.session_start(Conversation("next")).splitlines()
    assert [line.rpartition("] ")[2] for line in lines if "abruptly" in line] == ["Halfway through"]


@pytest.mark.slow
@pytest.mark.parametrize("event", ["before_compaction", "session_end"])
def test_observations_are_extracted_behind_the_hook(home, serve, event):
    released = threading.Event()

    def script(messages):
        assert released.wait(60)
        return "- [decision|c=0.9|i=0.9] The shop uses Postgres (turns: 1)"

    serve(script)
    with rlm_memory.MemoryStore(home) as store:
        with Bridge(store, resident=False) as bridge:
            getattr(bridge, event)(Conversation("a"), [{"role": "user", "content": "Use Postgres"}])
            assert store.count(type="decision") == 0
            released.set()
        assert store.count(type="decision") == 1


def test_a_resident_bridge_maintains_the_store_when_idle(home, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.md").write_text(FACT)
    settings = {"bridges.idle_seconds": 0.05, "imports.watch": [str(tmp_path / "notes")]}
    with rlm_memory.MemoryStore(home, settings=settings) as store, Bridge(store):
        eventually(store.count)


def test_a_resident_bridge_prepares_the_table_before_any_cell_asks(home):
    def snapshots():
        return {path.name for path in home.rglob("*.arrow")}

    def notes(word):
        return ({"content": f"{word} {n}", "type": "episode"} for n in range(1001))

    with rlm_memory.MemoryStore(home, settings={"bridges.idle_seconds": 0.05}) as store:
        store.add_many(notes("tea"))
        with Bridge(store):
            eventually(snapshots)
            first = snapshots()
            store.add_many(notes("coffee"))
            eventually(lambda: snapshots() - first)
        assert len(store.to_pandas()) == 2002


def test_recalling_again_repeats_what_was_injected_but_not_the_visible_turns(bridge, store, talk):
    store.add("Ada prefers tabs", type="preference")
    bridge.turn_end(talk, [{"role": "user", "content": FACT}])
    for _ in range(2):
        text = bridge.recall_again(talk) + bridge.prompt(talk, QUESTION)
        assert "tabs" in text
        assert FACT not in text


def test_a_bridge_left_open_stops_once_its_store_is_closed(home):
    before = set(threading.enumerate())
    with rlm_memory.MemoryStore(home, settings={"bridges.idle_seconds": 0.02}) as store:
        Bridge(store, resident=True).wait_until_warm()
        (thread,) = (
            t for t in set(threading.enumerate()) - before if "memory-background" in t.name
        )
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.slow
def test_the_first_prompt_of_a_new_bridge_is_answered_by_meaning(semantic_store, monkeypatch):
    monkeypatch.setattr("rlm_memory.harness_bridges.adapter.bridge._WARMING_SECONDS", 300)
    semantic_store.add("I am allergic to peanuts", importance=0.1)  # Too low to be shown unasked.
    semantic_store.sync()
    prompt = "Do I have any nut allergies?"
    with rlm_memory.MemoryStore(settings=semantic_store.settings) as store:
        with Bridge(store, resident=False) as by_keyword:
            assert by_keyword.prompt(Conversation("one"), prompt) == ""
        with Bridge(store) as bridge:
            assert "peanuts" in bridge.prompt(Conversation("other"), prompt)
