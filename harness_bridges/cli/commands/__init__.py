"""The commands, a module for each subject, and what they share.

A command is a function `NAME_command(args)` under `@command`, and its docstring is its help. It
imports heavy packages in its body, because `--help` loads every module here.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from textwrap import dedent

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.cli.scope import SERVED

# Searched in this order, so the commands that hosts run most often start soonest.
_SUBJECTS = (
    *("hosts", "repls", "reading", "writing", "sessions", "maintenance"),
    *("erasing", "administration", "transfer", "projects", "models", "serving", "evals"),
)

Handler = Callable[[Namespace], int | None]
AddOptions = Callable[[ArgumentParser], None]


class Command:
    def __init__(self, run: Handler, add_options: AddOptions) -> None:
        self.run, self.add_options = run, add_options
        self.name = run.__name__.removesuffix("_command")
        self.summary, _, rest = (run.__doc__ or "").partition("\n")
        self.description = f"{self.summary}\n{dedent(rest)}"


def command(add_options: AddOptions = lambda parser: None) -> Callable[[Handler], Command]:
    """Declare a command. The function returns its exit status, or None for 0."""
    return lambda run: Command(run, add_options)


def find_commands(wanted: str = "") -> list[Command]:
    """The command of that name, loading no more modules than it takes; failing that, them all."""
    found = []
    for subject in _SUBJECTS:
        for each in vars(import_module(f"{__package__}.{subject}")).values():
            if isinstance(each, Command):
                if each.name == wanted:
                    return [each]
                found.append(each)
    return sorted(found, key=lambda each: each.name)


_LIMIT = 64 * 2**20


def text_or_stdin(word: str) -> str:
    if word != "-":
        return word
    return (served.stdin if (served := SERVED.get()) else read_text("-")).rstrip("\r\n")


def read_text(path: str) -> str:
    """`-` is standard input."""
    from rlm_memory.decoding import decode

    if path == "-":
        raw = sys.stdin.buffer.read(_LIMIT + 1)
    else:
        with Path(path).open("rb") as file:
            raw = file.read(_LIMIT + 1)
    if len(raw) > _LIMIT:
        raise InputError(f"{'standard input' if path == '-' else path} is over 64 MiB")
    return decode(raw)
