"""The commands that run benchmarks and evals. The `evals` package declares and runs each one."""

from argparse import REMAINDER, ArgumentParser, Namespace
from importlib import import_module
from typing import Any

from rlm_memory.harness_bridges.cli.commands import command


def _evals() -> Any:
    """Loaded by name, as a plug-in is, because `evals` is built on this package."""
    return import_module("rlm_memory.evals.commands")


def _bench_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help=", ".join(_evals().BENCHMARKS))
    parser.add_argument("options", nargs=REMAINDER, help="see `bench NAME --help`")


@command(_bench_options)
def bench_command(args: Namespace) -> None:
    """Measure speed against the targets and the peers. With no NAME, run every benchmark."""
    _evals().run_benchmarks(args)


def _eval_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=", ".join(_evals().EVALS))
    parser.add_argument("options", nargs=REMAINDER, help="see `eval NAME --help`")


@command(_eval_options)
def eval_command(args: Namespace) -> int | None:
    """Score search or long-context question answering."""
    status: int | None = _evals().run_eval(args)
    return status
