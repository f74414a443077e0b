"""Results go to standard output, and progress to standard error."""

import json
import re
import sys
from argparse import Namespace
from datetime import date
from typing import TYPE_CHECKING, Any

from rlm_memory.harness_bridges.cli.scope import SERVED

if TYPE_CHECKING:
    from rlm_memory.memory import Memory

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def emit(args: Namespace, data: Any, text: str) -> None:
    """Print `data` under `--json`, and otherwise `text`."""
    stream = served.stdout if (served := SERVED.get()) else sys.stdout
    if args.json:
        print(json.dumps(data, ensure_ascii=False, default=_plain), file=stream)
    elif text:
        print(printable(text) if stream.isatty() else text, file=stream)


def remark(text: str) -> None:
    """Tell the person something that is no part of the result."""
    print(printable(text), file=served.stderr if (served := SERVED.get()) else sys.stderr)


def confirmed(question: str) -> bool:
    if not sys.stdin.isatty():
        return False
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _plain(value: object) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


def printable(text: str) -> str:
    """`text` without control characters, so that stored text cannot drive a terminal."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def memory_line(memory: "Memory") -> str:
    from rlm_memory.env.lines import plain_line  # Imported late to keep `--help` quick.

    return plain_line(memory)
