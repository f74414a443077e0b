"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rlm_memory import Repl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")]


def fences(page, language):
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture
def example(store):
    store.import_paths(ROOT / "examples" / "history.jsonl")
    with Repl(store) as repl:
        yield repl


@pytest.mark.parametrize("page", ["README.md", "docs/cookbook.md"])
def test_each_cell_prints_what_the_page_shows(example, store, page):
    if "coding-sessions.jsonl" in (ROOT / page).read_text("utf-8"):
        store.import_paths(ROOT / "examples" / "coding-sessions.jsonl")
    cells = fences(page, "repl")
    assert cells
    for cell, shown in zip(cells, fences(page, "text"), strict=True):
        result = example.run(cell)
        assert (result.error or "", result.output.strip()) == ("", shown.strip())


def test_the_demo_answers_its_questions(example):
    cells = sorted(ROOT.glob("examples/questions/*.py"))
    count, trend, change = (example.run(cell.read_text()) for cell in cells)
    assert "7 rollbacks: {'migration': 4" in count.output
    assert len(count.buffer[0]["ids"]) == 7
    assert re.match("Jan 31:40 -> .* -> Dec 24:52", trend.output)
    assert "Ada lives in Leeds. => Ada lives in Oslo." in change.output


def test_the_example_on_the_store_page_runs():
    (code,) = fences("docs/store.md", "python")
    exec(code, {})  # It holds its own assertions.


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.slow
def test_the_quickstart_runs_as_written(tmp_path):
    _install, *steps = fences("docs/quickstart.md", "sh")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    changes = {"PATH": path, "TMPDIR": str(tmp_path), "RLM_MEMORY_SEARCH_SEMANTIC": "true"}
    shell = ["bash", "-ec", "".join(steps)]
    ran = subprocess.run(shell, cwd=ROOT, env=os.environ | changes, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    for expected in ("My left knee", "[kept: the latest rollbacks]", "Next steps: Choose a race"):
        assert expected in ran.stdout
