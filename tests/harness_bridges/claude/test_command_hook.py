import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import closing

import pytest

import rlm_memory
from rlm_memory.harness_bridges.adapter.conversation import editing_state
from rlm_memory.harness_bridges.hooks.resident import HookServer

FACT = "The staging database listens on port 6543."


class Session:
    """Writes a transcript and fires hooks as Claude Code does."""

    def __init__(self, cli, folder, id):
        self.cli, self.id, self.folder = cli, id, folder
        self.transcript = folder / f"{id}.jsonl"

    def write(self, role, content):
        row = {"type": role, "uuid": str(uuid.uuid4()), "sessionId": self.id}
        with self.transcript.open("a") as file:
            print(json.dumps({**row, "message": {"role": role, "content": content}}), file=file)

    def event(self, name, **fields):
        place = {"transcript_path": str(self.transcript), "cwd": str(self.folder)}
        return json.dumps({"hook_event_name": name, "session_id": self.id, **place, **fields})

    def fire(self, name, **fields):
        ran = self.cli("--user", "ada", "hook", "claude", stdin=self.event(name, **fields))
        assert (ran.status, ran.err) == (0, "")
        return ran.json()["hookSpecificOutput"]["additionalContext"] if ran.out else ""


@pytest.fixture
def session(cli, tmp_path):
    return lambda id: Session(cli, tmp_path, id)


def test_a_turn_is_saved_at_stop_and_recalled_in_the_next_session(session, store):
    first = session("first")
    assert first.fire("SessionStart", source="startup") == ""
    assert first.fire("UserPromptSubmit", prompt=FACT) == ""
    first.write("user", FACT)
    first.write("assistant", [{"type": "text", "text": "Noted."}])
    for name in ("Stop", "Stop", "PreCompact", "SessionEnd"):
        first.fire(name)
    assert store.count() == 2
    assert store.sessions("first")[0].status == "ended"
    second = session("second")
    assert FACT in second.fire("SessionStart", source="startup")
    assert second.fire("SessionStart", source="resume") == ""
    assert FACT in second.fire("SessionStart", source="compact")


def test_a_result_that_comes_a_hook_after_its_call_is_told_from_ours(session, store):
    talk = session("talk")
    for call, tool in enumerate(["mcp__plugin_rlm-memory_memory__memory_repl", "Bash"]):
        talk.write("assistant", [{"type": "tool_use", "id": f"t{call}", "name": tool}])
        talk.fire("UserPromptSubmit", prompt="and hurry")
        talk.write("user", [{"type": "tool_result", "tool_use_id": f"t{call}", "content": tool}])
        talk.fire("Stop")
        talk.write("assistant", "Done.")
        talk.fire("Stop")
    assert [result.content for result in store.recall(type="tool_result")] == ["Bash"]


@pytest.mark.parametrize("stdin", ["", "[]", "{", '{"hook_event_name": "Stop"}', '{"a": 1}'])
def test_a_bad_event_never_fails_the_hook(cli, stdin):
    ran = cli("hook", "claude", stdin=stdin)
    assert (ran.status, ran.out) == (0, "")


def test_a_broken_configuration_is_shown_to_the_user_at_the_start_only(cli, home, session):
    home.mkdir()
    (home / "config.toml").write_text("[bridges]\ncaptur = true\n")
    start = cli("hook", "claude", stdin=session("a").event("SessionStart"))
    assert start.status == 0
    assert "bridges.capture" in start.json()["systemMessage"]
    assert cli("hook", "claude", stdin=session("a").event("UserPromptSubmit")).out == ""


def test_recall_does_not_wait_for_a_writer(session, store):
    talk = session("talk")
    talk.fire("SessionStart")
    store.add(FACT)
    with store.transaction("a long import"):
        assert FACT in talk.fire(
            "UserPromptSubmit", prompt="Which port is the staging database on?"
        )


def test_a_hook_loads_nothing_heavy(session, store, monkeypatch):
    store.add(FACT)
    monkeypatch.setenv("RLM_MEMORY_SEARCH_SEMANTIC", "true")
    talk = session("talk")
    talk.write("user", "Hello")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "rlm_memory",
        "--user=ada",
        "hook",
        "claude",
    ]
    event = talk.event("UserPromptSubmit", prompt="Which port is the staging database on?")
    ran = subprocess.run(command, input=event, capture_output=True, text=True, check=True)
    assert FACT in ran.stdout
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "sqlite3" in loaded
    assert not loaded & {"numpy", "pandas", "lancedb", "litellm", "tiktoken", "mcp", "pydantic"}
    assert "filelock" not in loaded


@pytest.mark.slow
def test_extraction_goes_on_after_the_hook_has_exited(session, serve, home):
    serve(lambda messages: "- [decision|c=0.9|i=0.9] Staging uses port 6543 (turns: 1)")
    talk = session("talk")
    talk.write("user", FACT)
    talk.fire("PreCompact")
    with rlm_memory.MemoryStore(home, user="ada") as store:
        while not store.count(type="decision"):
            time.sleep(0.1)
        assert "6543" in store.recall(type="decision")[0].content


def test_what_the_harness_sends_as_a_prompt_recalls_nothing(session, store):
    store.add(FACT)
    talk, question = session("talk"), "Which port is the staging database on?"
    for tag in ("task-notification", "teammate-message", "bash-stdout"):
        assert talk.fire("UserPromptSubmit", prompt=f"<{tag}>{question}</{tag}>") == ""
    assert FACT in talk.fire("UserPromptSubmit", prompt=question)


def run_hook(event, *options):
    """A real process's output, and whether it opened the store itself."""
    command = [sys.executable, "-X", "importtime", "-m", "rlm_memory", "--user=ada", *options]
    ran = subprocess.run(
        [*command, "hook", "claude"], input=event, capture_output=True, text=True, check=True
    )
    return ran.stdout, " sqlite3\n" in ran.stderr


def test_the_mcp_server_answers_hooks_until_it_exits(session, store, home):
    talk = session("talk")
    talk.write("user", FACT)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    command, pipe = [sys.executable, "-m", "rlm_memory", "--user=ada", "mcp"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as server:
        print(json.dumps(request), file=server.stdin, flush=True)
        while not list(home.glob("residents/[0-9]*")):
            time.sleep(0.05)
        while run_hook(talk.event("Stop"))[1]:
            talk.write("user", FACT)  # On a busy machine, the server may be too slow to accept.
        assert store.recall()[0].content == FACT
    assert not list(home.glob("residents/*"))


def test_a_resident_keeps_to_the_hooks_own_settings(session, store, home, monkeypatch):
    store.add(FACT)
    asking = session("talk").event(
        "UserPromptSubmit", prompt="Which port is staging's database on?"
    )
    with closing(HookServer(store)):
        assert run_hook(asking, "--set=bridges.inject=false")[0] == ""
        command = ["env", "RLM_MEMORY_BRIDGES_INJECT=false", sys.executable, "-m", "rlm_memory"]
        words = [*command, "--user=ada", "hook", "claude"]
        assert subprocess.check_output(words, input=asking, text=True) == ""
        assert FACT in run_hook(asking)[0]


def test_a_resident_of_another_user_is_passed_over(session, store, home):
    talk = session("talk")
    talk.write("user", FACT)
    with rlm_memory.MemoryStore(home, user="bo") as other, closing(HookServer(other)):
        assert run_hook(talk.event("Stop")) == ("", True)
        assert (store.count(), other.count()) == (1, 0)


def test_a_session_that_a_resident_starts_belongs_to_the_hooks_host(session, store):
    hook = f"{sys.executable} -m rlm_memory --user=ada hook claude"
    host = f"import subprocess; subprocess.run({hook.split()})"
    with closing(HookServer(store)):
        event = session("talk").event("SessionStart")
        subprocess.run([sys.executable, "-c", host], input=event, text=True, check=True)
    assert [died.session_id for died in store.wake().recovered] == ["talk"]


@pytest.mark.parametrize("state", ["gone", "stopped", "dies after accepting"])
def test_a_hook_does_the_work_itself_if_its_resident_fails(session, store, home, state):
    def accept_and_hang_up():
        with listener.accept()[0] as connection:
            connection.recv(2**16)
            connection.sendall(b'"accepted"\n')

    talk = session("talk")
    talk.write("user", FACT)
    address = home / "residents" / "1-1"
    address.parent.mkdir()
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        address.write_text(f"{folder}/hooks")
        listener.bind(f"{folder}/hooks")
        if state != "gone":
            listener.listen()
        if state == "dies after accepting":
            threading.Thread(target=accept_and_hang_up, daemon=True).start()
        talk.fire("Stop")
    assert store.count() == 1
    assert address.exists() == (state != "gone")


@pytest.mark.slow
def test_a_hook_searches_by_meaning_through_a_resident_and_by_keyword_without(
    session, semantic_store, monkeypatch
):
    monkeypatch.setenv("RLM_MEMORY_SEARCH_SEMANTIC", "true")
    semantic_store.add("Ada's puppy is a beagle")
    semantic_store.sync()

    def recalled(prompt):
        talk = session(str(uuid.uuid4()))
        with editing_state(semantic_store.settings, talk.id) as state:
            state.started = True  # Else the start of the session would bring the note.
        return talk.fire("UserPromptSubmit", prompt=prompt)

    with closing(HookServer(semantic_store)):
        while "beagle" not in recalled("Which breed of dog do we have?"):
            time.sleep(0.1)
    assert recalled("Which breed of dog do we have?") == ""
    assert "beagle" in recalled("Is the puppy a beagle?")
