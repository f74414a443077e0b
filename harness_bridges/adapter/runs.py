"""For frameworks in which one agent serves many users, and each run builds its own instructions."""

import asyncio
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from rlm_memory.harness_bridges.adapter.bridge import HOST_CAP, Bridge
from rlm_memory.harness_bridges.adapter.conversation import Conversation
from rlm_memory.harness_bridges.tools import ToolResult
from rlm_memory.harness_bridges.tools.catalogue import instructions

if TYPE_CHECKING:
    from rlm_memory import MemoryStore

Folder = str | os.PathLike[str] | None


class AgentRun:
    """One run's use of one user's memory."""

    def __init__(self, bridge: Bridge, conversation: Conversation) -> None:
        self.tools = bridge.tools.tools
        self._bridge, self._conversation = bridge, conversation
        self._instructions: str | None = None

    async def instructions(self, prompt: str) -> str:
        """The same at each of the run's model calls, so that a provider's prompt cache holds."""
        if self._instructions is None:
            standing = await self._bridge.arecall_again(self._conversation)
            relevant = await self._bridge.aprompt(self._conversation, prompt)
            self._instructions = "\n\n".join(filter(None, [instructions(), standing, relevant]))
        return self._instructions

    async def call(self, name: str, arguments: dict[str, Any] | str) -> ToolResult:
        toolbox, session = self._bridge.tools, self._conversation.session_id
        project = await asyncio.to_thread(toolbox.project, self._conversation.folder)
        return await toolbox.acall(name, arguments, session=session, project=project)

    async def capture(self, messages: Iterable[Any], *, last: bool = False) -> None:
        await self._bridge.aturn_end(self._conversation, messages, rest=last)


class AgentRuns:
    """What the runs share. Closing it ends their REPLs, and leaves the store open."""

    def __init__(self, store: "MemoryStore", host: str, read_only: bool, folder: Folder) -> None:
        self._bridge = Bridge(store, host=host, read_only=read_only, max_chars=HOST_CAP // 2)
        self._folder = folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._bridge.close()

    async def end(self, user: "str | MemoryStore", session_id: str) -> None:
        """Say that a conversation is over, so that its observations are extracted now."""
        await self._bridge.for_user(user).asession_end(Conversation(session_id, self._folder))

    def _start(self, user: "str | MemoryStore | None", session_id: str | None) -> AgentRun:
        session = session_id or f"{self._bridge.host}-{os.urandom(6).hex()}"
        return AgentRun(self._bridge.for_user(user), Conversation(session, self._folder))
