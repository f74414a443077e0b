"""Capture and injection for `create_agent`. The thread is the session."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, Self

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from rlm_memory.env.projects import enter
from rlm_memory.harness_bridges.adapter import Bridge, Conversation
from rlm_memory.harness_bridges.adapter.bridge import HOST_CAP
from rlm_memory.harness_bridges.langgraph.tools import memory_tools, thread_id
from rlm_memory.harness_bridges.tools.catalogue import instructions

if TYPE_CHECKING:
    from rlm_memory import MemoryStore

_ROLES = {"human": "user", "ai": "assistant", "tool": "tool"}


class MemoryState(AgentState[Any]):
    """Checkpointed with the thread, and never part of its input or output."""

    rlm_memory_session: NotRequired[Annotated[str, PrivateStateAttr]]
    rlm_memory_recalled: NotRequired[Annotated[list[str], PrivateStateAttr]]
    rlm_memory_summary: NotRequired[Annotated[str | None, PrivateStateAttr]]


class MemoryMiddleware(AgentMiddleware[MemoryState, Any, Any]):
    """Brings the tools with it. List it before any middleware that summarises or trims messages.

    What is recalled goes into the system message, and so never into the thread's messages.
    """

    state_schema = MemoryState

    def __init__(
        self,
        store: "MemoryStore",
        *,
        read_only: bool = False,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        """`folder` is where the agent works, if its memories should belong to a project."""
        super().__init__()
        self._folder = folder
        self._bridge = Bridge(store, host="langgraph", read_only=read_only, max_chars=HOST_CAP // 2)
        self.tools = memory_tools(self._bridge.tools, project=enter(store, folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._bridge.close()

    def end(self, thread_id: str) -> None:
        """Say that a thread is over, so that its observations are extracted now."""
        self._bridge.session_end(Conversation(str(thread_id), self._folder))

    def before_agent(self, state: MemoryState, runtime: Any) -> dict[str, Any]:
        messages = state["messages"]
        first = messages[0].id if messages else None
        session = thread_id() or f"langgraph-{first or os.urandom(6).hex()}"
        conversation = Conversation(session, self._folder)
        recalled = state.get("rlm_memory_recalled")
        if recalled is None:
            recalled = [self._bridge.session_start(conversation)]
        elif sum(map(len, recalled)) > HOST_CAP // 2 and len(recalled) > 1:
            # Starting over keeps the system message bounded, however long the thread grows.
            recalled = [self._bridge.recall_again(conversation)]
        asked = messages[-1].text if messages and isinstance(messages[-1], HumanMessage) else ""
        recalled = [*recalled, self._bridge.prompt(conversation, asked)]
        return {"rlm_memory_session": session, "rlm_memory_recalled": list(filter(None, recalled))}

    def before_model(self, state: MemoryState, runtime: Any) -> dict[str, Any] | None:
        return self._capture(state, rest=False)

    def after_agent(self, state: MemoryState, runtime: Any) -> dict[str, Any] | None:
        return self._capture(state, rest=True)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(_reminded(request))

    async def abefore_agent(self, state: MemoryState, runtime: Any) -> dict[str, Any]:
        return await asyncio.to_thread(self.before_agent, state, runtime)

    async def abefore_model(self, state: MemoryState, runtime: Any) -> dict[str, Any] | None:
        return await asyncio.to_thread(self.before_model, state, runtime)

    async def aafter_agent(self, state: MemoryState, runtime: Any) -> dict[str, Any] | None:
        return await asyncio.to_thread(self.after_agent, state, runtime)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(_reminded(request))

    def _capture(self, state: MemoryState, rest: bool) -> dict[str, Any] | None:
        """LangGraph has no event for a compaction, but it leaves a summary among the messages."""
        session = state.get("rlm_memory_session") or thread_id() or "langgraph"
        conversation = Conversation(session, self._folder)
        self._bridge.turn_end(conversation, _as_chat(state["messages"]), rest=rest)
        summary = next((each.id for each in state["messages"] if _is_summary(each)), None)
        if summary is None or summary == state.get("rlm_memory_summary"):
            return None
        self._bridge.before_compaction(conversation)
        recalled = self._bridge.after_compaction(conversation)
        return {"rlm_memory_summary": summary, "rlm_memory_recalled": [recalled] * bool(recalled)}


def _reminded(request: ModelRequest[Any]) -> ModelRequest[Any]:
    state: dict[str, Any] = dict(request.state)
    ours = "\n\n".join([instructions(), *state.get("rlm_memory_recalled", [])])
    system = request.system_message or SystemMessage("")
    if isinstance(system.content, str):
        content: Any = f"{system.content}\n\n{ours}".lstrip()
    else:
        content = [*system.content, {"type": "text", "text": ours}]
    return request.override(system_message=system.model_copy(update={"content": content}))


def _is_summary(message: AnyMessage) -> bool:
    return message.additional_kwargs.get("lc_source") == "summarization"


def _as_chat(messages: Sequence[AnyMessage]) -> Iterator[dict[str, Any]]:
    for message in messages:
        if message.type in _ROLES and not _is_summary(message):
            fields = ("id", "name", "tool_calls", "tool_call_id", "status")
            known = {name: getattr(message, name, None) for name in fields}
            yield {**known, "role": _ROLES[message.type], "content": str(message.text)}
