"""The real Codex against a scripted model. `.ci/codex` installs it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rlm_memory

CODEX = next(Path(sys.prefix, "codex").glob("node_modules/@openai/*/vendor/*/bin/codex"), None)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CODEX, reason="run .ci/codex first")]

FACT = "The staging database listens on port 6543."
LOOK = "RUN<<grep('listens on port [0-9]').content.tolist()>>"
CONFIG = """# Mine
model = "gpt-6.2-sol"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false }}

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_KEY"
"""


@pytest.fixture
def codex(scratch, model, cli):
    """Runs `codex exec` with the memory installed, and returns its last message."""
    folder = scratch / ".codex"
    (scratch / "dotfiles").mkdir()
    folder.symlink_to(scratch / "dotfiles")
    (folder / "config.toml").write_text(CONFIG.format(url=model.url))
    (scratch / "shop" / "AGENTS.md").write_text("Always indent with tabs.")
    assert cli("--user", "ada", "install", "codex", "--config", folder).status == 0
    environment = {"PATH": os.defpath, "HOME": str(scratch), "MOCK_KEY": "dummy-key-for-tests"}
    # Whatever else Codex might ask of the internet ends at the mock.
    environment |= {"HTTPS_PROXY": model.url, "NO_PROXY": "127.0.0.1"}

    def run(*words):
        options = {"env": environment, "cwd": scratch / "shop", "stdin": subprocess.DEVNULL}
        command = [CODEX, "exec", "--skip-git-repo-check", *words]
        ran = subprocess.run(command, capture_output=True, text=True, **options)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    return run


def test_codex_and_claude_code_share_one_memory(codex, claude, cli, scratch, model, home):
    assert cli("--user", "ada", "install", "claude", "--config", scratch / ".claude").status == 0
    claude("-p", FACT, "--tools=")

    assert "6543" in codex(LOOK)
    assert FACT in json.dumps([m for m in model.requests[-1]["input"] if m.get("role")])
    codex("--sandbox=danger-full-access", "Check the fares: SHELL<<echo bad fare; exit 3>>")

    with rlm_memory.MemoryStore(home, user="ada") as store:
        (call,) = store.actions()
        assert (call.command, call.ok) == ("echo bad fare; exit 3", False)
        assert call.project == str(scratch / "shop")
        assert [each.id for each in store.recall(type="tool_result")] == [call.result_id]
        assert store.count(role="user", source="codex") == 2
        assert not store.search("tabs")
        while not store.get(key=f"handoff:{call.session_id}"):
            time.sleep(0.1)
        again = store.import_paths(scratch / ".codex" / "sessions")
        assert (again.added, again.actions, again.formats) == (0, 0, {"codex": 2})

    claude("-p", "Good morning", "--tools=")
    assert "Still failing: `echo bad fare; exit 3`" in model.last_sent()

    assert cli("install", "codex", "--config", scratch / ".codex", "--uninstall").status == 0
    codex("Hello again")
    assert "recalled-memory" not in json.dumps(model.requests[-1])


@pytest.fixture
def url(tmp_path, cli, monkeypatch):
    """Of a server, whose token is set for `install` and never reaches a host's environment."""
    scope = [f"--home={tmp_path / 'server'}", "--user=ada"]
    monkeypatch.setenv("RLM_MEMORY_TOKEN", cli(*scope, "tokens", "new").out.strip())
    command = [sys.executable, "-m", "rlm_memory", *scope, "serve", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()


def test_they_share_it_through_a_server_too(codex, claude, cli, scratch, model, home, url):
    for host in ("claude", "codex"):
        own = ["--home", scratch / f"{host} data", "--config", scratch / f".{host}"]
        assert cli("install", host, "--url", url, *own).status == 0
    claude("-p", FACT, "--tools=")

    assert "6543" in codex(LOOK)
    assert FACT in json.dumps([m for m in model.requests[-1]["input"] if m.get("role")])
    codex("--sandbox=danger-full-access", "Check the fares: SHELL<<echo bad fare; exit 3>>")

    calls = cli("--url", url, "run", "actions[['command', 'ok']].values.tolist()")
    assert calls.out.strip() == "[['echo bad fare; exit 3', False]]"
    assert len(cli("--url", url, "recall", "--role=user", "--json").json()) == 3
    assert not [*home.glob("*.sqlite"), *scratch.glob("* data/*.sqlite")]
