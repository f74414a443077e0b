"""`rlm-memory ui` in Chromium, from an empty store to a corrected one."""

import re
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect

from rlm_memory.harness_bridges.adapter import Bridge, Conversation

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
DROP = """text => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], "history.jsonl"));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture
def open_app(page, home):
    """Signs in. The test fails on any script error, breach of the policy, or outside request."""
    faults = []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda note: "Content Security" in note.text and faults.append(note.text))
    with ExitStack() as stack:

        def start():
            command = [sys.executable, "-m", "rlm_memory", "--user=ada", "ui", "--no-browser"]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(server.terminate)
            link = server.stdout.readline().decode().strip()
            site = link.partition("/sign-in")[0]
            page.on("request", lambda x: x.url.startswith((site, "data:")) or faults.append(x.url))
            page.goto(link)
            return site

        yield start
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def go(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def test_a_person_imports_finds_corrects_and_erases(page, open_app, store, photograph):
    site = open_app()
    page.evaluate(DROP, (EXAMPLES / "history.jsonl").read_text())
    go(page, "See what is known")
    expect(page.locator("main")).to_contain_text("Ada owes Mei lunch")
    photograph(page, "overview")

    page.keyboard.press("/")
    page.keyboard.type("owes lunch\n")
    expect(page.locator(".row", has_text="Ada owes").locator("mark")).to_have_text(
        ["owes", "lunch"]
    )
    page.get_by_role("link", name="Ada owes Mei lunch").click()
    (note,) = (each for each in store.recall(type="commitment") if "lunch" in each.content)
    go(page, "Edit")
    page.get_by_label("Text").fill(note.content.replace("lunch", "dinner"))
    page.keyboard.press("Control+Enter")
    expect(page.locator("ins")).to_have_text("dinner")
    for button, then in [("Pin", "Unpin"), ("Forget", "Restore"), ("Restore", "Unpin")]:
        press(page, button)
        expect(page.get_by_role("button", name=then)).to_be_visible()
    go(page, "Log")
    page.locator(".row", has_text="Edited").get_by_role("button").click()
    expect(page.get_by_role("status")).to_contain_text("Undone")
    assert (store.get(note.id).content, store.get(note.id).pinned) == (note.content, True)

    loves = store.add("I love sushi", pinned=True, created_at="2025-03-01")
    hates = store.add("I hate sushi")
    store.maintain()
    go(page, "Conflicts")
    page.locator(".card", has_text="sushi").get_by_role("button", name="Keep the later").click()
    expect(page.get_by_role("status")).to_contain_text("Conflict settled")
    assert (bool(store.get(loves.id)), bool(store.get(hates.id))) == (False, True)

    go(page, "Erase")
    page.get_by_label("Subject").fill("sushi")
    press(page, "Preview")
    expect(page.locator(".rows")).to_contain_text("I hate sushi")
    page.get_by_role("button", name=re.compile("^Forget")).click()
    expect(page.locator("h1")).to_contain_text("Forgot")
    assert not store.get(hates.id)

    page.set_viewport_size({"width": 360, "height": 740})
    paths = page.locator(".rail nav a").evaluate_all("links => links.map(link => link.pathname)")
    for path in [
        *paths,
        f"/memories/{note.id}",
        f"/memories/{note.id}?edit=1",
        "/sessions/2025-01-06",
    ]:
        page.goto(site + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_a_verdict_in_a_session_changes_what_the_next_agent_is_told(page, open_app, store):
    store.import_paths(EXAMPLES / "coding-sessions.jsonl")
    port = store.add("Our staging Postgres listens on port 5544")
    liking = store.add("Reply in <b>French</b>", type="preference")
    with Bridge(store, resident=False) as bridge:

        def told(session):
            return bridge.prompt(Conversation(session), "Which port does our staging Postgres use?")

        first = told("rounding")
        assert (port.id in first, liking.id in first) == (True, True)
        page.goto(open_app() + "/sessions/rounding")
        expect(page.locator(".tool").first).to_contain_text(re.compile(r"pytest.*failed", re.S))
        page.locator(".row", has_text="5544").get_by_role("button", name="Not relevant").click()
        page.locator(".row", has_text="<b>French").get_by_role("button", name="Wrong").click()
        expect(page.get_by_role("status")).to_contain_text("Marked wrong")
        assert not re.search("5544|French", told("second"))
        press(page, "Undo")
        expect(page.get_by_role("status")).to_contain_text("Undone")
        assert re.findall("5544|French", told("third")) == ["French"]


def test_the_console_draws_cells_follows_a_question_and_stops(page, open_app, store, serve, home):
    note, go_on = store.add("Ada drinks rooibos"), threading.Event()

    def script(messages):
        if "Loop forever" in messages[-1]["content"]:
            return "```repl\nwhile True: pass\n```"
        if not any(each["role"] == "assistant" for each in messages):
            return "```repl\nfound = grep('rooibos')\n```"
        go_on.wait(90)
        return "```repl\nFINAL(f'Rooibos [{found.id.iloc[0]}]')\n```"

    serve(script)
    (report := home / "evals" / "needle-1" / "report.html").parent.mkdir(parents=True)
    report.write_text("<h1>Scores</h1>")
    page.goto(open_app() + "/console")
    last = page.locator(".entry").last

    def enter(mode, text):
        page.get_by_label(mode, exact=True).check()
        page.get_by_label("Code or question").fill(text)
        page.keyboard.press("Control+Enter")
        expect(last).to_contain_text(text)

    enter("Python", "table = memories[['type', 'content']]; table")
    expect(last.locator("td").last).to_have_text("Ada drinks rooibos")
    enter("Python", "table.groupby('type').size().plot.bar()")
    expect(last.locator("img")).not_to_have_js_property("naturalWidth", 0)
    enter("Python", "print(6 * 7); any(False for _ in range(10**12))")
    expect(last.locator(".outputs")).to_contain_text("42")
    press(page, "Stop")
    expect(last.locator(".failed")).to_contain_text(re.compile("interrupt", re.I))

    enter("Question", "What does Ada drink?")
    expect(last.locator(".tree")).to_contain_text(re.compile("cell 1.*running", re.S))
    expect(last.locator(".spend")).to_contain_text("1 call")
    go_on.set()
    expect(last.locator(".spend")).to_contain_text(re.compile("answered.*2 calls", re.S))
    enter("Question", "Loop forever")
    expect(last.locator(".tree")).to_contain_text("while True")
    press(page, "Stop")
    expect(last.locator(".spend")).to_contain_text("cancelled")

    go(page, "Runs")
    go(page, "needle-1")
    expect(page.frame_locator("iframe").locator("h1")).to_have_text("Scores")
    go(page, "Runs")
    go(page, "What does Ada drink?")
    go(page, note.id)
    expect(page.locator("article")).to_contain_text("Ada drinks rooibos")
