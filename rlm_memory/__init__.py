"""Persistent memory for AI agents that they query by writing Python.

The names in `__all__` are the public API. They load on first use, because hooks and `--help`
cannot afford pandas, LanceDB or litellm.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlm_memory.answer import Answer
    from rlm_memory.budget import Budget, Usage
    from rlm_memory.errors import RLMMemoryError
    from rlm_memory.memory import Hit, Memory
    from rlm_memory.memory_repl import Repl
    from rlm_memory.memory_store import MemoryStore
    from rlm_memory.rlm import RLM

__version__ = "0.2.0"
__all__ = [
    "RLM",
    "Answer",
    "Budget",
    "Hit",
    "Memory",
    "MemoryStore",
    "RLMMemoryError",
    "Repl",
    "Usage",
]

_MODULES = {
    "Answer": "answer",
    "Budget": "budget",
    "Hit": "memory",
    "Memory": "memory",
    "MemoryStore": "memory_store",
    "RLM": "rlm",
    "RLMMemoryError": "errors",
    "Repl": "memory_repl",
    "Usage": "budget",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext rlm_memory` calls."""
    import_module(f"{__name__}.harness_bridges.ipython").register(shell)
