import json
import tomllib

import pytest

CONFIG = """# My settings
model = "o9"  # the best

[mcp_servers.other]
command = "other"

[projects."/srv/ferry"]
trust_level = "trusted"
"""
MINE = {"hooks": [{"type": "command", "command": "say done"}]}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    (tmp_path / "codex").mkdir()
    return tmp_path / "codex"


def test_installing_twice_and_uninstalling_leave_the_users_settings_as_they_were(cli, folder):
    (folder / "config.toml").write_text(CONFIG)
    (folder / "hooks.json").write_text(json.dumps({"hooks": {"Stop": [MINE]}}))
    assert cli("install", "codex").status == 0
    config = tomllib.loads((folder / "config.toml").read_text())
    assert config["mcp_servers"]["rlm-memory"]["args"][-1] == "mcp"
    assert f"{folder}/hooks.json:stop:1:0" in config["hooks"]["state"]
    assert f"{folder}/hooks.json:stop:0:0" not in config["hooks"]["state"]
    assert cli("install", "codex", "--json").json()["changes"] == []
    cli("install", "codex", "--uninstall")
    assert (folder / "config.toml").read_text().split() == CONFIG.split()
    assert json.loads((folder / "hooks.json").read_text()) == {"hooks": {"Stop": [MINE]}}


def test_a_hook_that_the_user_added_later_stays_trusted_when_ours_goes(cli, folder):
    cli("install", "codex")
    hooks = json.loads((folder / "hooks.json").read_text())
    hooks["hooks"]["Stop"].append(MINE)
    (folder / "hooks.json").write_text(json.dumps(hooks))
    with (folder / "config.toml").open("a") as file:
        file.write(f'\n[hooks.state."{folder}/hooks.json:stop:1:0"]\ntrusted_hash = "mine"\n')
    cli("install", "codex", "--uninstall")
    assert tomllib.loads((folder / "config.toml").read_text()) == {
        "hooks": {"state": {f"{folder}/hooks.json:stop:0:0": {"trusted_hash": "mine"}}}
    }


@pytest.mark.parametrize("text", ["model = ", "mcp_servers = 3"])
def test_a_broken_configuration_is_named_and_left_alone(cli, folder, text):
    (folder / "config.toml").write_text(text)
    ran = cli("install", "codex")
    assert (ran.status, "config.toml" in ran.err) == (1, True)
    assert [each.read_text() for each in folder.iterdir()] == [text]
