import json
from concurrent.futures import ThreadPoolExecutor

import pytest


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def add(client, content, **fields):
    return ok(client.post("/v1/memories", json={"content": content, **fields}))


def count(client):
    return ok(client.post("/v1/count", json={}))["count"]


def key(text):
    return {"Idempotency-Key": text}


def test_a_memory_is_added_found_changed_forgotten_restored_and_purged(ada):
    id = add(ada, "The ferry leaves at noon", tags=["travel"], expires_at="7d")["id"]
    path = f"/v1/memories/{id}"
    found = ok(ada.post("/v1/search", json={"query": "ferry", "tags": "travel", "tokens": 200}))
    assert [hit["id"] for hit in found["hits"]] == [id]
    assert "noon" in found["text"]
    assert ok(ada.patch(path, json={"content": "At one", "expected_version": 1}))["version"] == 2
    assert ada.patch(path, json={"content": "At two", "expected_version": 1}).status_code == 409
    assert [each["version"] for each in ok(ada.get(f"{path}/versions"))["memories"]] == [1, 2]
    assert ok(ada.delete(path))["forgotten"]
    assert ada.get(path).status_code == 404
    assert ok(ada.post(f"{path}/restore"))["content"] == "At one"
    assert ok(ada.post("/v1/purge", json={"id": id}))["memories"] == 1
    assert ada.get(f"{path}/versions").status_code == ada.delete(path).status_code == 404


@pytest.mark.parametrize("order", ["newest", "oldest"])
def test_a_cursor_gives_each_memory_once_despite_equal_times_and_writes(ada, order):
    records = [{"content": f"note {n}", "created_at": f"196{n % 2}-01-01"} for n in range(25)]
    ids = [
        m["id"] for m in ok(ada.post("/v1/memories/batch", json={"records": records}))["memories"]
    ]
    seen, query = [], {"limit": 4, "order": order, "until": "2000-01-01"}
    while query.get("cursor", "") is not None:
        page = ok(ada.get("/v1/memories", params=query))
        seen += [each["id"] for each in page["memories"]]
        ok(ada.delete(f"/v1/memories/{seen[-1]}"))
        query["cursor"] = page["next_cursor"]
    expected = ids[::2] + ids[1::2]
    assert seen == (expected if order == "oldest" else expected[::-1])


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/v1/memories", "{}", 422, "content"),
        ("POST", "/v1/memories", '{"content": "x", "importance": 7}', 422, "from 0 to 1"),
        ("POST", "/v1/memories", '{"content": "x", "\\ud800": 1}', 422, ""),
        ("POST", "/v1/memories", '{"content": "x", "created_at": true}', 422, "created_at"),
        ("POST", "/v1/memories", '{"content": ', 422, "not JSON"),
        ("POST", "/v1/search", '{"query": "x", "since": "whenever"}', 422, "since"),
        ("GET", "/v1/memories?cursor=x", None, 422, "next_cursor"),
        ("GET", "/v1/memories/none", None, 404, "none"),
        ("POST", "/v1/purge", '{"id": "\\ud800"}', 422, "id"),
        ("GET", "/v1/nothing", None, 404, "no route"),
        ("PUT", "/v1/search", None, 405, "PUT"),
        ("POST", "/v1/ask", '{"question": "x"}', 409, "no model"),
        ("POST", "/v1/capture", '{"session_id": "s", "messages": [{}]}', 422, "messages.0"),
    ],
)
def test_every_failure_has_one_shape_and_names_its_cause(ada, method, path, body, status, cause):
    response = ada.request(method, path, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == status
    assert response.json()["error"].keys() == {"code", "message"}
    assert cause in response.json()["error"]["message"]


def test_a_write_retried_at_once_many_times_is_applied_once(ada, bob):
    turn = {"content": "hello", "role": "user"}
    with ThreadPoolExecutor(8) as pool:
        sent = [
            pool.submit(ada.post, "/v1/memories", json=turn, headers=key("k")) for _ in range(8)
        ]
    replies = [each.result() for each in sent]
    assert len({ok(each)["id"] for each in replies}) == count(ada) == 1
    assert sum("Idempotent-Replayed" in each.headers for each in replies) == 7
    assert ok(bob.post("/v1/memories", json=turn, headers=key("k")))["id"] != ok(replies[0])["id"]
    other = ada.post("/v1/memories", json={"content": "other"}, headers=key("k"))
    assert "different request" in other.json()["error"]["message"]


def test_a_key_is_free_again_after_a_write_that_failed(ada):
    assert ada.post("/v1/memories", json={"content": ""}, headers=key("k")).status_code == 422
    ok(ada.post("/v1/memories", json={"content": "tea"}, headers=key("k")))


def test_a_retried_cell_writes_once(ada):
    cell = {"code": "memory_store('a turn', type='episode')"}
    first, second = (ok(ada.post("/v1/run", json=cell, headers=key("k"))) for _ in range(2))
    assert first["ok"]
    assert (first, count(ada)) == (second, 1)


def test_a_purge_erases_stored_replies_and_a_late_retry_does_not_undo_it(server, ada, name):
    def send():
        return ada.post("/v1/memories", json={"content": name("zyxqv")}, headers=key("k"))

    ok(ada.post("/v1/purge", json={"id": ok(send())["id"]}))
    files = (path for path in server.home.rglob("*") if path.is_file())
    assert [path for path in files if name("zyxqv").encode() in path.read_bytes()] == []
    assert (send().status_code, count(ada)) == (409, 0)


def test_a_named_repl_keeps_its_variables_and_says_when_they_are_gone(ada):
    def run(code, **more):
        return ada.post("/v1/run", json={"code": code, "repl": "work", **more})

    first = ok(run("x = 41"))
    second = ok(run("x + 1", repl_id=first["repl_id"]))
    assert (first["fresh"], second["fresh"], second["text"]) == (True, False, "42")
    assert "NameError" in ok(ada.post("/v1/run", json={"code": "x"}))["error"]
    assert [each["name"] for each in ok(ada.get("/v1/repls"))["repls"]] == ["work"]
    assert ok(ada.delete("/v1/repls/work")) == {"repls": []}
    assert run("x", repl_id=first["repl_id"]).json()["error"]["code"] == "repl_gone"
    assert ok(run("1"))["fresh"]
    assert run("x", repl_id=first["repl_id"]).status_code == 410


def test_a_session_hands_off_to_the_next(ada):
    session = ok(ada.post("/v1/wake", json={"project": "boat"}))["session_id"]
    beside = ok(ada.post("/v1/wake", json={"project": "boat"}))
    assert (beside["live"], beside["recovered"]) == ([session], [])
    ok(ada.post("/v1/checkpoint", json={"session_id": session, "working_on": "the mast"}))
    ok(ada.post("/v1/sleep", json={"session_id": session, "next_steps": ["buy rope"]}))
    assert "buy rope" in ok(ada.get("/v1/recap"))["handoffs"][0]["content"]
    assert ok(ada.patch("/v1/sessions/a/b", json={"title": "Sails"}))["id"] == "a/b"
    assert ok(ada.get(f"/v1/sessions/{session}"))["status"] == "ended"


def test_turns_are_captured_once_and_a_memory_is_injected_once(ada, tmp_path):
    (tmp_path / ".git").mkdir()
    project = str(tmp_path / "inside")  # As a folder of the server's, it would become its parent.
    said = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    for _ in range(2):
        ok(ada.post("/v1/capture", json={"session_id": "s", "project": project, "messages": said}))
    assert [m["project"] for m in ok(ada.get("/v1/memories"))["memories"]] == [project] * 2
    add(ada, "The parking code at the harbour is 4411", importance=0.9)
    prompt = {"session_id": "t", "text": "What is the parking code at the harbour?"}
    first, second = (ok(ada.post("/v1/inject", json=prompt))["text"] for _ in range(2))
    assert ("4411" in first, "4411" in second) == (True, False)


def test_an_export_imports_into_another_user_and_a_second_import_adds_nothing(server, ada, bob):
    add(ada, "Smørrebrød on Fridays")
    exported = ada.get("/v1/export").content
    assert "Smørrebrød" in json.loads(exported.splitlines()[-1])["content"]
    first, second = (ok(bob.post("/v1/import", content=iter([exported]))) for _ in range(2))
    assert (first["added"], second["added"], count(bob)) == (1, 0, 1)
    ok(bob.post("/v1/undo", json={"change": first["id"]}))
    assert (count(ada), count(bob)) == (1, 0)
    bad = bob.post("/v1/import?name=notes.jsonl", content='{"content": "x"}\n{"content": ')
    assert "notes.jsonl" in bad.text
    assert str(server.home) not in bad.text


def test_an_imported_transcript_never_has_its_folder_looked_up(ada, tmp_path):
    (tmp_path / ".git").mkdir()
    row = {"type": "user", "uuid": "u", "sessionId": "s", "cwd": str(tmp_path / "inside")}
    row |= {"timestamp": "2026-01-01T00:00:00Z", "message": {"role": "user", "content": "Hello"}}
    ok(ada.post("/v1/import?name=s.jsonl&format=claude-code", content=json.dumps(row)))
    assert ok(ada.get("/v1/memories"))["memories"][0]["project"] == row["cwd"]
