"""The tools, for `ToolNode` and `create_agent`."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from rlm_memory.harness_bridges.langgraph.runs import RunUsers, UserOfRun, thread_id
from rlm_memory.harness_bridges.tools import Tool, Toolbox, ToolResult

if TYPE_CHECKING:
    from rlm_memory import MemoryStore


def memory_tools(
    store: "MemoryStore | Toolbox",
    *,
    read_only: bool = False,
    project: str | None = None,
    user: UserOfRun | None = None,
    shared: Iterable[str] = (),
    writable: Iterable[str] = (),
) -> list[BaseTool]:
    """Each thread has REPL variables of its own. Pass a `Toolbox` to close its REPLs yourself.

    `user`, `shared` and `writable` are as for `MemoryMiddleware`.
    """
    given = store if isinstance(store, Toolbox) else Toolbox(store)
    users = RunUsers(given.store, user, shared, writable)
    toolbox = given.for_user(users.store, read_only=read_only)
    return [
        as_langchain_tool(tool, lambda: (toolbox.for_user(users.current()), project))
        for tool in toolbox.tools
    ]


def as_langchain_tool(tool: Tool, of_run: Callable[[], tuple[Toolbox, str | None]]) -> BaseTool:
    """`of_run` gives the toolbox and the project of the run that calls it."""

    def run(**arguments: Any) -> str:
        toolbox, project = of_run()
        return _text(toolbox.call(tool.name, arguments, session=thread_id(), project=project))

    async def arun(**arguments: Any) -> str:
        toolbox, project = await asyncio.to_thread(of_run)
        return _text(
            await toolbox.acall(tool.name, arguments, session=thread_id(), project=project)
        )

    return StructuredTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.parameters,
        func=run,
        coroutine=arun,
        handle_tool_error=True,
    )


def _text(result: ToolResult) -> str:
    if not result.ok:
        raise ToolException(result.text)
    return result.text
