"""Every error that the package raises on purpose. A message names the cause and what to do."""

from collections.abc import Iterable


class RLMMemoryError(Exception):
    """The base of them all. The command line shows these without a traceback."""


class ConfigError(RLMMemoryError, ValueError):
    """A setting is unknown or out of range, or an optional package is missing."""


class InputError(RLMMemoryError, ValueError):
    """An argument, a record or a file is malformed, or past a stated limit."""


class NotFoundError(RLMMemoryError, LookupError):
    """No such memory, session, change or REPL in this user's scope."""


class PermissionDeniedError(RLMMemoryError):
    """The host did not grant this, as with a write from a read-only REPL."""


class StoreError(RLMMemoryError):
    """The store cannot be opened, read or written."""


class ConflictError(StoreError):
    """Another writer changed the memory first. Nothing was written."""


class EmbedderError(RLMMemoryError):
    """The embedder cannot be loaded or reached."""


class SandboxError(RLMMemoryError):
    """The sandbox did not start, failed its own probe, or is closed."""


class ModelError(RLMMemoryError):
    """A model call failed for good, or no model is configured."""


class BudgetExceededError(ModelError):
    """A call was refused because it could overspend. `limit` names the budget's field."""

    def __init__(self, message: str, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit


class CancelledError(RLMMemoryError):
    """The caller stopped the work."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    from difflib import get_close_matches

    names = {each.lower(): each for each in sorted(known)}
    if nearest := get_close_matches(name.lower()[:200], names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    return f"Known: {', '.join(names.values())}."
