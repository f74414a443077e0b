"""Named REPLs: Jupyter kernels that outlive the command which started them."""

from rlm_memory.harness_bridges.named.client import NamedRepl
from rlm_memory.repl.named.registry import RunningRepl, list_repls, stop, stop_all

__all__ = ["NamedRepl", "RunningRepl", "list_repls", "stop", "stop_all"]
