import hashlib
import json
import socket
from datetime import timedelta

import httpx
import pytest

from rlm_memory import MemoryStore
from rlm_memory.clock import now
from rlm_memory.env import access_tokens

MCP = {"Accept": "application/json, text/event-stream"}


def tool(client, name, **arguments):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    call["params"] = {"name": name, "arguments": arguments}
    lines = client.post("/mcp", json=call, headers=MCP).text.splitlines()
    return json.loads([each for each in lines if each.startswith("data:")][-1][5:])["result"]


def found(client, query, **options):
    hits = client.post("/v1/search", json={"query": query}, **options).json()["hits"]
    return [hit["content"] for hit in hits]


def operations(server):
    paths = httpx.get(f"{server.url}/openapi.json", trust_env=False).json()["paths"]
    return [(m.upper(), path) for path in paths if path.startswith("/v1/") for m in paths[path]]


def test_no_route_answers_without_a_token(server):
    stranger = server.client(token="rlm_wrong")
    for method, path in [*operations(server), ("POST", "/mcp")]:
        assert stranger.request(method, path).status_code == 401
    del stranger.headers["Authorization"]
    assert stranger.get("/v1/me").json()["error"]["code"] == "unauthorized"
    assert stranger.get("/healthz").status_code == 200


def test_one_user_cannot_reach_another_by_id_field_or_header(ada, bob, name):
    id = ada.post("/v1/memories", json={"content": "secret plan"}).json()["id"]
    path, as_ada = f"/v1/memories/{id}", {"user_id": name("ada")}
    assert found(bob, "secret") == []
    for method, end in [("GET", ""), ("GET", "/versions"), ("GET", "/around"), ("DELETE", "")]:
        assert bob.request(method, path + end).status_code == 404
    refused = [
        bob.get("/v1/memories", params=as_ada),
        bob.delete(path, params=as_ada),
        bob.post("/v1/search", json={"query": "secret", **as_ada}),
        bob.post("/v1/memories", json={"content": "x", **as_ada}),
        bob.post("/v1/memories/batch", json={"records": [{"content": "x", **as_ada}]}),
        bob.get("/v1/me", headers={"X-Memory-User": name("ada")}),
        bob.get("/v1/me", headers={"X-Memory-Shared": name("ada")}),
    ]
    assert {each.status_code for each in refused} == {403}
    ada.post("/v1/run", json={"code": "mine = 1", "repl": "work"})
    assert "NameError" in bob.post("/v1/run", json={"code": "mine", "repl": "work"}).json()["error"]
    assert tool(ada, "memory_repl", code="mine", repl="work")["content"][0]["text"] == "1"
    assert "secret" not in str(tool(bob, "memory_recall"))


def test_a_read_only_token_changes_nothing(server, ada, name):
    reader = server.client(name("ada"), read_only=True)
    id = ada.post("/v1/memories", json={"content": "tea"}).json()["id"]
    before, session = ada.get("/v1/changes").json(), {"session_id": "s"}
    writes = {
        "memories": {"content": "x"},
        f"memories/{id}/restore": None,
        "forget": {"about": "tea"},
        "purge": {"everything": True},
        "undo": {"change": before["changes"][0]["id"]},
        "import": {},
        **dict.fromkeys(("wake", "checkpoint", "sleep", "capture", "inject"), session),
    }
    assert {reader.post(f"/v1/{k}", json=v).status_code for k, v in writes.items()} == {403}
    ada.post("/v1/run", json={"code": "1", "repl": "work"})
    cell = {"code": "memory_store('x')", "repl": "work"}
    assert not reader.post("/v1/run", json=cell).json()["ok"]
    assert tool(reader, "memory_store", content="x")["isError"]
    assert (found(reader, "tea"), ada.get("/v1/changes").json()) == (["tea"], before)


def test_a_token_says_which_shared_users_it_reads_and_writes(server, ada, name):
    team = name("team")
    reader = server.client(name("bob"), shared=[team])
    writer = server.client(name("eve"), writable=[team])
    note, key = {"content": "standup at nine", "user_id": team}, {"Idempotency-Key": "k"}
    assert reader.post("/v1/memories", json=note).status_code == 403
    id = writer.post("/v1/memories", json=note, headers=key).json()["id"]
    assert writer.post("/v1/memories", json=note, headers=key).json()["id"] == id
    assert (found(reader, "standup"), found(ada, "standup")) == (["standup at nine"], [])
    assert "standup" in str(tool(reader, "memory_search", query="standup"))
    assert not tool(writer, "memory_share", content="retro on Fridays")["isError"]
    assert tool(reader, "memory_share", content="x")["isError"]
    assert writer.delete(f"/v1/memories/{id}").status_code == 403
    assert writer.delete(f"/v1/memories/{id}", params={"user_id": team}).json()["forgotten"]
    reader.post("/v1/run", json={"code": "seen = 1", "repl": "work"})
    narrower = server.client(name("bob")).post("/v1/run", json={"code": "seen", "repl": "work"})
    assert "NameError" in narrower.json()["error"]


def test_a_service_token_names_its_user_in_a_header(server, name):
    backend, zoe = server.client(), {"X-Memory-User": name("zoë").encode()}
    assert "X-Memory-User" in backend.get("/v1/me").json()["error"]["message"]
    assert backend.get("/v1/me", headers=[("X-Memory-User", each) for each in "ab"]).is_error
    backend.post("/v1/memories", json={"content": "tea"}, headers=zoe)
    assert found(server.client(name("zoë")), "tea") == ["tea"]
    other = {"X-Memory-User": name("bob")}
    assert found(backend, "tea", headers=other) == []
    assert found(backend, "tea", headers=other | {"X-Memory-Shared": name("zoë").encode()})


@pytest.mark.parametrize("field", ["model", "api_base", "context", "load", "settings", "path"])
def test_a_request_cannot_name_a_path_a_model_or_a_setting(ada, field):
    for route, body in {"run": {"code": "1"}, "ask": {"question": "x"}}.items():
        assert "no such field" in ada.post(f"/v1/{route}", json=body | {field: "x"}).text
    assert ada.post("/v1/import", params={field: "x"}).status_code == 422
    assert ada.post("/v1/import", params={"name": f"../{field}"}).status_code == 422


def test_tokens_are_listed_expire_and_are_revoked_singly(server, cli, name):
    def tokens(*words):
        return cli("--home", server.home, "--user", name("ada"), "--json", "tokens", *words).json()

    laptop, phone = tokens("new", "--label", "laptop", "--expires", "30d"), tokens("new")
    assert [each["label"] for each in tokens()] == ["laptop", ""]
    assert tokens("revoke", laptop["id"]) == {"revoked": 1}
    assert server.client(token=laptop["token"]).get("/v1/me").status_code == 401
    assert server.client(token=phone["token"]).get("/v1/me").json()["user"] == name("ada")
    with MemoryStore(server.home, clock=lambda: now() - timedelta(days=2)) as earlier:
        old = access_tokens.issue(earlier, expires_at="1d")
    assert "expired" in server.client(token=old).get("/v1/me").json()["error"]["message"]


def test_purging_old_memories_keeps_the_token_and_purging_everything_ends_it(ada):
    ada.post("/v1/memories", json={"content": "tea"})
    assert ada.post("/v1/purge", json={"before": "2999-01-01"}).json()["memories"] == 1
    assert ada.post("/v1/purge", json={"everything": True}).status_code == 200
    assert ada.get("/v1/me").status_code == 401


def test_a_token_that_the_first_release_kept_as_a_file_moves_into_the_database(store, home):
    file = home / "default.tokens" / f"{hashlib.sha256(b'rlm_old').hexdigest()}.json"
    file.parent.mkdir()
    file.write_text('{"user": "ada", "read_only": true, "format": 1}')
    grant = access_tokens.grant_for(store, "rlm_old")
    access_tokens.adopt_files(store)
    assert (grant.user, grant.read_only, file.exists()) == ("ada", True, False)
    assert access_tokens.grant_for(store, "rlm_old") == grant
    assert (access_tokens.revoke(store), access_tokens.grant_for(store, "rlm_old")) == (1, None)


def test_a_large_body_is_refused_unread_and_also_when_its_length_is_not_told(server, ada):
    address = httpx.URL(server.url)
    with socket.create_connection((address.host, address.port), timeout=60) as line:
        head = f"Host: x\r\nAuthorization: Bearer {ada.token}\r\nContent-Length: 999999999"
        line.sendall(f"POST /v1/memories HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert line.recv(12) == b"HTTP/1.1 413"
    for route, setting in {"memories": "body_mb", "import": "import_mb"}.items():
        response = ada.post(f"/v1/{route}", content=(b" " * 2**16 for _ in range(20)))
        assert (response.status_code, setting in response.text) == (413, True)


def test_live_repls_are_limited_for_each_user(ada, bob):
    statuses = [ada.post("/v1/run", json={"code": "1", "repl": r}).status_code for r in "abca"]
    assert statuses == [200, 200, 429, 200]
    assert bob.post("/v1/run", json={"code": "1", "repl": "c"}).status_code == 200
    assert not tool(ada, "memory_repl", code="1")["isError"]
    assert {each["name"] for each in ada.get("/v1/repls").json()["repls"]} == {"a", "default"}


def test_a_server_limits_each_users_rate_and_runs_no_cell_without_the_jail(start):
    server = start("server.requests_per_minute=3", "repl.jail=off")
    ada, bob = server.client("ada"), server.client("bob")
    replies = [ada.get("/v1/me") for _ in range(8)]
    assert (replies[2].status_code, replies[-1].status_code) == (200, 429)
    assert int(replies[-1].headers["Retry-After"]) > 0
    assert "repl.jail" in bob.post("/v1/run", json={"code": "1"}).json()["error"]["message"]
    assert "repl.jail" in tool(bob, "memory_repl", code="1")["content"][0]["text"]
