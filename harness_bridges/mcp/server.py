"""The tools as an MCP server. The SDK speaks both protocol revisions."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.context import ServerRequestContext

from rlm_memory import __version__
from rlm_memory.errors import RLMMemoryError
from rlm_memory.harness_bridges.mcp.handshake import NAME, listed
from rlm_memory.harness_bridges.tools import ToolResult
from rlm_memory.harness_bridges.tools.catalogue import instructions
from rlm_memory.harness_bridges.tools.toolbox import BaseToolbox

Context = ServerRequestContext[Any, Any]

_REPORT_SECONDS, _HEARTBEAT_SECONDS = 0.1, 5.0
# Given structured content, these show their model its escaped JSON in place of the text, or both.
_TEXT_ONLY_CLIENTS = ("claude-code", "codex", "openclaw")


def make_server(
    toolbox_for: Callable[[Context], BaseToolbox], project: Callable[[], str | None] = lambda: None
) -> Server[Any]:
    """`toolbox_for` decides whose memory a request reaches. It may block."""

    async def opened(context: Context) -> BaseToolbox:
        try:
            return await asyncio.to_thread(toolbox_for, context)
        except RLMMemoryError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None

    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        toolbox = await opened(context)
        return types.ListToolsResult(
            tools=[types.Tool.model_validate(listed(tool)) for tool in toolbox.tools]
        )

    async def call_tool(
        context: Context, asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        toolbox = await opened(context)
        result = await _reporting(context, toolbox, asked, await asyncio.to_thread(project))
        data = result.data or {"error": result.text}
        return types.CallToolResult(
            content=[types.TextContent(text=_encodable(result.text))],
            structured_content=None
            if _hides_text(context)
            else json.loads(_encodable(json.dumps(data, ensure_ascii=False))),
            is_error=not result.ok,
        )

    return Server(
        NAME,
        version=__version__,
        instructions=instructions(),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _hides_text(context: Context) -> bool:
    client = context.session.client_params
    return client is not None and client.client_info.name.lower().startswith(_TEXT_ONLY_CLIENTS)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


async def _reporting(
    context: Context, toolbox: BaseToolbox, asked: types.CallToolRequestParams, project: str | None
) -> ToolResult:
    """Reports the latest progress line, and repeats it so that clients keep waiting."""
    latest = f"running {asked.name}"

    def note(line: str) -> None:
        nonlocal latest
        latest = line

    async def report() -> None:
        sent, sent_at, count = "", 0.0, 0
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            while True:
                if latest != sent or anyio.current_time() - sent_at >= _HEARTBEAT_SECONDS:
                    sent, sent_at, count = latest, anyio.current_time(), count + 1
                    await context.session.report_progress(count, None, sent)
                await anyio.sleep(_REPORT_SECONDS)

    async with anyio.create_task_group() as group:
        group.start_soon(report)
        result = await toolbox.acall(asked.name, asked.arguments, project=project, progress=note)
        group.cancel_scope.cancel()
    return result
