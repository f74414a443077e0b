import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rlm_memory.evals.plumbing.checks import ScriptedRuns, at_scale, scripted_settings
from rlm_memory.evals.plumbing.index import index_page
from rlm_memory.evals.plumbing.model import ScriptedModel
from rlm_memory.settings import load_settings


class _Faulty(ScriptedModel):
    """Its code mishandles the rows in one way."""

    def __init__(self, old, new):
        super().__init__()
        self._change = (old, new)

    def __call__(self, messages):
        return super().__call__(messages).replace(*self._change)


@pytest.mark.parametrize(
    ("old", "new", "missed"),
    [
        ("", "", None),
        ("instance_lines(context)", "instance_lines(context)[:-1]", "never reached"),
        ("    return llm_map(", "    llm_map(rows[:1], 'Again.')\n    return llm_map(", "it again"),
        ("sorted(TOPICS))\n", "sorted(TOPICS))[::-1]\n", "in order"),
    ],
)
def test_the_row_checks_pass_and_can_fail(home, tmp_path, old, new, missed):
    settings = scripted_settings(load_settings(home), home)
    runs = ScriptedRuns(settings, tmp_path / "out")
    checks = list(at_scale(runs, 8192, _Faulty(old, new)))
    failed = [each.name for each in checks if each.met is False]
    assert any(missed in name for name in failed) if missed else not failed
    page = index_page(checks, runs.finished)
    assert page.count("<td>FAILED</td>") == len(failed)
    assert "How many instances have the label" in page


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_plumbing_holds_at_ten_million_tokens_with_no_key(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    command = [sys.executable, "-m", "rlm_memory", "eval", "plumbing", "--json", "--out", tmp_path]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    figures = {each["name"]: each["value"] for each in json.loads(ran.stdout)["figures"]}
    assert figures["Tokens in the input"] > 10_000_000
    pages = [page.read_text() for page in tmp_path.glob("*/*/report.html")]
    assert ["not accuracy" in page for page in pages] == [True] * 4
    index = Path(json.loads(ran.stdout)["index"])
    links = re.findall(r'href="(.*?)"', index.read_text())
    assert [(index.parent / link).exists() for link in links] == [True] * 4
