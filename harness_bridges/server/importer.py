"""Imports an upload in a process of its own, at low priority.

Reading a large file computes for minutes, which on a thread would slow every user's requests.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any, cast

from rlm_memory import MemoryStore
from rlm_memory.env.importing.sources import Upload
from rlm_memory.env.importing.summary import ImportSummary
from rlm_memory.errors import RLMMemoryError, StoreError
from rlm_memory.settings import Settings

_NICENESS = 10


def import_upload(
    settings: Settings,
    name: str,
    file: IO[bytes],
    options: dict[str, Any],
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> ImportSummary:
    """The child embeds nothing. The server's own embedder finds that work in the outbox."""
    settings = replace(settings, search=replace(settings.search, background=False))
    file.flush()
    outcome: ImportSummary | RLMMemoryError | None = None
    with (
        tempfile.TemporaryDirectory(prefix="rlm-memory-") as empty,
        subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A warning may quote the file, and the log must not.
            pass_fds=[file.fileno()],
            cwd=empty,
            env=os.environ | {"TMPDIR": empty},
        ) as child,
        suppress(EOFError, OSError, pickle.UnpicklingError),  # Its status says that it died.
    ):
        with cast(IO[bytes], child.stdin) as request:
            pickle.dump((settings, name, file.fileno(), options), request)
        while isinstance(reply := pickle.load(cast(IO[bytes], child.stdout)), tuple):
            progress(*reply)
        outcome = reply
    if child.returncode or outcome is None:
        raise StoreError(
            f"the import's process ended with status {child.returncode}. What it stored is kept; "
            "send the file again to go on from there"
        )
    if isinstance(outcome, RLMMemoryError):
        raise outcome
    return outcome


def _main() -> None:
    os.nice(_NICENESS)
    settings, name, descriptor, options = pickle.load(sys.stdin.buffer)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr

    def send(reply: object) -> None:
        pickle.dump(reply, replies)
        replies.flush()

    try:
        with MemoryStore(settings=settings) as store, open(descriptor, "rb") as file:
            file.seek(0)
            send(store.import_paths(Upload(name, file), progress=lambda *at: send(at), **options))
    except RLMMemoryError as error:
        send(error)


if __name__ == "__main__":
    _main()
