"""The `[repl]` section: the sandbox and its limits."""

from dataclasses import dataclass
from typing import Literal

from rlm_memory.fields import Section, setting


@dataclass(frozen=True)
class ReplSettings(Section):
    timeout: float = setting(30.0, "Seconds that a cell may compute.", minimum=0.01)
    wait_timeout: float = setting(
        1800.0, "Seconds that a cell may wait for sub-calls, on top of `timeout`.", minimum=0.01
    )
    memory_mb: int = setting(2048, "Megabytes that a REPL may allocate.", minimum=32)
    max_processes: int = setting(
        6, "Processes in one REPL's jail. It needs three for itself.", minimum=3
    )
    code_chars: int = setting(200_000, "Characters of code in one cell.", minimum=1)
    output_chars: int = setting(10_000, "Characters that one cell shows.", minimum=500)
    max_writes: int = setting(10_000, "Memory writes in one cell.", minimum=0)
    jail: Literal["auto", "seccomp", "off"] = setting(
        "auto",
        "The operating system's boundary. `seccomp` does without Landlock. `off` lets code reach "
        "your files and network, and every result says so.",
    )
    restricted_python: bool = setting(True, "Refuse unsafe code early, with a readable message.")
    idle_timeout: float = setting(
        1800.0, "Seconds without a cell after which a named REPL exits.", minimum=0.1
    )
