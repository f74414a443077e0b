"""Memory for Pydantic AI, as a capability. The conversation is the session."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rlm_memory.harness_bridges import require
from rlm_memory.harness_bridges.adapter.runs import AgentRun, AgentRuns, Folder
from rlm_memory.harness_bridges.tools import Tool

require("pydantic_ai", "pydantic-ai")

import pydantic_ai  # noqa: E402
from pydantic_ai import AgentRunResult, FunctionToolset, RunContext, messages  # noqa: E402
from pydantic_ai.capabilities import AbstractCapability  # noqa: E402
from pydantic_ai.exceptions import ToolFailed  # noqa: E402
from pydantic_ai.models import ModelRequestContext  # noqa: E402

if TYPE_CHECKING:
    from rlm_memory import MemoryStore

__all__ = ["MemoryCapability"]


class MemoryCapability(AgentRuns, AbstractCapability[Any]):
    """Adds the memory's tools, injection and capture to an agent. One serves every user.

    `user` gives each run's user, as a name or a handle from `for_user`: by default the run's
    `user_id`. `folder` is where the agent works, if its memories should belong to a project.
    """

    def __init__(
        self,
        store: "MemoryStore",
        *,
        user: "Callable[[RunContext[Any]], str | MemoryStore | None]" = lambda ctx: ctx.user_id,
        read_only: bool = False,
        folder: Folder = None,
    ) -> None:
        super().__init__(store, "pydantic-ai", read_only, folder)
        self._user = user

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return _RunCapability(self._start(self._user(ctx), ctx.conversation_id))


class _RunCapability(AbstractCapability[Any]):
    def __init__(self, run: AgentRun) -> None:
        self._run = run

    def get_instructions(self) -> Any:
        async def recalled(ctx: RunContext[Any]) -> str:
            return await self._run.instructions(_text(ctx.prompt or ""))

        return recalled

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([self._tool(tool) for tool in self._run.tools])

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        await self._run.capture(_as_chat(ctx.messages))
        return request_context

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        await self._run.capture(_as_chat(result.all_messages()), last=True)
        return result

    def _tool(self, tool: Tool) -> pydantic_ai.Tool[Any]:
        async def call(**arguments: Any) -> str:
            result = await self._run.call(tool.name, arguments)
            if not result.ok:
                raise ToolFailed(result.text)
            return result.text

        return pydantic_ai.Tool.from_schema(call, **tool.schema("json_schema"))


def _text(content: str | Sequence[object]) -> str:
    parts = [content] if isinstance(content, str) else content
    texts = (each.content if isinstance(each, messages.TextContent) else each for each in parts)
    return "\n".join(each for each in texts if isinstance(each, str))


def _as_chat(history: Sequence[messages.ModelMessage]) -> Iterator[dict[str, Any]]:
    """A message's time is its id, so that trimming the history repeats and drops nothing."""
    for message in history:
        if isinstance(message, messages.ModelResponse):
            calls = [
                {"id": call.tool_call_id, "name": call.tool_name, "arguments": call.args}
                for call in message.tool_calls
            ]
            said = {"role": "assistant", "content": message.text, "tool_calls": calls}
            yield said | {"id": message.timestamp.isoformat()}
        else:
            yield from filter(None, map(_request_part, message.parts))


def _request_part(part: messages.ModelRequestPart) -> dict[str, Any] | None:
    if isinstance(part, messages.UserPromptPart):
        return {"role": "user", "content": _text(part.content), "id": part.timestamp.isoformat()}
    if isinstance(part, messages.ToolReturnPart):
        text, failed = part.model_response_str(wrap_if_error=False), part.outcome != "success"
    elif isinstance(part, messages.RetryPromptPart) and part.tool_name:
        text, failed = part.model_response(), True
    else:
        return None
    call = {"tool_call_id": part.tool_call_id, "name": part.tool_name}
    return {"role": "tool", "content": text, "is_error": failed, **call}
