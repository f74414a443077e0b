"""A hook that fails says nothing to the model, so the failure is kept where the user can see it."""

from contextlib import suppress

from rlm_memory.clock import now
from rlm_memory.errors import RLMMemoryError
from rlm_memory.files import write_whole
from rlm_memory.home import user_path
from rlm_memory.settings import Settings

_FILE = "last-hook-failure.txt"


def record(settings: Settings, hook: str, error: Exception) -> None:
    import logging

    ours = isinstance(error, RLMMemoryError | OSError)
    logging.getLogger("rlm_memory.bridges").warning(
        "%s failed: %s", hook, error, exc_info=None if ours else error
    )
    with suppress(RLMMemoryError, OSError):
        line = f"{now():%Y-%m-%d %H:%M} UTC, {hook}: {type(error).__name__}: {error}"
        write_whole(user_path(settings) / _FILE, ascii(line[:1000])[1:-1])


def last(settings: Settings) -> str | None:
    path = user_path(settings) / _FILE
    return path.read_text(encoding="utf-8") if path.exists() else None
