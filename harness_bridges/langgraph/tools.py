"""The tools, for `ToolNode` and `create_agent`."""

from typing import TYPE_CHECKING, Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from rlm_memory.harness_bridges.tools import Tool, Toolbox, ToolResult

if TYPE_CHECKING:
    from rlm_memory import MemoryStore


def memory_tools(
    store: "MemoryStore | Toolbox", *, read_only: bool = False, project: str | None = None
) -> list[BaseTool]:
    """Each thread has REPL variables of its own. Pass a `Toolbox` to close its REPLs yourself."""
    if isinstance(store, Toolbox) and not read_only:
        toolbox = store
    else:
        toolbox = Toolbox(store.store if isinstance(store, Toolbox) else store, read_only=read_only)
    return [_wrapped(toolbox, tool, project) for tool in toolbox.tools]


def thread_id() -> str | None:
    """Of the graph that is running."""
    id = ensure_config().get("configurable", {}).get("thread_id")
    return None if id is None else str(id)


def _wrapped(toolbox: Toolbox, tool: Tool, project: str | None) -> BaseTool:
    def run(**arguments: Any) -> str:
        return _text(toolbox.call(tool.name, arguments, session=thread_id(), project=project))

    async def arun(**arguments: Any) -> str:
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
