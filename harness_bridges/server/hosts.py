"""The tools and the bridge as a visitor gets them: within the server's limits, and off its disk."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from rlm_memory.env import requests
from rlm_memory.errors import RLMMemoryError
from rlm_memory.harness_bridges.adapter import Bridge
from rlm_memory.harness_bridges.adapter.conversation import HookState
from rlm_memory.harness_bridges.server.service import Visitor
from rlm_memory.harness_bridges.tools import Tool, Toolbox, ToolResult
from rlm_memory.harness_bridges.tools.repls import ReplPool
from rlm_memory.repl.result import CellResult

DEFAULT_REPL = "default"
_RUNNING_CODE = ("memory_repl", "memory_ask")


class _VisitorRepls(ReplPool):
    def __init__(self, visitor: Visitor, local: bool) -> None:
        super().__init__(visitor.store, visitor.rights.read_only)
        self._visitor, self._local = visitor, local

    def run(
        self,
        code: str,
        name: str | None,
        session: str | None,
        cancel: threading.Event,
        progress: Callable[[str], None],
    ) -> CellResult:
        visitor = self._visitor
        if name and self._local and not visitor.rights.shared:
            return super().run(code, name, session, cancel, progress)
        result, _, fresh = visitor.service.repls.run(
            visitor.store,
            visitor.rights,
            code,
            name or session or DEFAULT_REPL,
            cancel,
            on_event=lambda event: progress(str(event)),
            may_evict=True,  # A model has no way to stop one.
        )
        if fresh and "NameError" in result.error:
            note = "this REPL has just started, so any earlier variables are gone"
            return replace(result, notes=(*result.notes, note))
        return result


class VisitorToolbox(Toolbox):
    """Cheap to make, and needs no closing, since its REPLs are the service's.

    With `local`, as under `mcp --http`, named REPLs are this machine's kernels, which the command
    line can attach to, and the jail may be off.
    """

    def __init__(self, visitor: Visitor, *, local: bool = False, prefix: str = "") -> None:
        super().__init__(visitor.store, read_only=visitor.rights.read_only, prefix=prefix)
        self._visitor, self._repls = visitor, _VisitorRepls(visitor, local)
        self._runs_code = local or visitor.store.settings.repl.jail != "off"

    @cached_property
    def tools(self) -> list[Tool]:
        return [t for t in super().tools if self._runs_code or not t.name.endswith(_RUNNING_CODE)]

    def call(
        self, name: str, arguments: Mapping[str, Any] | str | None = None, **options: Any
    ) -> ToolResult:
        service = self._visitor.service
        try:
            if name.endswith(_RUNNING_CODE) and not self._runs_code:
                service.check_jail()
            if not name.endswith("memory_ask"):
                return super().call(name, arguments, **options)
            with service.repls.reserved(self._visitor.rights, may_evict=True):
                return super().call(name, arguments, **options)
        except RLMMemoryError as error:
            return ToolResult(f"Error: {error}", ok=False)


class VisitorBridge(Bridge):
    """For one request. Unlike any other bridge it raises, so that the client learns the cause.

    Give it conversations with a `project_name` and no folder, which would be looked up here.
    """

    def __init__(self, visitor: Visitor, **options: Any) -> None:
        visitor.writer()  # Injection writes too: it opens the session.
        super().__init__(visitor.store, resident=False, **options)
        self._visitor = visitor

    @property
    def _pid(self) -> None:
        return None

    def _is_warm(self, *, wait: bool) -> bool:
        return self._visitor.service.warm.is_set()

    def _start_extraction(self, session_id: str, last: bool) -> None:
        work = self.store.sleep if last else self.store.extract
        self._visitor.service.extract_later(lambda: work(session_id=session_id))

    @contextmanager
    def _editing_state(self, session_id: str) -> Iterator[HookState]:
        saved = requests.read_hook_state(self.store, session_id)
        yield (state := HookState(**json.loads(saved or "{}")))
        if (now := json.dumps(asdict(state))) != saved:
            requests.save_hook_state(self.store, session_id, now)

    @contextmanager
    def _guarded(self, hook: str) -> Iterator[None]:
        yield
