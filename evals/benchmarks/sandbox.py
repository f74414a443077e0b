"""Time the REPL beside stock ipykernel, over a large store and a large context, and seek leaks."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from rlm_memory import MemoryStore, Repl
from rlm_memory.errors import SandboxError
from rlm_memory.evals.figures import Figure
from rlm_memory.settings import Settings
from rlm_memory.settings.loading import load_settings
from rlm_memory.tokens import count_tokens

_PARTS = ("kernel", "table", "context", "leaks")
_WORDS = (
    "the a of to and we it is was moved tea project deadline Oslo review friend weekend bought "
    "decided running meeting budget painting library holiday garden release concert because never"
)
_CELLS = ("x = {n}", "x + {n}", "print(x)", "total = sum(range({n}))")
_BATCH = 20_000
_IDLE_SECONDS = 3


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--only", choices=_PARTS, action="append", help="run just this part")
    parser.add_argument("--memories", type=int, default=500_000)
    parser.add_argument("--tokens", type=int, default=10_000_000)
    parser.add_argument("--repls", type=int, default=1_000)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the large store")


def run(args: Namespace) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        settings = load_settings(Path(folder, "empty"))
        Repl(settings=settings).close()  # From here on the template is warm.
        parts: dict[str, Callable[[], list[Figure]]] = {
            "kernel": lambda: _beside_ipykernel(settings),
            "table": lambda: _large_table(args.keep or Path(folder, "large"), args.memories),
            "context": lambda: _large_context(settings, args.tokens),
            "leaks": lambda: _leaks(settings, args.repls),
        }
        return [figure for name in args.only or _PARTS for figure in parts[name]()]


def _beside_ipykernel(settings: Settings) -> list[Figure]:
    starts, ours, theirs, ours_rested, theirs_rested = [], [], [], [], []
    our_starts = []
    for _ in range(3):
        our_starts += [_first_cell("1 + 1", "2", settings=settings) for _ in range(15)]
        began = time.perf_counter()
        with _ipykernel() as execute:
            execute("1 + 1")
            starts.append(_since(began))
            with Repl(settings=settings) as repl:
                for _ in range(3):  # In turns, so that both meet the same load.
                    theirs.append(_per_cell(execute))
                    ours.append(_per_cell(lambda code: _checked(repl, code)))
                    theirs_rested += _after_thinking(execute)
                    ours_rested += _after_thinking(lambda code: _checked(repl, code))
    start, our_start, cell, our_cell = map(statistics.median, (starts, our_starts, theirs, ours))
    rested, our_rested = map(statistics.median, (theirs_rested, ours_rested))
    return [
        Figure("ipykernel: start and first cell", start, "ms"),
        Figure("REPL: start and first cell", our_start, "ms"),
        Figure("Start, as a share of ipykernel's", our_start / start, at_most=0.015),
        Figure("ipykernel: back-to-back cells", cell, "ms"),
        Figure("REPL: back-to-back cells, with rollback", our_cell, "ms"),
        Figure("Cell, as a share of ipykernel's", our_cell / cell, at_most=1),
        Figure("ipykernel: a cell after 100 ms of thinking", rested, "ms"),
        Figure("REPL: a cell after 100 ms of thinking", our_rested, "ms"),
        Figure("That cell, as a share of ipykernel's", our_rested / rested, at_most=0.25),
        Figure("A new process: import, template and first cell", _cold(settings.home), "ms"),
    ]


@contextmanager
def _ipykernel() -> Iterator[Callable[[str], object]]:
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    # With no folders to look in, this finds only the stock kernel of this Python.
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.start_kernel(stderr=subprocess.DEVNULL)
    client = manager.blocking_client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        yield lambda code: client.execute_interactive(code, output_hook=lambda _: None)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def _per_cell(execute: Callable[[str], object]) -> float:
    """The mean, so that work put off until after a reply is paid for by the next cell."""
    cells = [cell.format(n=n) for n in range(10) for cell in _CELLS]
    began = time.perf_counter()
    for cell in cells:
        execute(cell)
    return _since(began) / len(cells)


def _after_thinking(execute: Callable[[str], object]) -> list[float]:
    times = []
    for cell in _CELLS:
        time.sleep(0.1)
        began = time.perf_counter()
        execute(cell.format(n=7))
        times.append(_since(began))
    return times


def _cold(home: Path) -> float:
    code = "import rlm_memory; assert rlm_memory.Repl().run('1 + 1').ok"
    times = []
    for _ in range(3):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], env={"RLM_MEMORY_HOME": str(home)}, check=True)
        times.append(_since(began))
    return statistics.median(times)


def _large_table(home: Path, size: int) -> list[Figure]:
    with MemoryStore(home, settings={"search.semantic": False}) as store:
        _fill(store, size)
        size = store.count()
        for path, _ in _snapshots(home):
            path.unlink()
        opens = [_first_cell("len(memories)", str(size), store) for _ in range(8)]
        idle = _idle_megabytes("len(memories)", store)
        files = _snapshots(home)
        with Repl(store) as repl:
            _checked(repl, "len(memories)")
            refreshes = []
            for added in range(1, 6):
                store.add(f"One more, at {time.time_ns()}")
                refreshes.append(_timed(repl, "len(memories)", str(size + added)))
            time.sleep(_IDLE_SECONDS)
            woken = _timed(repl, "len(memories)", str(size + 5))
            scan = _timed(repl, r"len(grep(r'\bconcert in Oslo 7\b'))")
        changed = _idle_megabytes("len(memories)", store)
        return [
            Figure(f"First opening of {size:,} memories", opens[0], "ms", 2_000),
            Figure("Opening again, to `len(memories)`", statistics.median(opens[1:]), "ms", 250),
            Figure("The next cell after one new memory", statistics.median(refreshes), "ms"),
            Figure("The next cell after an idle spell", woken, "ms"),
            Figure("Snapshots written for those", len(_snapshots(home) - files), at_most=0),
            Figure("`grep` over them all", scan, "ms"),
            Figure("Private memory of an idle REPL", _idle_megabytes("1 + 1", store), "MB", 25),
            Figure("The same, with the large table open", idle, "MB", at_most=25),
            Figure("The same, once rows have changed since the snapshot", changed, "MB", 20),
        ]


def _fill(store: MemoryStore, size: int) -> None:
    chance = random.Random(0)
    for start in range(store.count(), size, _BATCH):
        store.add_many(
            {
                "content": f"{_sentence(chance)} {n}",
                "speaker": ("Ada", "Bo")[n % 2],
                "session_id": f"s{n // 40}",
                "created_at": 1_600_000_000 + 300 * n,
                "metadata": {"ref": n},
            }
            for n in range(start, min(size, start + _BATCH))
        )


def _snapshots(home: Path) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_mtime_ns) for path in home.rglob("*.arrow")}


def _idle_megabytes(code: str, store: MemoryStore) -> float:
    """What the worker and its standby add: their share of memory that no file backs."""
    before = _anonymous_bytes()
    with Repl(store) as repl:
        _checked(repl, code)
        time.sleep(_IDLE_SECONDS)
        return (_anonymous_bytes() - before) / 2**20


def _anonymous_bytes() -> int:
    total = 0
    for process in psutil.Process().children(recursive=True):
        for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines():
            total += int(line.split()[1]) * 1024 if line.startswith("Pss_Anon") else 0
    return total


def _large_context(settings: Settings, tokens: int) -> list[Figure]:
    chance = random.Random(0)
    figures = []
    for kind, ending in (("ASCII", ".\n"), ("not ASCII", " — café.\n")):
        block = "".join(_sentence(chance) + ending for _ in range(2_000))
        text = block * -(-tokens // count_tokens(block))
        size = str(len(text))
        times = [_first_cell("len(context)", size, None, text, settings=settings) for _ in range(7)]
        name = f"A REPL with {tokens:,} tokens of context ({kind}), to its first cell"
        figures.append(Figure(name, statistics.median(times), "ms", at_most=60))
    return figures


def _leaks(settings: Settings, repls: int) -> list[Figure]:
    def held() -> tuple[int, int]:
        time.sleep(0.3)
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return len(processes), sum(process.num_fds() for process in processes)

    before = held()
    for n in range(repls):
        _first_cell(f"{n}", f"{n}", settings=settings)
    after = held()
    return [
        Figure(f"Processes left by {repls:,} REPLs", after[0] - before[0], at_most=0),
        Figure("Descriptors left", after[1] - before[1], at_most=0),
    ]


def _first_cell(code: str, expected: str, *arguments: Any, **options: Any) -> float:
    began = time.perf_counter()
    with Repl(*arguments, **options) as repl:
        _checked(repl, code, expected)
        return _since(began)


def _timed(repl: Repl, code: str, expected: str | None = None) -> float:
    began = time.perf_counter()
    _checked(repl, code, expected)
    return _since(began)


def _checked(repl: Repl, code: str, expected: str | None = None) -> None:
    result = repl.run(code)
    if not result.ok or expected not in (None, result.output):
        raise SandboxError(f"the benchmark's cell {code!r} gave: {result.text()}")


def _sentence(chance: random.Random) -> str:
    return " ".join(chance.choices(_WORDS.split(), k=chance.randint(8, 40)))


def _since(began: float) -> float:
    return (time.perf_counter() - began) * 1000
