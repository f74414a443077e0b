import json
import subprocess
import sys
import time
import uuid

import pytest

import rlm_memory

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
