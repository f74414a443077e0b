"""The tools bound to one user's store: their schemas, and a dispatcher."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from rlm_memory.errors import CancelledError, NotFoundError, RLMMemoryError
from rlm_memory.harness_bridges.tools.catalogue import offered
from rlm_memory.harness_bridges.tools.repls import Repls
from rlm_memory.harness_bridges.tools.tool import Call, Tool, ToolResult

if TYPE_CHECKING:
    from rlm_memory.memory_store import MemoryStore

logger = logging.getLogger("rlm_memory.bridges")


class Toolbox:
    """The store fixes the user, and `read_only` the permissions. Safe to share between threads.

    `prefix` goes before each tool's name. Closing it ends its REPLs and leaves the store open.
    """

    def __init__(self, store: "MemoryStore", *, read_only: bool = False, prefix: str = "") -> None:
        self.store = store
        self._read_only, self._prefix = read_only, prefix
        self._repls = Repls(store, read_only)
        self._running: list[str] = []
        self._used_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._repls.close()

    @cached_property
    def tools(self) -> list[Tool]:
        return offered(self.store.settings, read_only=self._read_only, prefix=self._prefix)

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self._running else time.monotonic() - self._used_at

    def openai_schemas(self) -> list[dict[str, Any]]:
        """For the `tools` of a chat completion, litellm's included."""
        functions = self._schemas("parameters")
        return [{"type": "function", "function": function} for function in functions]

    def anthropic_schemas(self) -> list[dict[str, Any]]:
        """For the `tools` of the Messages API."""
        return self._schemas("input_schema")

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        session: str | None = None,
        project: str | None = None,
        progress: Callable[[str], None] = lambda line: None,
        cancel: threading.Event | None = None,
    ) -> ToolResult:
        """Run a tool with the model's arguments, a mapping or JSON text. Never raises.

        Each `session` has REPL variables of its own. `project` is recorded on what is stored.
        `progress` may be called from any thread.
        """
        cancel = cancel or threading.Event()
        self._running.append(name)
        try:
            tool = self._named(name)
            if cancel.is_set():
                raise CancelledError("the call was cancelled")
            call = Call(self.store, self._repls, session, project, cancel, progress)
            return tool.function(call, **tool.checked(arguments))
        except RLMMemoryError as error:
            return ToolResult(f"Error: {error}", ok=False)
        except Exception as error:
            logger.exception("%s failed", name)
            return ToolResult(f"Error: {name} failed with {type(error).__name__}.", ok=False)
        finally:
            self._used_at = time.monotonic()
            self._running.pop()

    async def acall(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        session: str | None = None,
        project: str | None = None,
        progress: Callable[[str], None] = lambda line: None,
    ) -> ToolResult:
        """`call` on a thread of its own. Cancelling the task stops the work."""
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        cancel = threading.Event()
        call = partial(self.call, session=session, project=project, progress=progress)
        # Long cells must not fill the loop's shared pool, in which hooks run.
        thread = ThreadPoolExecutor(1, "rlm-memory-tool")
        try:
            return await asyncio.wrap_future(thread.submit(call, name, arguments, cancel=cancel))
        finally:
            cancel.set()
            thread.shutdown(wait=False)

    def _named(self, name: str) -> Tool:
        tools = {tool.name: tool for tool in self.tools}
        if name not in tools:
            raise NotFoundError(f"there is no tool {name!r:.80}. Known: {', '.join(tools)}.")
        return tools[name]

    def _schemas(self, key: str) -> list[dict[str, Any]]:
        from copy import deepcopy

        return [
            {"name": tool.name, "description": tool.description, key: deepcopy(tool.parameters)}
            for tool in self.tools
        ]
