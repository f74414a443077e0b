"""`python -m rlm_memory`: the command line, for callers that know the interpreter and no PATH."""

from runpy import run_module

run_module("rlm_memory.harness_bridges.cli.main", run_name="__main__")
