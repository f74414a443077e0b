import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "typescript"
PACKAGES = Path(sys.prefix) / "typescript" / "node_modules"


@pytest.mark.slow
@pytest.mark.skipif(not PACKAGES.exists(), reason=".ci/typescript installs its packages")
def test_the_example_is_typed_from_the_servers_schema_and_runs(server, ada, tmp_path):
    folder = tmp_path / "example"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("node_modules"))
    (folder / "node_modules").symlink_to(PACKAGES)
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
    env |= {"RLM_MEMORY_URL": server.url, "RLM_MEMORY_TOKEN": ada.token}

    def run(*words):
        return subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)

    ran = run("npm", "start")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    for shown in ("07:40", "found: Ada prefers window seats", "{'episode': 2, 'preference': 1}"):
        assert shown in ran.stdout
    source = (folder / "main.ts").read_text()
    wrong = source.replace("top_k: 1", 'top_k: "1"').replace("?.content", "?.contents")
    (folder / "main.ts").write_text(wrong)
    assert run("node_modules/.bin/tsc").stdout.count("error TS") == 2
