"""The real OpenClaw gateway against a scripted model. `.ci/openclaw` installs it and runs this."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

import rlm_memory

pytestmark = [pytest.mark.opt_in, pytest.mark.timeout(900)]

FACT = "The staging database listens on port 6543."
LOOK = "RUN<<grep('listens on port [0-9]').content.tolist()>>"
QUIET = (
    *("CI", "DO_NOT_TRACK", "OPENCLAW_NO_AUTO_UPDATE", "OPENCLAW_DISABLE_BONJOUR"),
    *(f"OPENCLAW_SKIP_{part}" for part in ("CHANNELS", "CRON", "GMAIL_WATCHER", "CANVAS_HOST")),
)


def configuration(scratch, model, port):
    provider = {"baseUrl": f"{model.url}/v1", "apiKey": "dummy", "api": "openai-completions"}
    provider["models"] = [{"id": "m", "name": "m", "contextWindow": 120000, "maxTokens": 4096}]
    gateway = {"mode": "local", "bind": "loopback", "port": port, "controlUi": {"enabled": False}}
    agent = {"model": {"primary": "mock/m"}, "skipBootstrap": True, "heartbeat": {"every": "0m"}}
    return {
        "update": {"checkOnStart": False},
        "telemetry": {"enabled": False},
        "logging": {"file": str(scratch / "openclaw.log")},
        "discovery": {"mdns": {"mode": "off"}},
        "memory": {"search": {"provider": "none"}},
        "gateway": {**gateway, "auth": {"mode": "token", "token": "dummy-token-for-tests"}},
        "plugins": {"allow": ["memory-core"]},
        "agents": {"defaults": {**agent, "compaction": {"keepRecentTokens": 1}}},
        "models": {
            "mode": "replace",
            "catalogRefresh": {"enabled": False},
            "providers": {"mock": provider},
        },
    }


@pytest.fixture
def openclaw(scratch, model, cli):
    """Runs a command against a gateway that has the plugin."""
    folder = Path(os.environ["OPENCLAW_FOLDER"])
    program = folder / "node_modules" / ".bin" / "openclaw"
    environment = {"PATH": f"{folder / 'node' / 'bin'}:{os.defpath}", "HOME": str(scratch)}
    options = {"env": environment | dict.fromkeys(QUIET, "1"), "cwd": scratch, "text": True}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    file = scratch / ".openclaw" / "openclaw.json"
    file.parent.mkdir()
    file.write_text(json.dumps(configuration(scratch, model, port)))
    assert cli("--user", "ada", "install", "openclaw", "--config", file).status == 0

    def run(*words):
        ran = subprocess.run([program, *words], capture_output=True, **options)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    with (scratch / "gateway.log").open("w") as log:
        gateway = subprocess.Popen(
            [program, "gateway", "run"], stdout=log, stderr=log, start_new_session=True, **options
        )
    try:
        while not is_ready(port):
            assert gateway.poll() is None, (scratch / "gateway.log").read_text()
            time.sleep(1)
        yield run
    finally:
        gateway.terminate()
        with suppress(subprocess.TimeoutExpired):
            gateway.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(gateway.pid, signal.SIGKILL)


def is_ready(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/readyz", timeout=5):
        return True
    return False


def test_the_plugin_remembers_across_sessions_compactions_and_a_reset(
    openclaw, model, home, scratch
):
    def say(key, message):
        return openclaw("agent", "--session-key", f"agent:main:{key}", "--message", message)

    say("one", FACT)
    assert "<name>rlm-memory</name>" in model.last_sent()
    say("one", "Good morning")
    openclaw("sessions", "compact", "agent:main:one")
    assert "6543" in say("one", LOOK)
    assert "We talked for a while" in model.last_sent()

    say("two", "Which port does the staging database listen on?")
    assert FACT in model.last_sent()
    assert "6543" in say("two", LOOK)
    assert 0 < len(model.last_recalled()) == len(set(model.last_recalled()))
    say("two", "SHELL<<exit 3>>")
    say("two", "OVERFLOW")
    assert model.overflowed
    openclaw("gateway", "call", "sessions.reset", "--params", '{"key": "agent:main:two"}')

    say("chat:group:7", "Which port does the staging database listen on?")
    assert "6543" not in model.last_sent()
    assert "rlm_memory_repl" not in json.dumps(model.requests[-1]["tools"])

    with rlm_memory.MemoryStore(home, user="ada") as store:
        said = [turn.content for turn in store.recall(role="user", order="oldest")]
        question = "Which port does the staging database listen on?"
        assert said == [FACT, "Good morning", LOOK, question, LOOK, "SHELL<<exit 3>>", "OVERFLOW"]
        (call,) = store.actions()
        assert (call.command, call.ok) == ("exit 3", False)
        assert [each.id for each in store.recall(type="tool_result")] == [call.result_id]
        again = store.import_paths(scratch / ".openclaw" / "agents")
        assert (again.added, again.actions) == (2, 0)  # The group's two turns.
