"""The benchmark's scripted model, in a process of its own so that it takes no client's time."""

import multiprocessing
import random
import threading
import zlib
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Self

from rlm_memory.evals.loopback import HttpFailure, LoopbackModel, rows_in
from rlm_memory.models import Message

LABELS = ["description", "entity", "abbreviation", "human", "location", "number"]


def label_of(row: str) -> str:
    """Arbitrary, but fixed by the row, so that a lost or shifted result shows."""
    return LABELS[zlib.crc32(row.encode()) % len(LABELS)]


@dataclass(frozen=True)
class Counts:
    calls: int
    tokens: int
    faults: int
    connections: int


class _Script:
    def __init__(self, fault_share: float) -> None:
        self._every = round(1 / fault_share) if fault_share else 0
        self._random = random.Random(0)
        self._lock = threading.Lock()
        self._calls = self.faults = 0

    def __call__(self, messages: list[Message]) -> str | HttpFailure:
        lines = [f'{number}: "{label_of(row)}"' for number, row in rows_in(messages).items()]
        reply = "\n".join(lines) or label_of(messages[-1]["content"].rpartition("\n")[2])
        with self._lock:
            self._calls += 1
            if not self._every or self._calls % self._every:
                return reply
            self.faults += 1
            faults: list[str | HttpFailure] = [
                HttpFailure(429, headers={"Retry-After": "0.2"}),
                "Sorry, I cannot help with that.",
                HttpFailure(429),
                reply[: self._random.randrange(len(reply))],
                reply.replace('"', '"not a '),
            ]
            return faults[self.faults % len(faults)]


def _serve(pipe: Connection, fault_share: float, latency: float) -> None:
    script = _Script(fault_share)
    with LoopbackModel(script, latency=latency, record=False) as model:
        pipe.send(model.api_base)
        while pipe.recv():
            pipe.send(Counts(model.calls, model.tokens, script.faults, model.connections))


class Server:
    def __init__(self, fault_share: float = 0.0, latency: float = 0.1) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawn.Pipe()
        self._process = spawn.Process(
            target=_serve, args=(theirs, fault_share, latency), daemon=True
        )
        self._process.start()
        theirs.close()
        self.api_base: str = self._pipe.recv()

    def counts(self) -> Counts:
        self._pipe.send(True)
        counts: Counts = self._pipe.recv()
        return counts

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.send(False)
        self._process.join()
