"""Writers in other processes, to be run side by side or killed at random."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from rlm_memory import MemoryStore
from rlm_memory.settings.loading import variable_for


def start_writer(
    home: Path, name: str, writes: int = 0, semantic: bool = False, **settings: str
) -> "subprocess.Popen[str]":
    """A process that prints each word once it is stored and found. With no `writes`, for ever."""
    command = [sys.executable, "-m", __name__, str(home), name, str(writes), str(int(semantic))]
    variables = os.environ | {variable_for(key): value for key, value in settings.items()}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables)


def kill_writer(
    home: Path, name: str, chance: random.Random, semantic: bool = False, **settings: str
) -> list[str]:
    """Kill a writer at a random moment of its work. Returns the words that it had acknowledged."""
    with start_writer(home, name, 0, semantic, **settings) as writer:
        assert writer.stdout is not None
        first = writer.stdout.readline()
        time.sleep(chance.uniform(0, 0.5 if semantic else 0.05))
        writer.kill()
        lines = (first + writer.stdout.read()).split("\n")
    if not first:
        raise RuntimeError(f"the writer {name} failed before its first write")
    return lines[:-1]


def missing(store: MemoryStore, words: Iterable[str]) -> list[str]:
    """The words that keyword search does not find."""
    return [word for word in words if not _finds(store, word)]


def _finds(store: MemoryStore, word: str) -> bool:
    return any(word in hit.content for hit in store.search(word, 3, semantic=False, touch=False))


def _write(home: str, name: str, writes: int, semantic: bool) -> None:
    with MemoryStore(home, settings={"search.semantic": semantic}) as store:
        for number in range(writes) if writes else count():
            word = f"{name}x{number}x"
            if number % 3:
                store.add(f"note {word}")
            else:
                store.update(store.add(f"draft {number} by {name}").id, f"note {word}")
            if not _finds(store, word):
                raise RuntimeError(f"{word} was stored and is not found")
            if semantic and number % 5 == 0:
                store.sync()
            print(word, flush=True)


if __name__ == "__main__":
    _write(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4] == "1")
