"""The text of docs/api.md, from the signatures and docstrings of the public API."""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from typing import Any, get_type_hints, is_typeddict

import rlm_memory
from rlm_memory import arguments, errors

PUBLIC = {
    "rlm_memory": [name for name in rlm_memory.__all__ if not name.endswith("Error")],
    "rlm_memory.arguments": [
        k for k, v in vars(arguments).items() if is_typeddict(v) and k[0] != "_"
    ],
    "rlm_memory.errors": [name for name in vars(errors) if name.endswith("Error")],
    "rlm_memory.harness_bridges.adapter": ["Bridge", "Conversation"],
    "rlm_memory.harness_bridges.tools": ["Toolbox", "ToolResult"],
    "rlm_memory.harness_bridges.claude": ["ClaudeMemory"],
    "rlm_memory.harness_bridges.langgraph": ["MemoryMiddleware", "LangGraphStore", "memory_tools"],
    "rlm_memory.harness_bridges.openai_agents": ["MemoryRunner"],
    "rlm_memory.harness_bridges.pydantic_ai": ["MemoryCapability"],
}


def api() -> str:
    parts = []
    for path, exported in PUBLIC.items():
        parts.append(f"## `{path}`")
        for name in exported:
            parts += _entries(name, getattr(import_module(path), name))
    return "\n\n".join(parts)


def _entries(name: str, value: Any) -> list[str]:
    """A function, or a class with the members that have a docstring and are not internal."""
    parts = [f"### {name}", _described(name, value)]
    ours = [
        k for k in getattr(value, "__mro__", ()) if k.__module__.startswith("rlm_memory.harness")
    ]
    kinds = [*ours[::-1], value] if inspect.isclass(value) else []
    members = {key: item for kind in kinds for key, item in vars(kind).items()}
    for member, function in ((key, getattr(item, "fget", item)) for key, item in members.items()):
        if member[0] == "_" or not inspect.isfunction(inspect.unwrap(function)):
            continue
        about = inspect.cleandoc(function.__doc__ or "Internal.")
        if not about.startswith("Internal."):
            plain = isinstance(members[member], property)
            parts += [f"#### {name}.{member}", about if plain else _described(member, function)]
    return [part for part in parts if part]


def _described(name: str, value: Any) -> str:
    about = inspect.cleandoc(value.__doc__ or "")
    if is_typeddict(value) or "__dataclass_fields__" in vars(value):
        fields = get_type_hints(value) if is_typeddict(value) else value.__dataclass_fields__
        listed = ", ".join(f"`{field}`" for field in fields if field[0] != "_")
        return f"{about}\n\n{'Keys' if is_typeddict(value) else 'Fields'}: {listed}."
    if inspect.isclass(value) and issubclass(value, Exception):
        return f"{about} A kind of {' and '.join(f'`{b.__name__}`' for b in value.__bases__)}."
    return f"`{_signature(name, value)}`\n\n{about}".strip()


def _signature(name: str, value: Any) -> str:
    """As it is written in the source, where the annotations have their short names."""
    function = inspect.unwrap(value.__init__ if inspect.isclass(value) else value)
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    node.args.args = [each for each in node.args.args if each.arg not in ("self", "cls")]
    returns = "" if inspect.isclass(value) else f" -> {ast.unparse(node.returns)}"
    text = re.sub(r"(?:(?<=: )|(?<=-> ))'(.*?)'", r"\1", f"({ast.unparse(node.args)}){returns}")
    return f"{'await ' * isinstance(node, ast.AsyncFunctionDef)}{name}{text}"
