"""Imports an upload in a process of its own, at low priority.

Reading a large file computes for minutes, which on a thread would slow every user's requests.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from typing import IO, Any

from rlm_memory import MemoryStore
from rlm_memory.env.importing.sources import Upload
from rlm_memory.env.importing.summary import ImportSummary
from rlm_memory.errors import RLMMemoryError, StoreError
from rlm_memory.settings import Settings

_NICENESS = 10


def import_upload(
    settings: Settings, name: str, file: IO[bytes], options: dict[str, Any]
) -> ImportSummary:
    """The child embeds nothing. The server's own embedder finds that work in the outbox."""
    settings = replace(settings, search=replace(settings.search, background=False))
    file.flush()
    with tempfile.TemporaryDirectory(prefix="rlm-memory-") as empty:
        child = subprocess.run(
            [sys.executable, "-m", __name__],
            input=pickle.dumps((settings, name, file.fileno(), options)),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A warning may quote the file, and the log must not.
            pass_fds=[file.fileno()],
            cwd=empty,
            env=os.environ | {"TMPDIR": empty},
            check=False,
        )
    if child.returncode:
        raise StoreError(
            f"the import's process ended with status {child.returncode}. What it stored is kept; "
            "send the file again to go on from there"
        )
    outcome: ImportSummary | RLMMemoryError = pickle.loads(child.stdout)
    if isinstance(outcome, RLMMemoryError):
        raise outcome
    return outcome


def _main() -> None:
    os.nice(_NICENESS)
    settings, name, descriptor, options = pickle.load(sys.stdin.buffer)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    outcome: ImportSummary | RLMMemoryError
    try:
        with MemoryStore(settings=settings) as store, open(descriptor, "rb") as file:
            file.seek(0)
            outcome = store.import_paths(Upload(name, file), **options)
    except RLMMemoryError as error:
        outcome = error
    pickle.dump(outcome, replies)
    replies.flush()


if __name__ == "__main__":
    _main()
