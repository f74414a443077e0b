"""The occasions on which a person found a memory not relevant, so that it is withheld on the like.

An occasion is a project and a prompt's subject words, each as four hex digits of a hash. That is
enough to compare two prompts, and too little to read one from, so a purge need not look for them.
They are kept in the memory's metadata, and so are logged, undone, exported and erased with it.
"""

import zlib

from rlm_memory.env.context.relevance import topics
from rlm_memory.env.records import NOT_RELEVANT
from rlm_memory.memory import Memory

_MOST_WORDS = 32


def occasion_of(project: str | None, prompt: str) -> str:
    """With no prompt, it is the start of a session."""
    words = sorted(map(_hashed, topics(prompt) or prompt.lower().split()))[:_MOST_WORDS]
    return f"{_hashed(project or '')}:{''.join(words)}"


def dismissals(memory: Memory) -> list[str]:
    found = memory.metadata.get(NOT_RELEVANT)
    return [each for each in found if isinstance(each, str)] if isinstance(found, list) else []


def is_withheld(memory: Memory, occasion: str) -> bool:
    """At a session's start, after any dismissal in its project. At a prompt, after one like it."""
    project, words = _parts(occasion)
    return any(
        4 * len(words & theirs) > len(words) + len(theirs) if words else project == where
        for where, theirs in map(_parts, dismissals(memory))
    )


def _parts(occasion: str) -> tuple[str, set[str]]:
    project, _, words = occasion.partition(":")
    return project, {words[at : at + 4] for at in range(0, len(words), 4)}


def _hashed(word: str) -> str:
    return f"{zlib.crc32(word.encode(errors='replace')) & 0xFFFF:04x}"
