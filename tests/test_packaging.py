"""A wheel and a git URL each install outside the checkout, and run the main job."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FOLDERS = ("rlm_memory", "env", "repl", "subcalls", "harness_bridges", "evals")


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a new repository, so that no build output is in it."""
    folder = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=caches)
    for name in ("pyproject.toml", "README.md", "LICENSE", "MANIFEST.in", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run("git", *identity, "commit", "--no-gpg-sign", "-m", "Source", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, cwd=source)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_inside_one_package(source, wheel):
    tracked = run("git", "ls-files", *FOLDERS, cwd=source).splitlines()
    files = [name for name in tracked if not (source / name).is_symlink()]
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == {f"rlm_memory/{name.removeprefix('rlm_memory/')}" for name in files}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_without_extras_answers_a_question(way, source, wheel, tmp_path):
    package = wheel if way == "wheel" else f"git+{source.as_uri()}"
    run(find_uv_bin(), "venv", "--python", sys.executable, cwd=tmp_path)
    pinned = ("--python", ".venv", "--constraint", ROOT / "constraints.txt")
    run(find_uv_bin(), "pip", "install", *pinned, package, cwd=tmp_path)
    command = (tmp_path / ".venv/bin/rlm-memory", "--set", "search.semantic=true")
    run(*command, "import", ROOT / "examples/history.jsonl", cwd=tmp_path)
    assert "knee" in run(*command, "search", "leg injury", cwd=tmp_path)
    try:
        cell = ROOT / "examples/questions/1-count.py"
        assert "7 rollbacks" in run(*command, "run", "--repl", "r", "-f", cell, cwd=tmp_path)
    finally:
        run(*command, "repls", "stop", "r", cwd=tmp_path)
