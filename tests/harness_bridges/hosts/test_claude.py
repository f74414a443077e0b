"""The real Claude Code, as the SDK's wheel bundles it, against a scripted model."""

import asyncio
import json
import os
from pathlib import Path

import pytest

import rlm_memory

sdk = pytest.importorskip("claude_agent_sdk")
pytestmark = pytest.mark.slow

CLAUDE = Path(sdk.__file__).parent / "_bundled" / "claude"
FACT = "The staging database listens on port 6543."
LOOK = "RUN<<grep('listens on port [0-9]').content.tolist()>>"


def test_the_installed_plugin_remembers_across_sessions_and_a_compaction(
    claude, cli, scratch, model, home
):
    def say(prompt, *more):
        allowed = "--allowedTools=mcp__plugin_rlm-memory_memory"
        return json.loads(claude("-p", prompt, "--output-format=json", "--tools=", allowed, *more))

    install = ("--user", "ada", "install", "claude", "--config", scratch / ".claude")
    assert cli(*install).status == 0
    claude("plugin", "validate", scratch / ".claude" / "skills" / "rlm-memory")
    first = say(FACT)["session_id"]

    assert "6543" in say(LOOK)["result"]
    assert "<recalled-memory>" in model.last_sent()

    say("/compact", "--resume", first)
    assert "6543" in say(LOOK, "--resume", first)["result"]
    assert "We talked for a while" in model.last_sent()

    with rlm_memory.MemoryStore(home, user="ada") as store:
        said = store.recall(role="user")
        assert [turn.content for turn in said] == [LOOK, LOOK, FACT]
        assert {turn.project for turn in said} == {str(scratch / "shop")}
        assert not store.recall(type="tool_result")
        assert {session.status for session in store.sessions()} == {"ended"}

    assert cli(*install, "--uninstall").status == 0
    say("Hello again")
    assert "memory_repl" not in json.dumps(model.requests[-1])


def test_a_subagents_calls_are_captured_and_its_words_are_not_the_users(
    claude, cli, scratch, store
):
    assert cli("--user", "ada", "install", "claude", "--config", scratch / ".claude").status == 0
    prompt = "AGENT<<Check the fares. SHELL<<exit 3>>>>"
    ran = claude(
        "-p",
        prompt,
        "--permission-mode=default",
        "--allowedTools=Agent,Bash",
        "--output-format=json",
    )
    calls = store.actions(json.loads(ran)["session_id"])
    assert [(call.tool, call.command, call.ok) for call in calls] == [
        ("Agent", None, True),
        ("Bash", "exit 3", False),
    ]
    assert [turn.content for turn in store.recall(role="user")] == [prompt]
    again = store.import_paths(scratch / ".claude" / "projects")
    assert (again.added, again.actions) == (0, 0)


def test_the_sdk_remembers_across_sessions_and_a_compaction(
    environment, scratch, model, store, monkeypatch
):
    from rlm_memory.harness_bridges.claude import ClaudeMemory

    # The SDK hands its whole environment to the CLI.
    for name in list(os.environ):
        monkeypatch.delenv(name)
    base = sdk.ClaudeAgentOptions(
        cli_path=CLAUDE,
        env=environment,
        cwd=scratch / "shop",
        setting_sources=[],
        tools=[],
        permission_mode="default",
    )

    async def session(memory, *prompts):
        async with sdk.ClaudeSDKClient(memory.options(base)) as client:
            for prompt in prompts:
                await client.query(prompt)
                replies = [message async for message in client.receive_response()]
        return replies[-1].result

    with ClaudeMemory(store) as memory:
        assert "6543" in asyncio.run(session(memory, FACT, "/compact", LOOK))
        assert "We talked for a while" in model.last_sent()
        assert "<recalled-memory>" in model.last_sent()
        assert "6543" in asyncio.run(session(memory, LOOK))
    assert [turn.content for turn in store.recall(role="user")] == [LOOK, LOOK, FACT]
    assert store.count(role="assistant") == 3
    assert {session.status for session in store.sessions()} == {"ended"}
