"""Parses the command line, runs one command, and turns our errors into messages.

argparse is used for its start-up time: hooks run this once a prompt.
"""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence

from rlm_memory import __version__
from rlm_memory.errors import RLMMemoryError
from rlm_memory.harness_bridges.cli.commands import find_commands
from rlm_memory.harness_bridges.cli.scope import shared_options
from rlm_memory.progress import drawing

_HELP = ("-h", "--help")
_DESCRIPTION = "Persistent memory for AI agents that they query by writing Python."
_DEFAULTS: dict[str, object] = {
    "home": None,
    "agent": None,
    "user": None,
    "url": None,
    "set": [],
    "json": False,
}


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    args = build_parser(words).parse_args(words, argparse.Namespace(**_DEFAULTS))
    try:
        with drawing(sys.stderr.isatty()):
            status = _run(args, words) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        # Else Python's own flush at exit would report the closed pipe once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (RLMMemoryError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{named}: {getattr(error, 'strerror', '')}" if named else str(error)
        if args.json:
            print(json.dumps({"ok": False, "error": message}, ensure_ascii=False))
        print(f"rlm-memory: {message}", file=sys.stderr)
        return 1
    return status


def _run(args: argparse.Namespace, words: Sequence[str]) -> int | None:
    if args.url is None and args.command != "serve":
        args.url = os.environ.get("RLM_MEMORY_URL")
    if args.url:
        from rlm_memory.harness_bridges.cli import remote

        return remote.run(args, words)
    os.environ.pop("RLM_MEMORY_URL", None)  # What this starts keeps to the local store too.
    status: int | None = args.run(args)
    return status


def command_names() -> list[str]:
    return [each.name for each in find_commands()]


def build_parser(words: Sequence[str] = ()) -> argparse.ArgumentParser:
    """The parser. If `words` name a command, it knows only that one."""
    shared = shared_options()
    parser = argparse.ArgumentParser("rlm-memory", description=_DESCRIPTION, parents=[shared])
    parser.add_argument("--version", action="version", version=f"rlm-memory {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    chosen = _first_positional(words)
    for each in find_commands(chosen):
        subparser = commands.add_parser(
            each.name,
            help=each.summary.replace("%", "%%"),
            description=each.description,
            parents=[shared],
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if chosen not in _HELP:  # The list of commands shows none of their options.
            each.add_options(subparser)
        subparser.set_defaults(run=each.run, command=each.name)
    return parser


def _first_positional(words: Sequence[str]) -> str:
    rest = iter(words)
    for word in rest:
        if word in ("--home", "--agent", "--user", "--url", "--set"):
            next(rest, None)
        elif not word.startswith("-") or word in _HELP:
            return word
    return ""


if __name__ == "__main__":
    sys.exit(main())
