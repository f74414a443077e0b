"""Kernel specs installed by version 0.1.0 run this module, so it must stay at this path."""

from rlm_memory.harness_bridges.cli.kernel import main

if __name__ == "__main__":
    main()
