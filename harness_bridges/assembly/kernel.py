"""The Jupyter kernel, put together. A kernel spec runs this module with a connection file."""

import json
import os
import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlm_memory import __version__
from rlm_memory.harness_bridges.assembly.recipe import Recipe, opened
from rlm_memory.harness_bridges.cli.scope import settings_from, shared_options

if TYPE_CHECKING:
    from rlm_memory.repl.kernel.editing import UndoableRepl

BANNER = f"rlm-memory {__version__}: sandboxed Python over `memories`. help() lists the names.\n"


def serve(
    connection: Mapping[str, Any],
    repl: Callable[[], "UndoableRepl"],
    *,
    carry_on: Callable[[float], bool],
    close: Callable[[], None],
    ready: Callable[[], None] = lambda: None,
    leave: Callable[[], None] = lambda: None,
) -> None:
    """Run a kernel until it stops. The sockets close last, so a client can wait on them."""
    from rlm_memory.display.cell import value_html
    from rlm_memory.repl.kernel.cells import Cells
    from rlm_memory.repl.kernel.channels import Channels
    from rlm_memory.repl.kernel.server import Kernel

    channels = Channels(connection)
    cells = Cells(channels, repl, BANNER, value_html)
    kernel = Kernel(channels, cells, carry_on)
    signal.signal(signal.SIGINT, lambda *_: cells.cancel())
    signal.signal(signal.SIGTERM, lambda *_: kernel.stop())
    with ExitStack() as stack:
        for step in (channels.close, close, kernel.turn_away, leave):
            stack.callback(step)
        ready()
        kernel.serve()


def main() -> None:
    parser = ArgumentParser("rlm-memory-kernel", description=__doc__, parents=[shared_options()])
    parser.add_argument("-f", dest="connection_file", required=True)
    parser.add_argument("--read-only", action="store_true")
    # Some front ends add arguments of their own.
    args, _ = parser.parse_known_args(None, Namespace(home=None, agent=None, user=None, set=[]))
    parent = os.getppid()
    independent = "JPY_PARENT_PID" not in os.environ
    stack = ExitStack()

    @cache
    def repl() -> "UndoableRepl":
        return stack.enter_context(opened(settings_from(args), Recipe(args.read_only)))[1]

    serve(
        json.loads(Path(args.connection_file).read_bytes()),
        repl,
        carry_on=lambda idle: independent or os.getppid() == parent,
        close=stack.close,
    )


if __name__ == "__main__":
    main()
