"""Files that several processes share: replacing one in a single step, and locking."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlm_memory.home import make_private


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty private file beside `path`, which takes its place if the block succeeds.

    Readers see the old file or the new one, never a part of it.
    """
    draft = path.with_name(f".{os.urandom(6).hex()}.partial")
    draft.touch(0o600, exist_ok=False)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    """Replace a text file in a single step, making its private folder if need be."""
    make_private(path.parent)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def remove_folder(folder: Path) -> None:
    import shutil

    # A process that is still writing there can make the first pass fail.
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock is held, against threads and processes. Death releases it."""
    from filelock import FileLock, Timeout  # It imports asyncio, which most hooks never need.

    lock = FileLock(path, mode=0o600)
    try:
        lock.acquire(blocking=wait, poll_interval=0.01)
    except Timeout:
        held = False
    else:
        held = True
    try:
        yield held
    finally:
        lock.release()
