"""`rlm-memory eval NAME` and `rlm-memory bench NAME`. Only the one that is named is imported."""

import os
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Collection
from importlib import import_module
from inspect import getdoc

from rlm_memory.errors import InputError, suggest
from rlm_memory.evals.figures import table
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import shared_options

# Each eval is a function of its own name in one of these modules. It adds its options to the
# parser that it is given, and its docstring is its help.
_MODULES = {
    "conflicts": "conflicts",
    "injection": "injection",
    "longcontext.commands": "beam-qa browsecomp jsonl locomo-qa longbench longmemeval "
    "needle needles oolong oolong-pairs",
    "plumbing.checks": "plumbing",
    "retrieval.commands": "beam locomo ranking",
    "retrieval.languages": "languages",
}
EVALS = dict(sorted((name, module) for module in _MODULES for name in _MODULES[module].split()))
BENCHMARKS = (
    "calls",
    "durability",
    "embedding",
    "growth",
    "hooks",
    "import",
    "lifecycle",
    "loop",
    "named",
    "pages",
    "postgres",
    "sandbox",
    "search",
    "server",
    "users",
)


class EvalParser(ArgumentParser):
    """Parses the words after the name of an eval or a benchmark."""

    def __init__(self, command: str, description: str | None, outer: Namespace) -> None:
        super().__init__(
            f"rlm-memory {command}",
            description=description,
            parents=[shared_options()],
            formatter_class=RawDescriptionHelpFormatter,
        )
        self._outer = outer

    def parse(self) -> Namespace:
        shared = {
            key: getattr(self._outer, key) for key in ("home", "agent", "user", "set", "json")
        }
        args = self.parse_args(self._outer.options, Namespace(**shared))
        self._outer.json = args.json  # The caller prints errors, and must know how.
        # Their stores are throwaway ones, which must never land on the user's own server.
        os.environ.pop("RLM_MEMORY_DATABASE", None)
        args.set = [*args.set, "database=none"]
        return args


def run_eval(args: Namespace) -> int | None:
    _check("eval", args.name, EVALS)
    module = import_module(f"rlm_memory.evals.{EVALS[args.name]}")
    function = getattr(module, args.name.replace("-", "_"))
    status: int | None = function(EvalParser(f"eval {args.name}", getdoc(function), args))
    return status


def run_benchmarks(args: Namespace) -> None:
    """The one that is named, or else all."""
    data, tables = {}, []
    for name in [args.name] if args.name else BENCHMARKS:
        _check("bench", name, BENCHMARKS)
        module = import_module(f"rlm_memory.evals.benchmarks.{name}")
        module.configure(parser := EvalParser(f"bench {name}", module.__doc__, args))
        print(f"benchmark: {name}", file=sys.stderr)
        figures = module.run(parser.parse())
        data[name] = [figure.to_dict() for figure in figures]
        tables.append(f"## {name}\n\n{table(figures)}")
    emit(args, data, "\n\n".join(tables))


def _check(command: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"unknown {command} {name!r}. {suggest(name, known)}")
