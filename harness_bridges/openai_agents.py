"""Memory for the OpenAI Agents SDK: `Runner`'s two async methods, each for one user."""

import inspect
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rlm_memory.env.importing.shapes import block_text
from rlm_memory.harness_bridges import require
from rlm_memory.harness_bridges.adapter.runs import AgentRun, AgentRuns, Folder
from rlm_memory.harness_bridges.tools import Tool

require("agents", "openai-agents")

from agents import (  # noqa: E402
    Agent,
    FunctionTool,
    RunConfig,
    Runner,
    RunResult,
    RunResultStreaming,
)
from agents.run import CallModelData, ModelInputData  # noqa: E402

if TYPE_CHECKING:
    from rlm_memory import MemoryStore

__all__ = ["MemoryRunner"]

# The SDK tells the model of a tool's exception in these words, and marks it in no other way.
_TOOL_FAILED = "An error occurred while running the tool"


class MemoryRunner(AgentRuns):
    """Runs agents with the memory's tools, injection and capture. One serves every user.

    `folder` is where the agents work, if their memories should belong to a project.
    """

    def __init__(
        self, store: "MemoryStore", *, read_only: bool = False, folder: Folder = None
    ) -> None:
        super().__init__(store, "openai-agents", read_only, folder)

    async def run(
        self,
        agent: Agent[Any],
        input: Any,
        *,
        user: "str | MemoryStore",
        session_id: str | None = None,
        **options: Any,
    ) -> RunResult:
        """`Runner.run`, with its `options`. `user` is a name, or a handle from `for_user`.

        `session_id` is by default the id of the `session` or the `conversation_id` among them.
        """
        run = _SdkRun(self, user, session_id, options)
        result = await Runner.run(run.equipped(agent), input, **run.options)
        await run.capture(result.to_input_list(), last=True)
        return result

    @asynccontextmanager
    async def run_streamed(
        self,
        agent: Agent[Any],
        input: Any,
        *,
        user: "str | MemoryStore",
        session_id: str | None = None,
        **options: Any,
    ) -> AsyncIterator[RunResultStreaming]:
        """`Runner.run_streamed`, for `async with`. Read the events inside the block."""
        run = _SdkRun(self, user, session_id, options)
        result = Runner.run_streamed(run.equipped(agent), input, **run.options)
        yield result
        await run.capture(result.to_input_list(), last=True)


class _SdkRun:
    def __init__(
        self, runs: AgentRuns, user: "str | MemoryStore", id: str | None, options: dict[str, Any]
    ) -> None:
        id = id or getattr(options.get("session"), "session_id", options.get("conversation_id"))
        self._run, self._named = runs._start(user, id), bool(id)
        given = options.get("run_config") or {}
        config = given if isinstance(given, RunConfig) else RunConfig(**given)
        self._own_filter = config.call_model_input_filter
        config = replace(config, call_model_input_filter=self._before_model)
        self.options: dict[str, Any] = options | {"run_config": config}

    def equipped(self, agent: Agent[Any]) -> Agent[Any]:
        ours = [_function_tool(self._run, tool) for tool in self._run.tools]
        return agent.clone(tools=[*agent.tools, *ours])

    async def capture(self, items: Sequence[Any], *, last: bool = False) -> None:
        # A run with no name is a session of its own, and the history before it was another's.
        start = 0 if self._named else _last_prompt(items)
        await self._run.capture(_as_chat(items[start:]), last=last)

    async def _before_model(self, call: CallModelData[Any]) -> ModelInputData:
        data, items = call.model_data, list(call.model_data.input)
        asked: dict[str, Any] = dict(items[_last_prompt(items)]) if items else {}
        ours = await self._run.instructions(block_text(asked.get("content")))
        await self.capture(items)
        if self._own_filter:
            filtered = self._own_filter(call)
            data = await filtered if inspect.isawaitable(filtered) else filtered
        return replace(data, instructions=f"{data.instructions or ''}\n\n{ours}".lstrip())


def _function_tool(run: AgentRun, tool: Tool) -> FunctionTool:
    async def invoke(context: object, arguments: str) -> str:
        return (await run.call(tool.name, arguments)).text

    schema = tool.schema()["parameters"]
    return FunctionTool(tool.name, tool.description, schema, invoke, strict_json_schema=False)


def _last_prompt(items: Sequence[Any]) -> int:
    return max((at for at, item in enumerate(items) if item.get("role") == "user"), default=0)


def _as_chat(items: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Without their ids, which the SDK makes up for some providers and drops for others."""
    for item in items:
        failed = str(item.get("output")).startswith(_TOOL_FAILED)
        yield {**item, "id": None, "is_error": failed or None}
