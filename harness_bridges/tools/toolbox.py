"""The tools bound to one user's store, and a pool of those for a server."""

import copy
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from rlm_memory.errors import CancelledError, InputError, NotFoundError, RLMMemoryError, StoreError
from rlm_memory.harness_bridges.tools.catalogue import offered
from rlm_memory.harness_bridges.tools.repls import ReplPool
from rlm_memory.harness_bridges.tools.tool import Call, Tool, ToolResult
from rlm_memory.settings import Settings

if TYPE_CHECKING:
    from rlm_memory import MemoryStore
    from rlm_memory.env.projects import Folder

logger = logging.getLogger("rlm_memory.bridges")


def store_for(store: "MemoryStore", user: object) -> "MemoryStore":
    """The memories of the user whom an application names for a run. None is never a default.

    A name reads and writes the shared memories that `store` does. A store is taken as it is.
    """
    from uuid import UUID

    from rlm_memory import MemoryStore

    if isinstance(user, MemoryStore):
        return user
    if isinstance(user, bool) or not isinstance(user, str | int | UUID) or not str(user).strip():
        raise InputError(f"this run has no user: a name or an id was due, not {user!r:.80}")
    return store.for_user(str(user), shared=store.shared, writable=store.writable)


class BaseToolbox(ABC):
    """What a host needs of the tools, whether they run here or on a server."""

    @cached_property
    @abstractmethod
    def tools(self) -> list[Tool]: ...

    @abstractmethod
    def project(self, folder: "Folder") -> str | None:
        """What to pass to `call` for work in `folder`."""

    @abstractmethod
    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        session: str | None = None,
        project: str | None = None,
        progress: Callable[[str], None] = lambda line: None,
        cancel: threading.Event | None = None,
    ) -> ToolResult: ...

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


class Toolbox(BaseToolbox):
    """The store fixes the user, and `read_only` the permissions. Safe to share between threads.

    `prefix` goes before each tool's name. Closing it ends its REPLs and leaves the store open.
    """

    def __init__(self, store: "MemoryStore", *, read_only: bool = False, prefix: str = "") -> None:
        self.store = store
        self._read_only, self._prefix = read_only, prefix
        self._repls = ReplPool(store, read_only)
        self._running: list[str] = []
        self._used_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._repls.close()

    def close_idle(self) -> None:
        """Internal. End the REPLs that other users have left for `repl.idle_timeout`."""
        self._repls.close_idle()

    def for_user(self, user: object, *, read_only: bool = False) -> "Toolbox":
        """The tools for a user's name, or for what `MemoryStore.for_user` gave.

        Make one for each request: the REPLs stay in this toolbox's pool.
        """
        store, read_only = store_for(self.store, user), read_only or self._read_only
        if store is self.store and read_only == self._read_only:
            return self
        other = copy.copy(self)
        vars(other).pop("tools", None)
        repls = self._repls.for_user(store, read_only)
        vars(other).update(store=store, _read_only=read_only, _repls=repls)
        return other

    @cached_property
    def tools(self) -> list[Tool]:
        return offered(
            self.store.settings,
            read_only=self._read_only,
            prefix=self._prefix,
            writable=self.store.writable,
        )

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self._running else time.monotonic() - self._used_at

    def project(self, folder: "Folder") -> str | None:
        """What to pass to `call` for work in `folder`."""
        from rlm_memory.env.projects import enter

        return enter(self.store, folder, wait=False)

    def openai_schemas(self) -> list[dict[str, Any]]:
        """For the `tools` of a chat completion, litellm's included."""
        functions = [tool.schema() for tool in self.tools]
        return [{"type": "function", "function": function} for function in functions]

    def anthropic_schemas(self) -> list[dict[str, Any]]:
        """For the `tools` of the Messages API."""
        return [tool.schema("input_schema") for tool in self.tools]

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

        Each `session` has REPL variables of its own. `project` is recorded on what is stored, and
        its memories are listed first. `progress` may be called from any thread.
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


class ToolboxPool:
    """A server's open stores, each with its toolbox and made at its user's first request."""

    def __init__(self, settings: Settings, *, close_timeout: float | None = None) -> None:
        """`close_timeout` is how long closing waits for each store's background work."""
        self._settings, self._close_timeout = settings, close_timeout
        self._toolboxes: dict[tuple[str, bool], Toolbox] = {}
        self._stack = ExitStack()
        self._lock = threading.Lock()
        self._closed = False

    def toolbox(self, user: str, read_only: bool) -> Toolbox:
        with self._lock:
            if (user, read_only) not in self._toolboxes:
                self._toolboxes[user, read_only] = self._open(user, read_only)
            return self._toolboxes[user, read_only]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stack.close()

    def _open(self, user: str, read_only: bool) -> Toolbox:
        from rlm_memory import MemoryStore
        from rlm_memory.harness_bridges.background import BackgroundService

        if self._closed:
            raise StoreError("the server is shutting down")
        store = self._stack.enter_context(MemoryStore(user=user, settings=self._settings))
        toolbox = self._stack.enter_context(Toolbox(store, read_only=read_only))
        service = BackgroundService(store, lambda: toolbox.idle_seconds, maintain=not read_only)
        self._stack.callback(service.close, self._close_timeout)
        return toolbox
