"""What a cell gives back: as text for a model, and as JSON for a program."""

import base64
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from rlm_memory.budget import Usage
from rlm_memory.repl.wire.values import plain

Status = Literal["ok", "error", "timeout", "interrupted", "memory", "crash"]
LONGEST_DISPLAY = 200_000
_JSON_FIELDS = (
    "status",
    "output",
    "error",
    "buffer",
    "buffer_text",
    "echo",
    "change_id",
    "confined",
    "seconds",
)


class Kept(TypedDict):
    """One call of `keep`, as plain JSON data. `ids` cites memories that exist in this scope."""

    value: Any
    note: str | None
    ids: list[str]


class Display(str):
    """Output that a notebook can draw, in its place among the rest. Elsewhere it is its text."""

    table: Any = None
    """What `values.excerpt` gave in the jail, and so not to be trusted."""
    image: bytes | None = None


@dataclass(frozen=True)
class Final:
    """An answer, whole. Tables arrive as pandas objects. `ids` cites the memories in it."""

    value: Any
    ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class CellResult:
    status: Status = "ok"
    """After any but `ok` and `error`, `error` says if the variables were rolled back."""
    output: str = ""
    """What the cell printed, then `echo`. Past the limit, its head and tail."""
    error: str = ""
    buffer: list[Kept] = field(default_factory=list)
    """What this cell passed to `keep`."""
    usage: Usage = field(default_factory=Usage)
    final: Final | None = None
    """Set only by the cell that called `FINAL` or made `answer` ready."""
    notes: tuple[str, ...] = ()
    """What the sandbox has to say: writes committed or dropped, a rollback, a missing jail."""
    change_id: int | None = None
    """The change that holds this cell's writes, for `store.undo`."""
    confined: bool = True
    seconds: float = 0.0
    buffer_text: str = ""
    """The buffer as `text` shows it."""
    echo: str = ""
    """The last expression's value as text. `on_output` never receives it."""
    value: Any = field(default=None, repr=False, compare=False)
    """The last expression's value as data, if the cell ran with `rich=True` and it can cross."""
    images: tuple[bytes, ...] = field(default=(), repr=False)
    """The cell's matplotlib figures, as PNG."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    def text(self) -> str:
        """All that a model needs to read, within the output limit."""
        parts = [self.output.rstrip("\n"), self.buffer_text, self.error]
        parts += [f"[{note}]" for note in self.notes]
        if self.usage.calls or self.usage.cache_hits:
            parts.append(f"[sub-calls: {self.usage}]")
        return "\n".join(part for part in parts if part) or "[no output]"

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`. `from_dict` reads it back, with tables as lists of rows."""
        final = self.final and {"value": plain(self.final.value), "ids": list(self.final.ids)}
        return {
            "ok": self.ok,
            **{name: getattr(self, name) for name in _JSON_FIELDS},
            "usage": self.usage.to_dict(),
            "final": final,
            "notes": list(self.notes),
            "images": [base64.b64encode(image).decode() for image in self.images],
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "CellResult":
        final = values["final"]
        return cls(
            **{name: values[name] for name in _JSON_FIELDS},
            usage=Usage.from_dict(values["usage"]),
            final=final and Final(final["value"], tuple(final["ids"])),
            notes=tuple(values["notes"]),
            images=tuple(base64.b64decode(image) for image in values["images"]),
        )


@dataclass(frozen=True)
class Completion:
    """Each of `matches` could replace `code[start:end]`."""

    matches: tuple[str, ...]
    start: int
    end: int
