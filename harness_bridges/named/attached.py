"""A person's lasting connection to a named REPL, through jupyter_client."""

from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import Any, Literal, Self

from jupyter_client.blocking.client import BlockingKernelClient

from rlm_memory.errors import SandboxError
from rlm_memory.harness_bridges.named.client import result_of
from rlm_memory.repl.named.connection import Content, as_error
from rlm_memory.repl.named.files import OURS, ConnectionInfo, listening
from rlm_memory.repl.result import CellResult, Completion

_POLL_SECONDS = 0.25
# Completion waits behind the agent's running cell, and a keystroke must not.
_TYPING_SECONDS = 2.0


class AttachedRepl:
    def __init__(self, connection: ConnectionInfo) -> None:
        self._connection = connection
        self._running: str | None = None
        self._client = BlockingKernelClient()
        self._client.load_connection_info(connection)  # type: ignore[arg-type]
        self._client.start_channels(iopub=False, stdin=False, hb=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.stop_channels()

    def run(
        self,
        code: str,
        timeout: float | None = None,
        *,
        on_output: Callable[[str], None] | None = None,
        rich: bool | Literal["table"] = False,
        number: int | None = None,
    ) -> CellResult:
        content = {"code": code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        options = {"timeout": timeout, "rich": rich, "stream": True, "keep_variables": True}
        message = self._client.session.msg("execute_request", content, metadata={OURS: options})
        self._running = id = message["header"]["msg_id"]
        self._client.shell_channel.send(message)
        try:
            while "printed" in (reply := self._reply(id)):
                if on_output:
                    on_output(reply["printed"])
        finally:
            self._running = None
        return result_of(reply)

    def interrupt(self, *, keep_variables: bool = True) -> None:
        """Stops this connection's own cell, never the agent's, and always keeps the variables."""
        if id := self._running:
            message = self._client.session.msg("interrupt_request", {"msg_id": id})
            self._client.control_channel.send(message)

    def complete(self, code: str, cursor: int | None = None) -> Completion:
        with suppress(Empty):
            reply = self._answer(self._client.complete(code, cursor), _TYPING_SECONDS)
            return Completion(tuple(reply["matches"]), reply["cursor_start"], reply["cursor_end"])
        return Completion((), 0, 0)

    def inspect(self, name: str) -> str:
        asked = self._client.inspect(name.rstrip("?"), detail_level=int(name.endswith("??")))
        return str(self._answer(asked)["data"].get("text/plain", ""))

    def _answer(self, id: str, seconds: float = float("inf")) -> Content:
        reply = self._reply(id, seconds)
        if reply["status"] == "error":
            raise as_error(reply)
        return reply

    def _reply(self, id: str, seconds: float = float("inf")) -> Content:
        while True:
            try:
                message: dict[str, Any] = self._client.get_shell_msg(timeout=_POLL_SECONDS)
            except Empty:
                if not listening(self._connection):
                    break
                if (seconds := seconds - _POLL_SECONDS) <= 0:
                    raise
                continue
            if message["content"].get("status") == "aborted":
                break
            if message["parent_header"].get("msg_id") == id:
                return dict(message["content"])
        raise SandboxError("the REPL has exited, and its variables are gone")
