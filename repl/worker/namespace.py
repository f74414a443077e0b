"""A REPL's variables, and the names that it comes with."""

import builtins
import datetime
import json
import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from rlm_memory.errors import suggest
from rlm_memory.repl.worker import compiling, guards


class _Datetime(ModuleType):
    """Both the module and its class, since models write `datetime` for either."""

    def __getattr__(self, name: str) -> Any:
        return getattr(datetime if hasattr(datetime, name) else datetime.datetime, name)

    def __dir__(self) -> list[str]:
        return [*dir(datetime), *dir(datetime.datetime)]

    def __call__(self, *args: Any, **kwargs: Any) -> datetime.datetime:
        return datetime.datetime(*args, **kwargs)  # noqa: DTZ001

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, datetime.datetime)


_IMPORTED = {
    "pd": pd,
    "np": np,
    "re": re,
    "json": json,
    "math": math,
    "datetime": _Datetime("datetime"),
    "timedelta": datetime.timedelta,
    "timezone": datetime.timezone,
    "Counter": Counter,
    "defaultdict": defaultdict,
    "exit": sys.exit,
    "quit": sys.exit,
}


class Namespace:
    """The given names live among the builtins, so a variable can hide one but never destroy it."""

    def __init__(self, *, restricted: bool) -> None:
        module = sys.modules["__main__"] = ModuleType("__main__")
        self.variables = vars(module)
        self.helpers: dict[str, Callable[..., Any]] = {}
        self.builtins = guards.restricted_builtins() if restricted else dict(vars(builtins))
        self.builtins |= _IMPORTED
        self.builtins[guards.ATTRIBUTE_GUARD] = guards.attribute
        self.builtins[compiling.CALLABLE] = self._callable
        self.variables |= {"__builtins__": self.builtins, "answer": blank_answer()}
        self._context: list[Any] = []
        self.variables["context"] = None

    def give(self, name: str, helper: Callable[..., Any]) -> None:
        self.helpers[name] = self.builtins[name] = helper

    def give_context(self, context: Any) -> None:
        self._context = [context]
        self.variables["context"] = context

    def restore(self) -> list[str]:
        """Undo what a cell did to the given names, and say so.

        A plain word such as `chunk` or `links` makes a natural variable, and is left alone.
        """
        self.variables["__builtins__"] = self.builtins
        notes = []
        for name in [name for name in self.helpers if name in self.variables]:
            if not name.isalpha() or name.isupper() or self.variables[name] is None:
                del self.variables[name]
                notes.append(f"`{name}` is a built-in helper, and is back; use another name")
        if self._context and self.variables.get("context") is not self._context[0]:
            self.variables["context"] = self._context[0]
            notes.append("`context` is back to what was passed in; use another name")
        return notes

    def own(self) -> dict[str, Any]:
        """The variables that cells made."""
        return {
            name: value
            for name, value in self.variables.items()
            if not name.startswith("__")
            and not isinstance(value, ModuleType)
            and not (name == "context" and value is None)
            and not (name == "answer" and type(value) is dict and value == blank_answer())
        }

    def names(self) -> list[str]:
        return [name for name in {**self.builtins, **self.variables} if name.isidentifier()]

    def variable(self, name: str) -> Any:
        name = name.strip().strip("'\"`")
        if name not in self.variables:
            hint = suggest(name, self.own()) if self.own() else "No cell has made any yet."
            raise NameError(f"there is no variable {name!r}. {hint}")
        return self.variables[name]

    def _callable(self, name: str, value: Any) -> Any:
        return value if callable(value) else self.helpers[name]


def blank_answer() -> dict[str, Any]:
    return {"content": "", "ready": False}
