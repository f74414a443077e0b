"""Answers the requests on the shell channel, one at a time. All code goes to the REPL."""

import platform
import threading
from collections import deque
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from rlm_memory import __version__
from rlm_memory.repl.kernel import editing, outputs
from rlm_memory.repl.kernel.channels import Channels, Content, KernelRequest
from rlm_memory.repl.kernel.editing import UndoableRepl
from rlm_memory.repl.result import CellResult
from rlm_memory.repl.wire.values import encode

_METADATA_KEY = "rlm_memory"
"""A key in an `execute_request`'s metadata that asks for the whole result in the reply.

Under it are `timeout`, `rich`, `stream`, which sends printed text ahead on the shell channel, and
`keep_variables`, without which an interrupt rolls the cell back.
"""

_NOTEBOOK_OPTIONS = {"rich": "table", "keep_variables": True}
_SESSION = 1
_HISTORY_LENGTH = 1000

_LANGUAGE = {
    "name": "python",
    "version": platform.python_version(),
    "mimetype": "text/x-python",
    "file_extension": ".py",
    "pygments_lexer": "python3",
    "codemirror_mode": {"name": "python", "version": 3},
    "nbconvert_exporter": "python",
}


class Cells:
    """`repl` is called for each request, so that one that cannot start is an error in the cell."""

    def __init__(
        self,
        channels: Channels,
        repl: Callable[[], UndoableRepl],
        banner: str,
        as_html: outputs.AsHtml,
    ) -> None:
        self.count = 0
        self.running: str | None = None
        """The id of the request whose cell is running."""
        self._channels = channels
        self._repl = repl
        self._banner = banner
        self._as_html = as_html
        self._history = _CellHistory()
        self._cancelled: deque[str] = deque(maxlen=256)
        self._keep_variables = True
        self._lock = threading.RLock()

    def cancel(self, id: str | None = None) -> None:
        """Stop the running cell, or one request's, which may still be waiting its turn."""
        if target := id or self.running:
            self._cancelled.append(target)
        self.enforce()

    def enforce(self) -> None:
        """Interrupt a cancelled cell. Call it often: it has no effect before the cell begins."""
        with self._lock:
            if self.running in self._cancelled:
                self._repl().interrupt(keep_variables=self._keep_variables)

    def kernel_info(self, request: KernelRequest) -> Content:
        return {
            "protocol_version": "5.3",
            "implementation": "rlm-memory",
            "implementation_version": __version__,
            "language_info": _LANGUAGE,
            "banner": self._banner,
            "help_links": [],
            "debugger": False,
        }

    def execute(self, request: KernelRequest) -> Content:
        code, silent = str(request.content["code"]), request.content.get("silent", False)
        subject = None if _METADATA_KEY in request.metadata else editing.asked_about(code)
        # `name?` runs no cell, so counting it would put prompts and tracebacks out of step.
        counted = not (silent or subject) and request.content.get("store_history", True)
        self.count += bool(counted)
        if not silent:
            echoed = {"code": code, "execution_count": self.count}
            self._channels.publish("execute_input", echoed, request)
        reply: Content = {"execution_count": self.count, "payload": [], "user_expressions": {}}
        if subject:
            page = {"text/plain": self._help(subject) or f"There is no `{subject.rstrip('?')}`."}
            return reply | {"payload": [{"source": "page", "data": page, "start": 0}]}
        if _METADATA_KEY not in request.metadata:
            code = editing.without_inline_magic(code)
        options = request.metadata.get(_METADATA_KEY, _NOTEBOOK_OPTIONS)
        result = self._run(request, code, options, self.count if counted else 0, show=not silent)
        if counted:
            self._history.add(self.count, code, result.echo)
        if _METADATA_KEY in request.metadata:
            reply[_METADATA_KEY] = {"result": result.to_dict(), "value": encode(result.value, repr)}
        if not result.ok:
            return reply | {"status": "error"} | outputs.failure(result)
        for name, expression in (request.content.get("user_expressions") or {}).items():
            reply["user_expressions"][name] = self._evaluate(request, expression)
        return reply

    def complete(self, request: KernelRequest) -> Content:
        found = self._repl().complete(request.content["code"], request.content.get("cursor_pos"))
        span = {"cursor_start": found.start, "cursor_end": found.end}
        return {"matches": list(found.matches), "metadata": {}, **span}

    def inspect(self, request: KernelRequest) -> Content:
        names = editing.names_at(request.content["code"], request.content["cursor_pos"])
        detail = "??" * bool(request.content.get("detail_level"))
        text = next(filter(None, (self._help(name + detail) for name in names)), "")
        return {"found": bool(text), "data": {"text/plain": text} if text else {}, "metadata": {}}

    def is_complete(self, request: KernelRequest) -> Content:
        status, indent = editing.completeness(request.content["code"])
        return {"status": status} | ({"indent": indent} if status == "incomplete" else {})

    def history(self, request: KernelRequest) -> Content:
        return {"history": self._history.select(request.content)}

    def comm_info(self, request: KernelRequest) -> Content:
        return {"comms": {}}

    def undo(self, request: KernelRequest) -> Content:
        return {"change_id": self._repl().undo()}

    def _help(self, name: str) -> str:
        return outputs.inert(self._repl().inspect(name))

    def _evaluate(self, request: KernelRequest, expression: str) -> Content:
        result = self._run(request, expression, {}, 0, show=False)
        if not result.ok:
            return {"status": "error"} | outputs.failure(result)
        return {"status": "ok", "data": {"text/plain": outputs.inert(result.echo)}, "metadata": {}}

    def _run(
        self, request: KernelRequest, code: str, options: Content, number: int, *, show: bool
    ) -> CellResult:
        if request.id in self._cancelled:
            return CellResult("interrupted", error="Interrupted before the cell began.")
        streamed: list[str] = []

        def forward(text: str) -> None:
            streamed.append(text)
            self._channels.publish(*outputs.as_it_comes(text, self._as_html), request)
            if options.get("stream") and text:
                self._channels.reply(request, {"printed": str(text)}, "stream")

        repl = self._repl()
        self._keep_variables = bool(options.get("keep_variables"))
        self.running = request.id
        try:
            result = repl.run(
                code,
                options.get("timeout"),
                on_output=forward if show else None,
                rich=show and options.get("rich", False),
                number=number,
            )
        finally:
            with self._lock:
                self.running = None
        if show:
            for output in outputs.outputs(result, streamed, self.count, self._as_html):
                self._channels.publish(*output, request)
        return result


class _HistoryEntry(NamedTuple):
    number: int
    code: str
    echo: str


class _CellHistory:
    """Held in memory only, so that a purge has nothing to find."""

    def __init__(self) -> None:
        self._entries: deque[_HistoryEntry] = deque(maxlen=_HISTORY_LENGTH)

    def add(self, number: int, code: str, echo: str) -> None:
        self._entries.append(_HistoryEntry(number, code, echo))

    def select(self, asked: Mapping[str, Any]) -> list[list[Any]]:
        """The rows that a `history_request` asks for."""
        entries = list(self._entries)
        if asked.get("hist_access_type") == "range":
            start, stop = asked.get("start") or 0, asked.get("stop") or float("inf")
            entries = [each for each in entries if start <= each.number < stop]
        else:
            pattern = asked.get("pattern") or "*"
            entries = [each for each in entries if fnmatchcase(each.code, pattern)]
            if asked.get("unique"):
                entries = sorted({each.code: each for each in entries}.values())
            entries = entries[-(asked.get("n") or _HISTORY_LENGTH) :]
        return [
            [_SESSION, each.number, [each.code, each.echo] if asked.get("output") else each.code]
            for each in entries
        ]
