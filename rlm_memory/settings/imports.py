"""The `[imports]` section: watched folders."""

from dataclasses import dataclass

from rlm_memory.fields import Section, setting


@dataclass(frozen=True)
class ImportSettings(Section):
    watch: tuple[str, ...] = setting(
        (), "Folders to keep indexed for every user. `rlm-memory watch` adds one for one user."
    )
    scan_minutes: float = setting(
        30.0, "How often a resident process looks at the watched folders.", minimum=0.01
    )
