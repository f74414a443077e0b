"""What an import did, for a person and for a program."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from rlm_memory.text import counted

_MOST_KEPT = 1_000
_MOST_SHOWN = 10


@dataclass
class ImportSummary:
    id: str | None = None
    """What `undo_import` takes. None if nothing changed."""
    dry_run: bool = False
    resumed: bool = False
    added: int = 0
    updated: int = 0
    merged: int = 0
    known: int = 0
    """Stored by an earlier import, whether or not they have since been forgotten."""
    actions: int = 0
    """Tool calls that were new."""
    bad: int = 0
    problems: list[str] = field(default_factory=list)
    """The first thousand bad records, each with its file, line and cause."""
    warnings: list[str] = field(default_factory=list)
    formats: Counter[str] = field(default_factory=Counter)
    """How many files were read in each."""
    left_out: Counter[str] = field(default_factory=Counter)
    skipped_files: dict[str, str] = field(default_factory=dict)
    """From name to reason."""

    def count(self, outcome: str) -> None:
        setattr(self, outcome, getattr(self, outcome) + 1)

    def reject(self, message: str) -> None:
        self.bad += 1
        if len(self.problems) < _MOST_KEPT:
            self.problems.append(message)

    def to_dict(self) -> dict[str, Any]:
        return {k: dict(v) if isinstance(v, dict) else v for k, v in vars(self).items()}

    def problem_lines(self) -> list[str]:
        more = [f"and {self.bad - _MOST_SHOWN:,} more"] if self.bad > _MOST_SHOWN else []
        return self.problems[:_MOST_SHOWN] + more

    def text(self) -> str:
        verb = (
            "Would import"
            if self.dry_run
            else "Resumed, and imported"
            if self.resumed
            else "Imported"
        )
        files = counted(self.formats.total(), "file")
        kinds = f" ({', '.join(self.formats)})" if self.formats else ""
        others = {
            "updated": self.updated,
            "merged with duplicates": self.merged,
            "already imported": self.known,
            "bad and skipped": self.bad,
        }
        rest = "".join(f", {count:,} {label}" for label, count in others.items() if count)
        added = counted(self.added, "memory", "memories")
        added += f" and {counted(self.actions, 'tool call')}" if self.actions else ""
        lines = [f"{verb} {added} from {files}{kinds}{rest}."]
        lines += [f"Left out {count:,}: {why}." for why, count in self.left_out.most_common()]
        for why, count in Counter(self.skipped_files.values()).most_common(_MOST_SHOWN):
            first = next(name for name, reason in self.skipped_files.items() if reason == why)
            lines.append(f"Skipped {first}{f' and {count - 1:,} more' * (count > 1)}: {why}.")
        if self.id:
            lines.append(f"To take it back: rlm-memory import --undo {self.id}")
        return "\n".join(lines)
