"""LangGraph and LangChain: tools, middleware for capture and injection, and a `BaseStore`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlm_memory.harness_bridges import require

if TYPE_CHECKING:
    from rlm_memory.harness_bridges.langgraph.middleware import MemoryMiddleware
    from rlm_memory.harness_bridges.langgraph.store import LangGraphStore
    from rlm_memory.harness_bridges.langgraph.tools import memory_tools

__all__ = ["LangGraphStore", "MemoryMiddleware", "memory_tools"]

_MODULES = {"LangGraphStore": "store", "MemoryMiddleware": "middleware", "memory_tools": "tools"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    require("langchain" if name == "MemoryMiddleware" else "langgraph", "langgraph")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
