"""Capture and injection for `create_agent`. The thread is the session."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, Self

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from rlm_memory.harness_bridges.adapter import Bridge, Conversation
from rlm_memory.harness_bridges.adapter.bridge import HOST_CAP
from rlm_memory.harness_bridges.langgraph.runs import RunUsers, UserOfRun, thread_id
from rlm_memory.harness_bridges.langgraph.tools import as_langchain_tool
from rlm_memory.harness_bridges.tools import Toolbox
from rlm_memory.harness_bridges.tools.catalogue import instructions

if TYPE_CHECKING:
    from rlm_memory import MemoryStore

_ROLES = {"human": "user", "ai": "assistant", "tool": "tool"}


class MemoryState(AgentState[Any]):
    """Checkpointed with the thread, and never part of its input or output."""

    rlm_memory_session: NotRequired[Annotated[str, PrivateStateAttr]]
    rlm_memory_recalled: NotRequired[Annotated[list[str], PrivateStateAttr]]
    rlm_memory_summary: NotRequired[Annotated[str | None, PrivateStateAttr]]
    rlm_memory_reader: NotRequired[Annotated[str, PrivateStateAttr]]
    """Whose memories were recalled, since another user may take the thread over."""
    rlm_memory_from: NotRequired[Annotated[str | None, PrivateStateAttr]]
    """The message with which they did. Those before it are not theirs to capture."""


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
        user: UserOfRun | None = None,
        shared: Iterable[str] = (),
        writable: Iterable[str] = (),
    ) -> None:
        """`folder` is where the agent works, if its memories should belong to a project.

        `user` gives each run's user from its `Runtime`. `shared` and `writable` are as for
        `MemoryStore.for_user`, and hold for every user that it gives by name.
        """
        super().__init__()
        self._folder = folder
        self._users = RunUsers(store, user, shared, writable)
        self._bridge = Bridge(
            self._users.store, host="langgraph", read_only=read_only, max_chars=HOST_CAP // 2
        )
        self.tools = [as_langchain_tool(tool, self._toolbox) for tool in self._bridge.tools.tools]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._bridge.close()

    def end(self, thread_id: str, user: Any = None) -> None:
        """Say that a thread of `user` is over, so that its observations are extracted now."""
        bridge = self._bridge.for_user(user) if self._users.per_run else self._bridge
        bridge.session_end(Conversation(str(thread_id), self._folder))

    def before_agent(self, state: MemoryState, runtime: Any) -> dict[str, Any]:
        bridge, messages = self._bridge.for_user(self._users.current(state)), state["messages"]
        update: dict[str, Any] = {"rlm_memory_reader": _reader(bridge.store)}
        first = messages[0].id if messages else None
        session = thread_id() or f"langgraph-{first or os.urandom(6).hex()}"
        conversation = Conversation(session, self._folder)
        recalled = state.get("rlm_memory_recalled")
        if _changed_hands(state, bridge.store):
            update["rlm_memory_from"] = messages[-1].id if messages else None
            recalled = [bridge.recall_again(conversation)]
        elif recalled is None:
            recalled = [bridge.session_start(conversation)]
        elif sum(map(len, recalled)) > HOST_CAP // 2 and len(recalled) > 1:
            # Starting over keeps the system message bounded, however long the thread grows.
            recalled = [bridge.recall_again(conversation)]
        asked = messages[-1].text if messages and isinstance(messages[-1], HumanMessage) else ""
        recalled = [*recalled, bridge.prompt(conversation, asked)]
        recalled = list(filter(None, recalled))
        return update | {"rlm_memory_session": session, "rlm_memory_recalled": recalled}

    def before_model(self, state: MemoryState, runtime: Any) -> dict[str, Any] | None:
        return self._capture(state, rest=False)

    def after_agent(self, state: MemoryState, runtime: Any) -> dict[str, Any] | None:
        return self._capture(state, rest=True)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(_reminded(request, self._users))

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
        return await handler(_reminded(request, self._users))

    def _toolbox(self) -> tuple[Toolbox, str | None]:
        toolbox = self._bridge.for_user(self._users.current()).tools
        return toolbox, toolbox.project(self._folder)

    def _capture(self, state: MemoryState, rest: bool) -> dict[str, Any] | None:
        """LangGraph has no event for a compaction, but it leaves a summary among the messages."""
        bridge = self._bridge.for_user(self._users.current(state))
        if _changed_hands(state, bridge.store):  # Another user has resumed an interrupted run.
            return None
        ids, first = [each.id for each in state["messages"]], state.get("rlm_memory_from")
        own = state["messages"][ids.index(first) if first and first in ids else 0 :]
        session = state.get("rlm_memory_session") or thread_id() or "langgraph"
        conversation = Conversation(session, self._folder)
        bridge.turn_end(conversation, _as_chat(own), rest=rest)
        summary = next((each.id for each in state["messages"] if _is_summary(each)), None)
        if summary is None or summary == state.get("rlm_memory_summary"):
            return None
        bridge.before_compaction(conversation)
        recalled = bridge.after_compaction(conversation)
        return {"rlm_memory_summary": summary, "rlm_memory_recalled": [recalled] * bool(recalled)}


def _reader(store: "MemoryStore") -> str:
    return json.dumps([store.settings.user, *sorted(store.shared)])


def _changed_hands(state: Mapping[str, Any], store: "MemoryStore") -> bool:
    return state.get("rlm_memory_reader") not in (None, _reader(store))


def _reminded(request: ModelRequest[Any], users: RunUsers) -> ModelRequest[Any]:
    state: dict[str, Any] = dict(request.state)
    others = _changed_hands(state, users.current(state))
    ours = "\n\n".join([instructions(), *([] if others else state.get("rlm_memory_recalled", []))])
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
