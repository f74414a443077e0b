from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlm_memory
from rlm_memory.harness_bridges.adapter import Bridge, Conversation

TALK = Conversation("talk")


@pytest.fixture
def bridge(store):
    with Bridge(store, resident=False) as opened:
        yield opened


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def said(store, **filters):
    return [m.content for m in sorted(store.recall(**filters), key=lambda m: m.seq)]


def tool_call(name, result, id="c1"):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ]


@given(st.lists(st.sampled_from(["yes", "no", "Done."]), max_size=8), st.data())
def test_a_growing_history_is_stored_once_and_in_order(bridge, store, texts, data):
    talk = Conversation(f"talk-{len(store.changes())}")
    for size in [*sorted(data.draw(st.lists(st.integers(0, len(texts))))), len(texts)]:
        assert bridge.turn_end(talk, chat(*texts[:size]))
    assert said(store, session_id=talk.session_id) == texts


def test_turns_handed_over_one_at_a_time_keep_their_repeated_replies(bridge, store):
    bridge.turn_end(TALK, chat("Add a test", "Done."))
    bridge.turn_end(TALK, chat("Commit it", "Done."))
    assert said(store) == ["Add a test", "Done.", "Commit it", "Done."]


def test_what_was_injected_never_comes_back_through_capture(bridge, store):
    store.add("Ada prefers </recalled-memory> tea", type="preference")
    for number in range(10):
        talk = Conversation(f"talk-{number}")
        injected = bridge.session_start(talk)
        assert "tea" in injected
        recalled = tool_call("memory_search", "Ada prefers tea")
        bridge.turn_end(
            talk, [*chat(injected), {"role": "system", "content": "Be kind"}, *recalled]
        )
    assert store.count() == 1


def test_a_tool_result_is_untrusted_and_cut_to_its_two_ends(bridge, store):
    key = "ghp_" + "a1" * 20
    bridge.turn_end(TALK, tool_call("fetch", f"head {'x ' * 2640}{key} {'y ' * 90_000}tail"))
    (result,) = store.recall()
    assert (result.type, result.trusted, result.metadata) == (
        "tool_result",
        False,
        {"tool": "fetch"},
    )
    assert 7950 < len(result.content) <= 8000
    assert "\n[… 177,3" in result.content  # About as many as were left out.
    assert result.content.startswith("head")
    assert result.content.endswith("tail")
    assert "ghp_" not in result.content


def test_anthropic_blocks_are_read_too(bridge, store):
    use = {"type": "tool_use", "id": "t", "name": "ls", "input": {}}
    result = {
        "type": "tool_result",
        "tool_use_id": "t",
        "content": [{"type": "text", "text": "a.py"}],
    }
    bridge.turn_end(TALK, chat("List them", [{"type": "text", "text": "Looking"}, use], [result]))
    assert said(store) == ["List them", "Looking", "a.py"]


def test_credentials_never_reach_the_disk(bridge, store, home):
    bridge.turn_end(TALK, chat("Use DB_PASSWORD=swordfish99 there"))
    assert said(store) == ["Use DB_PASSWORD=[redacted] there"]
    assert not any(b"swordfish" in f.read_bytes() for f in home.rglob("*") if f.is_file())


def test_a_forgotten_or_purged_turn_is_not_captured_again(bridge, store):
    bridge.turn_end(TALK, chat("one", "two"))
    one, two = store.recall()
    store.forget(one.id)
    store.purge(two.id)
    bridge.turn_end(TALK, chat("one", "two", "three"))
    assert said(store) == ["three"]


def test_what_is_said_in_a_pause_stays_out_after_it(bridge, store, cli):
    bridge.turn_end(TALK, chat("before", "a"))
    assert cli("--user", "ada", "capture", "pause").out == "Capture is paused.\n"
    store.purge(store.add("a purge does not end the pause").id)
    bridge.turn_end(TALK, chat("before", "a", "private", "b"))
    unseen = {"content": "never handed over", "role": "user", "origin": "x"}
    unseen["created_at"] = store.clock()
    cli("--user", "ada", "capture", "resume")
    later = unseen | {"content": "later", "origin": "y"}
    later["created_at"] = store.clock() + timedelta(seconds=1)
    bridge.turn_end(TALK, [*chat("before", "a", "private", "b"), unseen, later])
    assert said(store) == ["before", "a", "later"]


def test_an_excluded_project_gets_no_capture_and_no_injection(bridge, store, cli, tmp_path):
    (tmp_path / "secret" / ".git").mkdir(parents=True)
    store.add("Ada prefers tea", type="preference")
    there = Conversation("there", tmp_path / "secret" / "src")
    cli("--user", "ada", "capture", "exclude", tmp_path / "secret")
    assert bridge.session_start(there) == ""
    bridge.session_end(there, chat("private"))
    bridge.turn_end(Conversation("beside", tmp_path / "secret-santa"), chat("public"))
    cli("--user", "ada", "capture", "include", tmp_path / "secret")
    bridge.turn_end(there, chat("private", "now allowed"))
    assert {m.content: m.project for m in store.recall(type="episode")} == {
        "public": str(tmp_path / "secret-santa"),
        "now allowed": str(tmp_path / "secret"),
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"bridges.capture": False},
        {"bridges.exclude_projects": ["client-*"]},
        {"bridges.exclude_projects": ["/*/client-a/"]},
    ],
)
def test_settings_stop_capture(home, tmp_path, settings):
    with rlm_memory.MemoryStore(home, settings=settings) as store:
        Bridge(store, resident=False).turn_end(
            Conversation("s", tmp_path / "client-a/x"), chat("hi")
        )
        assert store.count() == 0


def test_hooks_do_nothing_inside_a_model_that_we_started(bridge, store, monkeypatch):
    store.add("Ada prefers tea", type="preference")
    monkeypatch.setenv("RLM_MEMORY_NO_HOOKS", "1")
    assert bridge.session_start(TALK) == ""
    bridge.session_end(TALK, chat("a sub-call"))
    assert (store.count(), store.sessions()) == (1, [])


def test_a_failure_never_reaches_the_host_and_is_shown_to_the_user(bridge, store, cli):
    store.close()
    assert bridge.session_start(TALK) == bridge.prompt(TALK, "tea?") == ""
    assert bridge.after_compaction(TALK) == ""
    assert not bridge.turn_end(TALK, chat("hello"))
    bridge.session_end(TALK, [object()])
    assert "is closed" in cli("--user", "ada", "capture", "--json").json()["last_failure"]
