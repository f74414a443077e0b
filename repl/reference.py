"""Every name inside the REPL, read from its one declaration, for help, prompts and docs."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby

from rlm_memory.memory import FIELDS
from rlm_memory.repl.host.cell import Cell
from rlm_memory.repl.host.memory_functions import READING, WRITING, MemoryFunctions
from rlm_memory.repl.host_function import HostFunction, signature_of
from rlm_memory.repl.worker.toolkit import Toolkit

_IMPORTED = "pd, np, re, json, math, datetime, timedelta, timezone, Counter, defaultdict"
USER_FUNCTIONS = "The caller's functions"
"""The group of the host functions that bring their own `Name`, as the attribute `entry`."""
_GROUPS = {
    "Data": ("memories", "sessions", "actions", "context"),
    "Reading": ("grep", *READING),
    "Writing": (*WRITING, "save_function"),
    "Text": ("read_lines", "chunk", "count_tokens"),
    "Results": ("keep", "FINAL", "FINAL_VAR", "answer"),
    "Orientation": ("SHOW_VARS", "help", "more", _IMPORTED),
}
_VARIABLES = {
    "memories": (
        "A DataFrame of all current memories: id, content, type, created_at, speaker, role, "
        "session_id, seq, importance, tags, metadata and more.\n\n"
        "It is fresh at each cell, and columns that you add survive. Printing shows a few columns; "
        f"select others by name. All of them: {', '.join(FIELDS)}; and two that are computed, "
        "strength (importance after decay) and bucket (structural, potential or contextual)."
    ),
    "sessions": (
        "A DataFrame of the sessions: id, title, started_at, last_at, memories (a count).\n\n"
        "Also parent_id, project, status, ended_at and metadata. `id` is a memory's `session_id`."
    ),
    "actions": (
        "A DataFrame of agents' tool calls, oldest first: created_at, tool, command, path, ok, "
        "result_id (the output, in `memories`).\n\n"
        "Also id, session_id, project and arguments (JSON text). `ok` is missing for a call that "
        "was not seen to end. A patch has a row for each file."
    ),
    "context": (
        "The text, list or table that the caller passed, or None.\n\n"
        "A folder is a DataFrame with `path` and `text`. A file of tables is a DataFrame, or a "
        "dict of them; the tables within a folder or a document are in the dict `tables`. A PDF's "
        "text has a line `[page N]` before each page. `skipped` lists what was not read, and why."
    ),
    "answer": (
        'Another way to finish: set answer["content"], and answer["ready"] = True.\n\n'
        "The content counts as it stands when the cell ends."
    ),
    _IMPORTED: "Already imported. The rest of the standard library's computing modules can be.",
}


@dataclass(frozen=True)
class Name:
    name: str
    signature: str
    """Such as `around(id, n=2)`. For a variable, its name."""
    doc: str
    group: str

    @property
    def summary(self) -> str:
        """The first paragraph of `doc`, on one line."""
        return " ".join(self.doc.partition("\n\n")[0].split())


def names(
    functions: Iterable[HostFunction] = (), *, store: bool = True, read_only: bool = False
) -> list[Name]:
    """What a `Sandbox` made with these arguments offers, in the order to teach it."""
    hidden: tuple[str, ...] = () if store else ("memories", "sessions", "actions", *READING)
    hidden += _GROUPS["Writing"] if read_only or not store else ()
    own = [name for name in _own_names() if name.name not in hidden]
    given = [
        getattr(each, "entry", None) or _declared(inspect.unwrap(each), "Sub-calls")
        for each in functions
    ]
    last = next(place for place, name in enumerate(own) if name.group == "Results")
    return [*own[:last], *given, *own[last:]]


def contents(offered: Iterable[Name]) -> str:
    """What `help()` prints."""
    lines = []
    for group, members in groupby(offered, lambda name: name.group):
        lines += [f"# {group}", *(f"{name.signature}: {name.summary}" for name in members)]
    return "\n".join([*lines, "help(name) says more."])


@cache
def _own_names() -> tuple[Name, ...]:
    def entry(name: str, group: str) -> Name:
        if name in _VARIABLES:
            return Name(name, name, _VARIABLES[name], group)
        owner = next(each for each in (Toolkit, MemoryFunctions, Cell) if name in vars(each))
        return _declared(getattr(owner, name), group)

    return tuple(entry(name, group) for group, members in _GROUPS.items() for name in members)


@lru_cache(maxsize=128)
def _declared(function: HostFunction, group: str) -> Name:
    return Name(function.__name__, signature_of(function), inspect.getdoc(function) or "", group)
