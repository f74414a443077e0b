"""JupyterLab itself, used with the keyboard and the mouse."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from rlm_memory import MemoryStore
from rlm_memory.harness_bridges.cli.main import main

pytestmark = pytest.mark.slow

HISTORY = Path(__file__).parents[2] / "examples" / "history.jsonl"


@pytest.fixture
def lab(tmp_path, home, page):
    """`lab(kernel, *cells)` opens a notebook of those cells, which nobody has trusted."""
    with MemoryStore(home) as store:
        store.import_paths(HISTORY)
    places = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("DATA", "CONFIG", "RUNTIME")}
    assert main(["install", "jupyter", "--config", places["JUPYTER_DATA_DIR"]]) == 0
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    offline += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    environment = os.environ | places | {"IPYTHONDIR": str(tmp_path / "ipython")}

    declined = tmp_path / "CONFIG/lab/user-settings/@jupyterlab/apputils-extension"
    declined.mkdir(parents=True)
    (declined / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')

    def open_notebook(kernel, *cells):
        metadata = {"kernelspec": {"name": kernel, "display_name": kernel}}
        nbformat.write(
            nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / "a.ipynb"
        )
        while not list((tmp_path / "RUNTIME").glob("jpserver-*.html")):  # It follows the JSON.
            assert process.poll() is None, "JupyterLab did not start"
            page.wait_for_timeout(100)
        server = json.loads(next((tmp_path / "RUNTIME").glob("jpserver-*.json")).read_text())
        page.goto(f"{server['url']}doc/tree/a.ipynb?token={server['token']}")
        expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")

    with subprocess.Popen([*command, *offline], cwd=tmp_path, env=environment) as process:
        yield open_notebook
        process.terminate()


def write(page, code):
    editor = page.locator(".jp-Notebook .cm-content").last
    editor.click()
    page.keyboard.insert_text(code)
    expect(editor).to_contain_text(code.splitlines()[-1])


def run(page, code):
    """Types into the last cell and runs it. Returns where its outputs appear."""
    cells = page.locator(".jp-Notebook .jp-CodeCell")
    count = cells.count()
    cell = cells.nth(count - 1)
    write(page, code)
    page.keyboard.press("Shift+Enter")
    expect(cells).to_have_count(count + 1)
    return cell.locator(".jp-OutputArea")


def stop_a_loop(page, magic=""):
    loop = "found = []\nwhile True:\n    found.append(1)\n    if len(found) == 9: print('began')"
    output = run(page, f"{magic}import time\n{loop}\n    time.sleep(0.01)")
    expect(output).to_contain_text("began")
    page.locator('[data-command="notebook:interrupt-kernel"]').click()
    expect(output).to_contain_text("KeyboardInterrupt")
    expect(run(page, f"{magic}len(found) > 8")).to_contain_text("True")


def test_the_kernel_shows_tables_and_figures_completes_and_stops(lab, page, photograph):
    lab("rlm-memory", nbformat.v4.new_code_cell())
    local = "memories.created_at.dt.tz_convert('Asia/Tokyo')"
    output = run(
        page,
        f"display({local}.head(2))\nprint('then')\npd.Series([1, 3]).plot(figsize=(4, 1))",
    )
    expect(output.locator("table")).to_contain_text("JST")
    expect(output.locator("img")).to_be_visible()
    stop_a_loop(page)
    expect(run(page, "memory_search('ferry', top_k=3)").locator("table")).to_be_visible()
    write(page, "memory_search('tea', ")
    page.keyboard.type("t")
    page.keyboard.press("Tab")
    expect(page.locator(".jp-Completer-item").filter(has_text="top_k=")).to_be_visible()
    photograph(page, "kernel")


def test_the_magics_work_and_a_chart_shows_before_the_notebook_is_trusted(
    lab, page, home, photograph
):
    with MemoryStore(home) as store:
        saved = [store._repr_html_(), store.search("ferry", top_k=2)._repr_html_()]
    outputs = [nbformat.v4.new_output("display_data", {"text/html": each}) for each in saved]
    lab("python3", nbformat.v4.new_code_cell("store", outputs=outputs), nbformat.v4.new_code_cell())
    for chart in ("chart", "bar"):
        part = page.locator(f".rlm .{chart} span").first
        expect(part).to_be_visible()
        expect(part).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")
    expect(page.locator(".jp-OutputArea style")).to_have_count(0)
    photograph(page, "untrusted")
    run(page, "%load_ext rlm_memory")
    found = run(page, "%%memory\nmemory_search('ferry', top_k=2)")
    expect(found.locator(".rlm table")).to_be_visible()
    stop_a_loop(page, "%%memory\n")
