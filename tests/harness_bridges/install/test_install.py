import json
import shlex
import subprocess

import pytest

HOSTS = ["claude", "claude-desktop", "cursor", "openclaw"]


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    folder = tmp_path / "ada's home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in ("HOME", "STATE_DIR", "CONFIG_PATH"):
        monkeypatch.delenv(f"OPENCLAW_{name}", raising=False)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return folder


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("host", HOSTS)
def test_a_dry_run_lists_what_an_install_does_once_and_an_uninstall_undoes(cli, user_home, host):
    planned = cli("install", host, "--dry-run", "--json").json()["changes"]
    assert planned
    assert list(user_home.iterdir()) == []
    assert cli("install", host, "--json").json()["changes"] == planned
    assert cli("install", host, "--json").json()["changes"] == []
    assert cli("install", host, "--uninstall").status == 0
    assert set(files(user_home).values()) <= {b"{}\n"}
    assert not list(user_home.rglob("rlm-memory"))


@pytest.mark.parametrize(
    ("host", "settings"),
    [
        ("mcp", {"theme": "sépia", "mcpServers": {"other": {"command": "x"}}}),
        ("mcp", {"servers": {"other": {"command": "x"}}}),
        ("openclaw", {"plugins": {"allow": ["memory-core"], "slots": {"memory": "memory-core"}}}),
        ("openclaw", {"plugins": {"allow": []}}),
    ],
)
def test_the_users_own_settings_come_back_byte_for_byte(cli, tmp_path, host, settings):
    real, link = tmp_path / "dotfiles.json", tmp_path / "settings.json"
    before = (json.dumps(settings, indent="\t", ensure_ascii=False) + "\n").replace("\n", "\r\n")
    real.write_bytes(before.encode())
    real.chmod(0o640)
    link.symlink_to(real)
    cli("install", host, "--config", link)
    assert set(json.loads(real.read_bytes())) == set(settings)
    assert "rlm-memory" in real.read_text()
    cli("install", host, "--config", link, "--uninstall")
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (before.encode(), 0o640)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_with_comments_is_read_and_backed_up(cli, tmp_path, encoding):
    file = tmp_path / "openclaw.json"
    before = "// mine\n{name: 'café', }".encode(encoding)
    file.write_bytes(before)
    assert cli("install", "openclaw", "--config", file).status == 0
    assert json.loads(file.read_bytes())["name"] == "café"
    assert (tmp_path / "openclaw.json.before-rlm-memory").read_bytes() == before


@pytest.mark.parametrize("text", ['{"a": ', "[]", '{"plugins": 7}'])
def test_a_damaged_file_is_named_and_left_alone(cli, user_home, text):
    file = user_home / "openclaw.json"
    file.write_text(text)
    ran = cli("install", "openclaw", "--config", file)
    assert ran.status == 1
    assert str(file) in ran.err
    assert files(user_home) == {file: text.encode()}


def test_the_installed_hook_runs_on_the_chosen_store_from_any_project(cli, user_home, tmp_path):
    user = "o'brien; $(false)"
    cli("--user", user, "add", "Prefers tea", "--type", "preference")
    cli("--user", user, "install", "claude")
    hooks = json.loads((user_home / ".claude/skills/rlm-memory/hooks/hooks.json").read_text())
    command = hooks["hooks"]["SessionStart"][0]["hooks"][0]["command"]
    assert f"--user={user}" in shlex.split(command)
    (tmp_path / "json.py").write_text("raise SystemExit('the project shadowed a module')")
    event = json.dumps({"hook_event_name": "SessionStart", "session_id": "s"}).encode()
    assert b"tea" in subprocess.check_output(command, shell=True, input=event, cwd=tmp_path, env={})


def test_hosts_without_a_settings_file_are_told_what_to_add(cli, user_home):
    assert "MemoryMiddleware" in cli("install", "langgraph").out
    assert '"mcpServers"' in cli("install", "mcp").out
    assert "Did you mean 'claude'" in cli("install", "claud").err
    assert list(user_home.iterdir()) == []


def test_openclaws_manifest_lists_every_tool(cli, tmp_path):
    assert cli("install", "openclaw", "--config", tmp_path / "state").status == 0
    installed = tmp_path / "state" / "extensions" / "rlm-memory"
    described = cli("--set", "model=openai/any", "hook", "openclaw", "--describe").json()
    manifest = json.loads((installed / "openclaw.plugin.json").read_text())
    assert manifest["contracts"]["tools"] == [tool["name"] for tool in described["tools"]]
