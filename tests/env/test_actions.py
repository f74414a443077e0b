"""What an agent did: captured or imported once, without secrets, and gone when it should be."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_memory import MemoryStore, Repl
from rlm_memory.harness_bridges.adapter import Bridge, Conversation

TALK = Conversation("talk")


def used(tool, arguments, result="done", id="c1"):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return [
        {"role": "assistant", "tool_calls": [{"id": id, "function": function}]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ]


WORK = [
    {"role": "user", "content": "Fix the fares"},
    *used("bash", {"command": "pytest"}, "Exit code 1"),
    *used("edit", {"path": "fares.py"}, ""),
    *used("bash", {"command": "pytest"}, "4 passed"),
    *used("memory_store", {"content": "a note"}),
]
DONE = [("pytest", False, "Exit code 1"), ("fares.py", True, None), ("pytest", True, "4 passed")]


def done(store, session=None):
    return [
        (each.command or each.path, each.ok, each.result_id and store.get(each.result_id).content)
        for each in store.actions(session)
    ]


@pytest.fixture
def bridge(store):
    with Bridge(store, resident=False) as opened:
        yield opened


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "chat.json").write_text(json.dumps({"id": "talk", "messages": WORK}))
    return path


@given(st.lists(st.integers(0, len(WORK)), max_size=4))
def test_a_growing_history_stores_each_call_once_with_its_result(bridge, store, sizes):
    talk = Conversation(f"talk-{len(store.changes())}")
    for size in [*sorted(sizes), len(WORK)]:
        assert bridge.turn_end(talk, WORK[:size])
    assert done(store, talk.session_id) == DONE


def test_a_result_handed_over_later_finds_its_call(bridge, store):
    use = {"type": "tool_use", "id": "t", "name": "bash", "input": {"command": "make"}}
    bridge.turn_end(TALK, [{"role": "assistant", "content": [use]}])
    assert done(store) == [("make", None, None)]
    result = {"type": "tool_result", "tool_use_id": "t", "content": "no", "is_error": True}
    bridge.turn_end(TALK, [{"role": "user", "content": [result]}])
    assert done(store) == [("make", False, "no")]


def test_arguments_lose_their_credentials_and_stay_json_however_long(bridge, store, home):
    arguments = {
        "command": "DB_PASSWORD=swordfish1 make",
        "login": {"password": "swordfish2"},
        "text": "api_key = 'swordfish3'\n" * 9_000 + "\0\ud800",
        "rows": ["x" * 500] * 500,
    }
    assert bridge.turn_end(TALK, used("run", arguments))
    (call,) = store.actions()
    assert call.command == "DB_PASSWORD=[redacted] make"
    assert len(call.arguments) <= 4_000
    assert json.loads(call.arguments)
    assert not any(b"swordfish" in f.read_bytes() for f in home.rglob("*") if f.is_file())


def test_calls_made_in_a_pause_stay_out(bridge, store, cli):
    cli("--user", "ada", "capture", "pause")
    bridge.turn_end(TALK, WORK)
    cli("--user", "ada", "capture", "resume")
    bridge.turn_end(TALK, WORK)
    assert store.actions() == []


def test_importing_again_adds_the_calls_to_turns_that_were_stored_without_them(store, file):
    store.import_paths(file)
    with store.db.writing() as connection:
        connection.execute("DELETE FROM actions")
    assert store.import_paths(file, dry_run=True).actions == 3
    summary = store.import_paths(file)
    assert (summary.added, summary.actions, done(store)) == (0, 3, DONE)
    assert store.import_paths(file).id is None


def test_undo_takes_calls_out_and_can_itself_be_undone(store, file):
    store.undo(store.import_paths(file).id)
    assert store.actions() == []
    store.undo(store.changes(1)[0].id)
    assert done(store) == DONE


def test_an_export_carries_them_and_another_user_sees_none(store, file, tmp_path, home):
    store.import_paths(file)
    store.export(tmp_path / "all.jsonl")
    with MemoryStore(home, user="bob") as other:
        assert other.actions() == []
        other.import_paths(tmp_path / "all.jsonl", all_users=True)
        other.import_paths([tmp_path / "all.jsonl", file], all_users=True)
        assert other.actions() == store.actions()


@pytest.mark.parametrize("by", ["id", "result_id", "session_id", "about", "before"])
def test_a_purged_call_leaves_no_trace_and_stays_out(bridge, store, home, by):
    messages = [WORK[0], *used("bash", {"command": "deploy kingfisher"}, "Error: no")]
    bridge.turn_end(TALK, messages)
    assert "kingfisher" in store.sleep(session_id="talk").handoff.content
    (call,) = store.actions()
    described = {"session_id": "talk", "about": "kingfisher", "before": "2999-01-01"}
    what = {by: described[by]} if by in described else {"id": getattr(call, by)}
    assert store.purge(**what, dry_run=True).selection.actions == [call.id]
    store.purge(**what)
    bridge.turn_end(TALK, messages)
    assert store.actions() == []
    assert not any(b"kingfisher" in f.read_bytes() for f in home.rglob("*") if f.is_file())


def test_the_repl_has_them_fresh_and_leaves_a_variable_of_that_name_alone(bridge, store):
    with Repl(store) as repl:
        assert repl.run("len(actions[~actions.ok])").output.strip() == "0"
        bridge.turn_end(TALK, [*WORK, used("bash", {"command": "sleep 9"})[0]])
        assert repl.run("actions[~actions.ok].command.tolist()").output.strip() == "['pytest']"
        assert repl.run("print(*actions.columns)").output.split() == [
            *("id", "session_id", "project", "created_at", "tool", "command", "path"),
            *("arguments", "ok", "result_id"),
        ]
        repl.run("actions = ['mine']")
        assert repl.run("actions").output.strip() == "['mine']"
