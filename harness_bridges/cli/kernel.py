"""Starts the Jupyter kernel. A kernel spec runs this module with a connection file."""

import json
import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rlm_memory.harness_bridges.cli.scope import settings_from, shared_options
from rlm_memory.harness_bridges.named.server import serve
from rlm_memory.harness_bridges.repl_options import ReplOptions, open_repl

if TYPE_CHECKING:
    from rlm_memory.repl.kernel.editing import UndoableRepl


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
        return stack.enter_context(open_repl(settings_from(args), ReplOptions(args.read_only)))[1]

    serve(
        json.loads(Path(args.connection_file).read_bytes()),
        repl,
        keep_running=lambda idle: independent or os.getppid() == parent,
        close=stack.close,
    )


if __name__ == "__main__":
    main()
