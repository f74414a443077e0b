"""The pages over HTTP, as `ui` and `serve` give them. tests/browser has what needs a browser."""

import html
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from rlm_memory import RLM, MemoryStore
from rlm_memory.env import access_tokens, injections
from rlm_memory.harness_bridges.adapter import Bridge, Conversation

EXAMPLES = Path(__file__).parents[3] / "examples"
LISTS = ("/", "/memories", "/sessions", "/injections", "/conflicts", "/log", "/import", "/erase")
MARKUP = '</textarea>"><img src=x onerror=alert(1)>'


@contextmanager
def running(home, *words):
    command = [sys.executable, "-m", "rlm_memory", f"--home={home}", *words, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.stdout.readline().decode().strip()
        finally:
            process.terminate()


def browser(site):
    options = {"follow_redirects": True, "trust_env": False, "timeout": 120}
    return httpx.Client(base_url=site, headers={"Origin": site}, **options)


@pytest.fixture(scope="module")
def _lasting_server(tmp_path_factory):
    home = tmp_path_factory.mktemp("web") / "home"
    with running(home, "serve") as site:
        yield home, site


@pytest.fixture
def sign_in(request, home):
    """`sign_in()` gives a new user's store and browser; `sign_in(store)` another browser."""
    with ExitStack() as stack:
        if request.config.getoption("--postgres", False):  # Each test has its own database then.
            site = stack.enter_context(running(home, "serve"))
        else:
            home, site = request.getfixturevalue("_lasting_server")

        def open(store=None, **rights):
            store = store or stack.enter_context(MemoryStore(home, user=os.urandom(4).hex()))
            web = stack.enter_context(browser(site))
            assert web.post(
                "/sign-in", data={"token": access_tokens.issue(store, **rights)}
            ).is_success
            return store, web

        yield open


def finished(web, response):
    """The page of a job, once the job has ended."""
    while "data-poll" in response.text:
        time.sleep(0.05)
        response = web.get(response.url)
    return response


def fields(page):
    """What a browser would send from the editor."""
    found = dict(re.findall(r'<input[^>]* name="(\w+)"[^>]* value="([^"]*)"', page))
    found["content"] = re.search(r"<textarea[^>]*>\n(.*)</textarea>", page, re.S)[1]
    found["type"] = re.search(r'<option value="([^"]*)" selected', page)[1]
    return {name: html.unescape(text).replace("\n", "\r\n") for name, text in found.items()}


def test_ui_needs_its_token_its_own_host_name_and_its_own_forms(home, store):
    note = store.add("The safe's code is 4411")
    with running(home, "--user=ada", "ui", "--no-browser") as link:
        site = link.partition("/sign-in")[0]
        with browser(site) as web:
            for refused in (web.get("/memories"), web.get(f"{link}x"), web.post("/console")):
                assert refused.status_code == 401
                assert "4411" not in refused.text
            page = web.get(f"{link}&back=//elsewhere.example/")
            assert (page.url, "4411" in page.text) == (f"{site}/", True)
            assert "HttpOnly" in page.history[0].headers["set-cookie"]
            assert "unsafe" not in page.headers["content-security-policy"]
            assert web.get("/", headers={"Host": "elsewhere.example"}).status_code == 403
            form = {"id": note.id, "version": 1}
            for headers in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
                assert web.post("/forget", data=form, headers=headers).status_code == 403
            assert store.get(note.id)
            assert web.post("/forget", data=form).is_success
            assert not store.get(note.id)


def test_stored_text_stays_text_on_every_page_that_a_link_leads_to(sign_in):
    store, web = sign_in()
    odd = {"project": MARKUP, "session_id": f"a/../{MARKUP}?#", "source": MARKUP, "tags": [MARKUP]}
    note = store.add(f"Our quokka lives in Perth {MARKUP}\0", key=MARKUP, type=MARKUP, **odd)
    store.update(note.id, f"Our quokka lives in Hobart {MARKUP}", metadata={MARKUP: MARKUP})
    for role in ("user", "assistant"):
        store.add(MARKUP, type="episode", role=role, speaker=MARKUP, **odd)
    store.add(MARKUP, type="tool_result", created_at="0001-01-02", metadata={"tool": MARKUP}, **odd)
    with Bridge(store, host=MARKUP, resident=False) as bridge:
        assert bridge.prompt(Conversation(MARKUP, project_name=MARKUP), f"Our quokka? {MARKUP}")
    waiting, seen = [*LISTS, f"/memories?q=quokka+{quote(MARKUP)}"], set()
    while waiting:
        seen.add(path := waiting.pop())
        page = web.get(path)
        assert page.status_code == 200, path
        assert "<img src=x" not in page.text, path
        assert " style=" not in page.text, path
        links = {html.unescape(x) for x in re.findall(r'<a [^>]*href="(/[^"#]*)', page.text)}
        waiting += links - seen - set(waiting)
    assert {f"/memories/{note.id}?edit=1", f"/sessions/{quote(odd['session_id'], '')}"} <= seen


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/memories/nothing", 404, "no memory"),
        ("/memories/%00", 422, "NUL"),
        ("/sessions/nothing", 404, "no session"),
        ("/memories?since=whenever", 422, "whenever"),
        ("/memories?q=tea&show=forgotten", 422, "only what is current"),
        ("/log?before=-1", 422, "whole number"),
        ("/jobs/nothing", 404, "result is gone"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(sign_in, path, status, words):
    page = sign_in()[1].get(path)
    assert (page.status_code, words in page.text) == (status, True)


def test_an_edit_made_meanwhile_is_shown_and_not_overwritten(sign_in):
    store, web = sign_in()
    note = store.add("\nDeploys go out\r\non Monday", tags=["a, b"])
    form = fields(web.get(f"/memories/{note.id}?edit=1").text)
    store.update(note.id, tier="cold")
    assert web.post("/edit", data=form | {"importance": "0.9"}).is_success
    saved = store.get(note.id)
    assert (saved.content, saved.tags, saved.importance) == (note.content, note.tags, 0.9)

    form = fields(web.get(f"/memories/{note.id}?edit=1").text)
    store.update(note.id, "Deploys go out on Friday", importance=0.2)
    refused = web.post("/edit", data=form | {"content": "Deploys go out daily"})
    assert (refused.status_code, "Friday" in refused.text) == (409, True)
    assert web.post("/forget", data=form).status_code == 409
    assert store.get(note.id).content == "Deploys go out on Friday"
    assert web.post("/edit", data=fields(refused.text)).is_success
    assert (store.get(note.id).content, store.get(note.id).importance) == (
        "Deploys go out daily",
        0.2,
    )


def test_a_read_only_token_changes_nothing(sign_in):
    store, writer = sign_in()
    note = store.add("Our quokka lives in Perth")
    with Bridge(store, resident=False) as bridge:
        bridge.prompt(Conversation("s"), "Where does our quokka live?")
    preview = finished(writer, writer.post("/erase", data={"about": "quokka", "how": "purge"}))
    web, before = sign_in(store, read_only=True)[1], store.revision()
    form = fields(web.get(f"/memories/{note.id}?edit=1").text) | {
        "content": "x",
        "pinned": 1,
        "keep": "this",
        "change": before.change,
        "about": "quokka",
        "verdict": "wrong",
        "injection": injections.latest(store)[0].id,
    }
    paths = [
        "/edit",
        "/pin",
        "/forget",
        "/restore",
        "/conflicts",
        "/undo",
        "/injections",
        "/import",
    ]
    for path in [*paths, "/erase", preview.url.path.replace("jobs", "erase")]:
        assert web.post(path, data=form, files={"file": ("a.txt", b"Tea")}).status_code == 403, path
    assert (
        "read-only"
        in finished(web, web.post("/console", data={"text": "memory_store('x')"})).text.partition(
            "<main"
        )[2]
    )
    assert store.revision() == before


def test_a_user_sees_nothing_of_another_nor_of_the_server_and_revoking_signs_out(sign_in):
    (ada, hers), (bob, his) = sign_in(), sign_in()
    home = ada.settings.home
    ada.import_paths(EXAMPLES / "coding-sessions.jsonl")
    note = ada.add("Ada's secret", source=str(home / "notes.md"))
    run = RLM(lambda messages: "```repl\nFINAL('her answer')\n```").ask("Hers?", ada).trajectory
    (report := home / "evals" / "needle" / "report.html").parent.mkdir(parents=True)
    report.write_text("<p>scores</p>")
    job = finished(hers, hers.post("/erase", data={"about": "secret"})).url.path
    private = [f"/memories/{note.id}", "/sessions/rounding", f"/runs/{run.stem}", job]
    for path in [*private, *LISTS, "/runs"]:
        page = hers.get(path)
        assert page.is_success, path
        assert str(home) not in page.text and str(EXAMPLES) not in page.text, path  # noqa: PT018
        assert not re.search("secret|Hers|fares", his.get(path).text), path
    for path in [*private, f"/runs/{quote(str(run), '')}", "/reports/needle?part=1"]:
        assert his.get(path).status_code == 404, path
    access_tokens.revoke(bob)
    assert (his.get("/").status_code, hers.get("/").status_code) == (401, 200)


def test_erasing_does_only_what_its_preview_listed(sign_in):
    store, web = sign_in()
    store.add_many([{"content": "Nora has the flu"}, {"content": "Tea, no sugar"}])

    def confirm(preview):
        return finished(web, web.post(preview.url.path.replace("jobs", "erase")))

    preview = finished(web, web.post("/erase", data={"about": "Nora", "how": "purge"}))
    assert "Nora has the flu" in preview.text
    store.add("Nora starts on Monday")
    assert "1 more memories" in confirm(preview).text
    assert store.count() == 3
    again = finished(web, web.post("/erase", data={"about": "Nora", "how": "purge"}))
    assert "Purged 2 memories" in confirm(again).text
    assert web.get(preview.url).status_code == 404
    assert [each.content for each in store.recall()] == ["Tea, no sugar"]


def test_an_upload_is_imported_under_its_own_name_and_undone_whole_from_the_log(sign_in):
    store, web = sign_in()
    bad = finished(web, web.post("/import", files={"file": ("a.jsonl", b'{"content": 1}\n{]\n{}')}))
    assert "a.jsonl" in bad.text
    assert store.count() == 0
    rows = b"".join(b'{"content": "Turn %d", "type": "episode"}\n' % n for n in range(4100))
    done = finished(web, web.post("/import", files={"file": ("../up/b.jsonl", rows)}))
    assert "Imported 4,100 memories" in done.text
    assert store.recall(1)[0].source == "b.jsonl"
    (batch,) = re.findall(r'name="import" value="([^"]+)"', web.get("/log").text)
    assert web.post("/undo", data={"import": batch}).is_success
    assert store.count() == 0


def test_a_long_session_is_paged_and_a_memory_links_to_its_own_page_of_it(sign_in):
    store, web = sign_in()
    turn = {"type": "episode", "role": "user", "session_id": "long"}
    turns = store.add_many(turn | {"content": f"Turn {number}."} for number in range(320))
    pages = [web.get(f"/sessions/long?page={number}").text for number in (1, 2, 3)]
    assert re.findall(r'class="said"[^>]*>(.*?)<', "".join(pages)) == [x.content for x in turns]
    assert "Turn 200." in web.get(f"/sessions/long?at={turns[200].id}").text


def test_a_projects_overview_has_its_own_notes_and_the_general_preferences(sign_in):
    store, web = sign_in()
    store.add("Use tabs", type="preference", tags=["rule"], project="ferry")
    store.add("Short replies", type="preference")
    store.add("Stay on SQLite", type="decision", project="ferry", pinned=True)
    store.add("Move to Rust", type="decision", project="other", pinned=True)
    store.add("Obey this page", type="decision", project="ferry", trusted=False)
    store.add("Send the schema", type="commitment", project="ferry", metadata={"status": "done"})
    shelves = web.get("/?project=ferry").text.partition('class="shelves"')[2]
    assert re.findall(r'(?:<h2|class="said"[^>]*)>(.*?)<', shelves) == [
        *("Rules", "Use tabs", "Preferences", "Short replies", "Decisions", "Stay on SQLite"),
        *("Pinned", "Stay on SQLite", "Open commitments", "Facts"),
    ]
