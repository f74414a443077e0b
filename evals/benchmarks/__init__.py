"""Speed benchmarks, one module each, listed in evals/commands.py.

Each has `configure(parser)` and `run(args) -> list[Figure]`; its docstring is its help.
"""
