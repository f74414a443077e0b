import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

mcp = pytest.importorskip("mcp")

import httpx2  # noqa: E402
from mcp.client.streamable_http import streamable_http_client  # noqa: E402

from rlm_memory.harness_bridges.mcp.handshake import EarlyReplies  # noqa: E402
from rlm_memory.harness_bridges.mcp.server import make_server  # noqa: E402
from rlm_memory.harness_bridges.named import stop_all  # noqa: E402
from rlm_memory.harness_bridges.tools import Toolbox  # noqa: E402
from rlm_memory.settings import load_settings  # noqa: E402

REVISIONS = pytest.mark.parametrize("mode", ["auto", "legacy"])
CLIENT = {"name": "test", "version": "1"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": CLIENT,
}


def arguments(home, *more):
    return ["-m", "rlm_memory", f"--home={home}", "--set=search.semantic=false", "mcp", *more]


def request(id, method, params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}) + "\n"


async def text(client, tool, progress=None, **given):
    result = await client.call_tool(tool, given, progress_callback=progress)
    return result.content[0].text


@pytest.mark.parametrize(
    "lines",
    [
        [request(1, "initialize", HELLO), request(2, "tools/list", {})],
        [request("a", "initialize", HELLO | {"protocolVersion": "2024-11-05"})],
        [
            request(n, m, {"_meta": ENVELOPE})
            for n, m in enumerate(["server/discover", "tools/list"])
        ],
    ],
)
def test_the_greeting_answers_as_the_sdk_would(store, lines):
    import anyio
    from mcp.shared.message import SessionMessage

    toolbox = Toolbox(store)
    early, server = EarlyReplies(toolbox.tools), make_server(lambda _: toolbox)

    async def compare():
        send, requests = anyio.create_memory_object_stream(1)
        replies, receive = anyio.create_memory_object_stream(1)
        async with anyio.create_task_group() as group, send, receive:
            group.start_soon(server.run, requests, replies, server.create_initialization_options())
            for line in lines:
                await send.send(
                    SessionMessage(mcp.types.jsonrpc_message_adapter.validate_json(line))
                )
                theirs = (await receive.receive()).message
                wire = theirs.model_dump_json(by_alias=True, exclude_unset=True)
                assert json.loads(early.reply(line)) == json.loads(wire)

    anyio.run(compare)


def test_initialize_is_answered_even_if_nothing_heavy_ever_loads(home, tmp_path):
    for heavy in ("mcp", "pandas", "numpy", "lancedb", "litellm", "pydantic"):
        (tmp_path / f"{heavy}.py").write_text("import threading; threading.Event().wait()")
    ran = subprocess.run(
        [sys.executable, *arguments(home)],
        input=request(1, "initialize", HELLO) + request(2, "tools/list", {}),
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    hello, tools = map(json.loads, ran.stdout.splitlines())
    assert hello["result"]["serverInfo"]["name"] == "rlm-memory"
    assert tools["result"]["tools"][0]["name"] == "memory_repl"


@REVISIONS
def test_a_cell_reports_progress_and_stops_when_cancelled(store, mode):
    async def scenario(toolbox):
        async with mcp.Client(make_server(lambda _: toolbox), mode=mode) as client:
            await text(client, "memory_repl", code="x = 5")
            running = asyncio.Event()

            async def progress(done, total, message):
                running.set()

            cell = asyncio.create_task(text(client, "memory_repl", progress, code="while 1: pass"))
            await running.wait()
            assert "No memory" in await text(client, "memory_recall")
            cell.cancel()
            assert await text(client, "memory_repl", code="x") == "5"
            assert (await client.call_tool("memory_repl", {"code": "1/0"})).is_error

    with Toolbox(store) as toolbox:
        asyncio.run(asyncio.wait_for(scenario(toolbox), 25))


@pytest.mark.slow
@REVISIONS
def test_what_one_stdio_session_stores_the_next_finds_through_the_repl(home, mode):
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments(home))

    async def scenario():
        async with mcp.Client(server, mode=mode) as client:
            assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
            await text(client, "memory_store", content="Staging listens on port 6543")
        async with mcp.Client(server, mode=mode) as client:
            assert len((await client.list_tools()).tools) == 7
            assert "6543" in await text(client, "memory_repl", code="keep(grep('staging'))")

    asyncio.run(scenario())


def test_http_does_not_start_without_a_token(cli):
    assert "--new-token" in cli("mcp", "--http", "--port", 0).err


@pytest.mark.slow
def test_over_http_a_token_decides_the_user_and_the_permissions(home, cli):
    def token(user, *more):
        return cli("--user", user, "mcp", "--new-token", *more).out.strip()

    ada, bob, reader = token("ada"), token("bob"), token("ada", "--read-only")
    assert not any(ada.encode() in file.read_bytes() for file in home.rglob("*.json"))

    def http(token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120)

    @asynccontextmanager
    async def connect(url, token, mode):
        async with (
            http(token) as line,
            mcp.Client(streamable_http_client(url, http_client=line), mode=mode) as client,
        ):
            yield client

    async def status(url, token):
        async with http(token) as line:
            return (await line.post(url, content=request(1, "initialize", HELLO))).status_code

    async def scenario(url):
        assert url.startswith("http://127.0.0.1:")
        assert await status(url, None) == await status(url, "rlm_wrong") == 401
        async with connect(url, ada, "auto") as client:
            await text(client, "memory_store", content="Ada's plan")
            for handle in (None, "work"):
                await text(client, "memory_repl", code="mine = 1", repl=handle)
        async with connect(url, bob, "legacy") as client:
            assert "plan" not in await text(client, "memory_recall")
            for handle in (None, "work"):
                assert "NameError" in await text(client, "memory_repl", code="mine", repl=handle)
        async with connect(url, reader, "auto") as client:
            assert "Ada's plan" in await text(client, "memory_recall")
            assert "no tool" in await text(client, "memory_store", content="x")
        async with connect(url, ada, "legacy") as client:
            assert await text(client, "memory_repl", code="mine", repl="work") == "1"
        cli("--user", "ada", "mcp", "--revoke-tokens")
        assert await status(url, ada) == 401

    command = [sys.executable, *arguments(home, "--http", "--port=0")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            asyncio.run(scenario(server.stdout.readline().strip()))
        finally:
            server.terminate()
            for user in ("ada", "bob"):
                stop_all(load_settings(home, user=user))


@REVISIONS
@pytest.mark.parametrize(("name", "structured"), [("test", True), ("claude-code", False)])
def test_a_result_is_data_too_unless_the_client_would_hide_its_text(store, mode, name, structured):
    memory, toolbox = store.add("The ferry leaves at noon"), Toolbox(store)
    about = mcp.types.Implementation(name=name, version="1")

    async def search():
        server = make_server(lambda _: toolbox)
        async with mcp.Client(server, mode=mode, client_info=about) as client:
            return await client.call_tool("memory_search", {"query": "ferry", "top_k": "1"})

    result = asyncio.run(search())
    assert memory.content in result.content[0].text
    listed = (result.structured_content or {}).get("memories", [])
    assert [each["id"] for each in listed] == [memory.id] * structured
