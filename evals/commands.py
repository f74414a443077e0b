"""`rlm-memory eval NAME` and `rlm-memory bench NAME`. Only the one that is named is imported."""

import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Collection
from importlib import import_module
from typing import Any

from rlm_memory.errors import InputError, suggest
from rlm_memory.evals.figures import table
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import shared_options

EVALS = (
    "beam",
    "beam-qa",
    "browsecomp",
    "conflicts",
    "injection",
    "jsonl",
    "locomo",
    "locomo-qa",
    "longbench",
    "longmemeval",
    "needle",
    "needles",
    "oolong",
    "oolong-pairs",
    "plumbing",
    "ranking",
)
BENCHMARKS = ("calls", "durability", "hooks", "import", "lifecycle", "named", "sandbox", "search")


def run_eval(args: Namespace) -> int | None:
    status: int | None = _run("eval", "suites", EVALS, args.name, args)
    return status


def run_benchmarks(args: Namespace) -> None:
    """The one that is named, or else all."""
    data, tables = {}, []
    for name in [args.name] if args.name else BENCHMARKS:
        print(f"benchmark: {name}", file=sys.stderr)
        figures = _run("bench", "benchmarks", BENCHMARKS, name, args)
        data[name] = [figure.to_dict() for figure in figures]
        tables.append(f"## {name}\n\n{table(figures)}")
    emit(args, data, "\n\n".join(tables))


def _run(command: str, package: str, names: Collection[str], name: str, args: Namespace) -> Any:
    if name not in names:
        raise InputError(f"unknown {command} {name!r}. {suggest(name, names)}")
    module = import_module(f"rlm_memory.evals.{package}.{name.replace('-', '_')}")
    parser = ArgumentParser(
        f"rlm-memory {command} {name}",
        description=module.__doc__,
        parents=[shared_options()],
        formatter_class=RawDescriptionHelpFormatter,
    )
    module.configure(parser)
    shared = {key: getattr(args, key) for key in ("home", "agent", "user", "set", "json")}
    own = parser.parse_args(args.options, Namespace(**shared))
    args.json = own.json
    return module.run(own)
