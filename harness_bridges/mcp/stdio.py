"""Serves one user to the client that started this process."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from typing import Any, NoReturn, TextIO

from rlm_memory.errors import RLMMemoryError
from rlm_memory.harness_bridges.mcp.handshake import EarlyReplies
from rlm_memory.harness_bridges.tools.catalogue import offered
from rlm_memory.harness_bridges.tools.toolbox import BaseToolbox, ToolboxPool
from rlm_memory.settings import Settings


def serve(settings: Settings, *, read_only: bool, url: str | None = None) -> NoReturn:
    """Exits when the client hangs up. Clients start a server in the folder that they work in."""
    remote = None
    if url:
        from rlm_memory.harness_bridges.remote.client import Client
        from rlm_memory.harness_bridges.remote.toolbox import RemoteToolbox

        remote = RemoteToolbox(Client(url, settings), read_only=read_only)
    early = EarlyReplies(remote.tools if remote else offered(settings, read_only=read_only))
    requests, replies = _claim_streams()

    def toolbox() -> BaseToolbox:
        return remote or pool.toolbox(settings.user, read_only)

    def warm_up() -> None:
        with suppress(RLMMemoryError):  # The first call will report it.
            toolbox()
        import_module("rlm_memory.harness_bridges.mcp.server")
        if not remote:
            from rlm_memory.harness_bridges.hooks.resident import HookServer

            with suppress(RLMMemoryError, OSError):  # Hooks can answer for themselves.
                stack.callback(HookServer(pool.toolbox(settings.user, read_only).store).close)

    def shut_down() -> NoReturn:
        # A normal exit would hang on the SDK's reading thread or on a half-loaded embedder.
        try:
            stack.close()
        finally:
            os._exit(0)

    with ExitStack() as stack:
        pool = stack.enter_context(closing(ToolboxPool(settings, close_timeout=0)))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: threading.Thread(target=shut_down).start())
        warming = threading.Thread(target=warm_up, daemon=True)
        while (line := requests.readline()) and (reply := early.reply(line)) is not None:
            replies.write(reply)
            replies.flush()
            if warming.ident is None:
                warming.start()
        if line:
            if warming.ident is None:
                warming.start()
            warming.join()
            streams = _ReplayedStreams(
                requests, replies, [*early.handshake, line], bool(early.handshake)
            )
            _hand_over(streams, toolbox)
    shut_down()


def _hand_over(streams: Any, toolbox: Callable[[], BaseToolbox]) -> None:
    import anyio
    from mcp.server.stdio import stdio_server

    from rlm_memory.env.projects import project_of
    from rlm_memory.harness_bridges.mcp.server import make_server

    def project() -> str | None:
        # Desktop clients start their servers in the home folder, whatever the user works on.
        if project_of(os.curdir) == os.path.realpath(os.path.expanduser("~")):
            return None
        return toolbox().project(os.curdir)

    server = make_server(lambda _: toolbox(), project)

    async def run() -> None:
        async with stdio_server(anyio.wrap_file(streams), anyio.wrap_file(streams)) as (
            reader,
            writer,
        ):
            await server.run(reader, writer, server.create_initialization_options())

    anyio.run(run)


def _claim_streams() -> tuple[TextIO, TextIO]:
    """Private copies, so that no library or child process reads a request or prints a reply."""
    requests = os.fdopen(os.dup(0), encoding="utf-8-sig", errors="replace")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return requests, replies


class _ReplayedStreams:
    """Replays the handshake to the SDK, and drops its reply, which the client already has."""

    def __init__(
        self, requests: TextIO, replies: TextIO, replayed: list[str], answered: bool
    ) -> None:
        self._requests, self._replies, self._replayed = requests, replies, replayed
        self._caught_up = threading.Event()
        self._opening = answered
        if not answered:
            self._caught_up.set()

    def readline(self) -> str:
        if not self._opening:
            self._caught_up.wait()
        self._opening = False
        return self._replayed.pop(0) if self._replayed else self._requests.readline()

    def write(self, text: str) -> None:
        if self._caught_up.is_set():
            self._replies.write(text)
        self._caught_up.set()

    def flush(self) -> None:
        self._replies.flush()
