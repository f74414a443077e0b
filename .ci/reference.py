"""Writes the reference pages from the declarations in the code. `--check` only compares."""

import argparse
import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import MISSING, Field
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from api_reference import api

from rlm_memory.harness_bridges.cli.main import build_parser, command_names
from rlm_memory.repl.reference import names
from rlm_memory.settings.loading import KNOWN
from rlm_memory.subcalls.functions import declarations

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- The rest of this page is written by `make docs`. -->\n"


def configuration() -> str:
    parts = []
    for section, keys in groupby(KNOWN, lambda key: key.rpartition(".")[0]):
        rows = [
            f"| `{key.rpartition('.')[2]}` | {_default(KNOWN[key])} | {_meaning(KNOWN[key])} |"
            for key in keys
        ]
        title = f"`[{section}]`" if section else "Top level"
        parts.append("\n".join([f"## {title}\n", "| Key | Default | |", "|---|---|---|", *rows]))
    return "\n\n".join(parts)


def _default(spec: Field[Any]) -> str:
    value = spec.default if spec.default_factory is MISSING else spec.default_factory()
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{key} = {json.dumps(item)}" for key, item in value.items())
        return f"`{{{pairs}}}`"
    return "none" if value is None else f"`{json.dumps(value)}`"


def _meaning(spec: Field[Any]) -> str:
    doc: str = spec.metadata["doc"].replace("|", "\\|")
    choices = get_args(spec.type) if get_origin(spec.type) is Literal else ()
    if all(f"`{choice}`" in doc for choice in choices):
        return doc
    return f"{doc} One of {', '.join(f'`{choice}`' for choice in choices)}."


def commands() -> str:
    """argparse lays help out differently in each Python, so this reads its declarations."""
    parts = []
    for name in command_names():
        (chooser,) = [a for a in build_parser([name])._actions if isinstance(a.choices, dict)]
        parser = chooser.choices[name]
        own = [a for a in parser._actions if a.default != argparse.SUPPRESS]
        rows = [f"| `{_spelling(action)}` | {_help(action)} |" for action in own]
        table = "\n".join(["| | |", "|---|---|", *rows]) if rows else ""
        about = re.sub(r"^  (?=\S)", "    ", parser.description.strip(), flags=re.MULTILINE)
        parts.append(f"## {name}\n\n{about}\n\n{table}".strip())
    return "\n\n".join(parts)


def _spelling(action: argparse.Action) -> str:
    choices = "\\|".join(map(str, action.choices or ()))
    value = "" if action.nargs == 0 else action.metavar or choices or action.dest.upper()
    return f"{', '.join(action.option_strings)} {value}".strip()


def _help(action: argparse.Action) -> str:
    return ((action.help or "") % vars(action)).replace("|", "\\|")


def repl() -> str:
    parts = []
    for group, entries in groupby(names(declarations()), lambda name: name.group):
        parts += [f"## {group}", *(f"### `{each.signature}`\n\n{each.doc}" for each in entries)]
    return "\n\n".join(parts)


def main() -> int:
    stale = []
    pages = {"api": api, "configuration": configuration, "cli": commands, "repl": repl}
    for name, write in pages.items():
        page = DOCS / f"{name}.md"
        old = page.read_text("utf-8")
        new = f"{old.partition(MARK)[0]}{MARK}\n{write()}\n"
        if new != old and "--check" in sys.argv:
            stale.append(os.path.relpath(page))
        elif new != old:
            page.write_text(new, "utf-8")
    if stale:
        print(f"out of date, so run `make docs`: {', '.join(stale)}")
    return bool(stale)


if __name__ == "__main__":
    sys.exit(main())
