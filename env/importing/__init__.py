"""Brings histories into a store. docs/import.md describes the formats and the rules.

`run` takes each file through `sources` (finding and opening), `detection` (which format), a reader
in `formats` (records) and `storing` (checking and writing).
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlm_memory.env.importing.run import import_paths

__all__ = ["import_paths"]


def __getattr__(name: str) -> Any:
    # Loaded on demand, because capture hooks import the transcript readers and must start quickly.
    if name != "import_paths":
        raise AttributeError(name)
    from rlm_memory.env.importing.run import import_paths

    return import_paths
