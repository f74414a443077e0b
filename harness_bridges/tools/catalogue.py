"""Which tools a host offers, and how they are described."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rlm_memory.harness_bridges.tools import functions
from rlm_memory.harness_bridges.tools.tool import Tool, ToolResult, declare
from rlm_memory.settings import Settings

_Functions = tuple[Callable[..., ToolResult], ...]
_READING: _Functions = (functions.memory_search, functions.memory_recall, functions.memory_get)
_WRITING: _Functions = (functions.memory_store, functions.memory_update, functions.memory_forget)


def offered(
    settings: Settings, *, read_only: bool = False, prefix: str = "", writable: Sequence[str] = ()
) -> list[Tool]:
    """A model is told only of what it may use. `writable` names the shared users it may add to."""
    parts = ["repl", *["repl_writes"] * (not read_only), *["repl_calls"] * bool(settings.model)]
    about = "\n".join(map(prompt, parts))
    reading = (*_READING, functions.memory_ask) if settings.model else _READING
    writing = (*_WRITING, functions.memory_share) if writable else _WRITING
    return [
        declare(functions.memory_repl, writes=not read_only, prefix=prefix, description=about),
        *(declare(each, writes=False, prefix=prefix) for each in reading),
        *(declare(each, writes=True, prefix=prefix) for each in writing if not read_only),
    ]


def tool_names(prefix: str = "") -> list[str]:
    """Of every tool that `offered` can return for one user alone, whatever the settings."""
    every = (functions.memory_repl, *_READING, functions.memory_ask, *_WRITING)
    return [prefix + each.__name__ for each in every]


def instructions(prefix: str = "") -> str:
    """A few standing lines for a host's system prompt."""
    return prompt("instructions").format(prefix=prefix)


def skill(prefix: str = "") -> str:
    """A SKILL.md, for the hosts that load one on demand."""
    return prompt("SKILL").format(prefix=prefix) + "\n"


def prompt(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip()
