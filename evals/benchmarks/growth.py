"""Run each command and cell pattern at a usual size and at ten times it, and compare the costs.

Each is a whole process with embedding off, measured in CPU time and peak memory. `bench search`
and `bench embedding` cover vectors. Commands that need a model, or that serve, are left out.
"""

import json
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from rlm_memory.errors import SandboxError
from rlm_memory.evals import corpus
from rlm_memory.evals.figures import Figure, MeasuredCommand, measure_command

_FLAT, _LINEAR = 2, 12
_SETTINGS = (
    "search.semantic=false",
    "repl.restricted_python=false",
    "repl.timeout=600",
    "repl.max_writes=1000000",
)
_TEXT = "f'Parcel {n} went to depot {n % 7}'"
# The worker is no child of the command, so it has to report its own costs.
_OWN_COSTS = "import resource\nFINAL(list(resource.getrusage(resource.RUSAGE_SELF)[:3]))"
_READING_CELLS = {
    "`len(memories)`": "len(memories)",
    "`grep`": "grep('deadline|budget')",
    "a count by month": "memories.groupby(memories.created_at.dt.month).type.value_counts()",
    "`tags`": "memories.explode('tags').tags.value_counts()",
    "`sessions`": "len(sessions)",
    "`outline`": "outline('travel plans')",
    "`as_of`": "as_of('2024-01-01')",
}
_READS_BETWEEN = {
    "`memories`": "len(memories)",
    "`memory_search`": "memory_search(f'parcel {n}', 3)",
    "`memory_recall`": "memory_recall_recent(3)",
    "`around`, `versions` and `links`": "around(id), versions(id), links(id)",
}


class _Cost(NamedTuple):
    name: str
    most: int
    """How many times as much it may cost at ten times the size."""
    measured: MeasuredCommand


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--memories", type=int, default=5_000, help="the usual size of a store")


def run(args: Namespace) -> list[Figure]:
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        small, large = (_Trial(Path(folder, f"{n}x"), n * args.memories) for n in (1, 10))
        # In turns, so that both sizes meet the same load.
        for (name, most, one), (_, _, ten) in zip(small.costs(), large.costs(), strict=True):
            times = f"{one.cpu_seconds:.2f} to {ten.cpu_seconds:.2f} s"
            peaks = f"{one.peak_mb:.0f} to {ten.peak_mb:.0f} MB"
            print(f"{name}: {times}, {peaks}", file=sys.stderr)
            figures += [
                Figure(f"{name}: time, {times}", ten.cpu_seconds / one.cpu_seconds, "x", most),
                Figure(f"{name}: memory, {peaks}", ten.peak_mb / one.peak_mb, "x", most),
            ]
    return figures


class _Trial:
    """Everything at one size."""

    def __init__(self, folder: Path, size: int) -> None:
        self._folder, self._size = folder, size
        (folder / "project").mkdir(parents=True)

    def costs(self) -> Iterator[_Cost]:
        history = self._lines("history.jsonl", corpus.records(self._size))
        imported = self._command("import", history)
        yield _Cost("import", _LINEAR, imported)
        yield self._linear("import", history, name="import again")
        yield self._linear("maintain")
        yield from self._everyday()
        yield from self._hooks()
        for name, code in _READING_CELLS.items():
            yield self._cell(f"a cell with {name}", code)
        yield from self._whole_store()
        yield self._linear("import", "--undo", imported.output["id"], name="import --undo")
        yield self._linear("purge", "--everything", "--yes", name="purge --everything")
        yield from self._large_writes()

    def _everyday(self) -> Iterator[_Cost]:
        question = corpus.queries(1)[0]
        yield (added := self._flat("add", "The spare key is under the blue pot"))
        id = added.measured.output["id"]
        yield self._flat("get", id)
        yield self._flat("update", id, "The spare key is with the neighbour")
        yield self._flat("search", question)
        yield self._flat("recall", "--limit=20")
        yield self._flat("forget", id)
        yield (log := self._flat("log", "--limit=1"))
        yield self._flat("undo", str(log.measured.output[0]["id"]))
        yield self._flat("observe", "- [decision|c=0.9|i=0.8] We deploy on Tuesdays")
        yield self._linear("context", question)
        for words in (["wake"], ["checkpoint", "The report"], ["sleep", "The report"]):
            yield self._linear(*words, "--session=work")
        for name in ("recap", "recover", "sessions", "conflicts", "projects", "stats"):
            yield self._linear(name)

    def _hooks(self) -> Iterator[_Cost]:
        prompt = corpus.queries(2)[1]
        turn = {"type": "user", "uuid": "1", "message": {"role": "user", "content": prompt}}
        event = {
            "session_id": "hooked",
            "cwd": str(self._folder / "project"),
            "transcript_path": self._lines("hooked.jsonl", [turn]),
        }
        for name, fields in {
            "SessionStart": {"source": "startup"},
            "UserPromptSubmit": {"prompt": prompt},
            "Stop": {},
        }.items():
            given = json.dumps(event | fields | {"hook_event_name": name})
            yield _Cost(f"the {name} hook", _FLAT, self._command("hook", "claude", given=given))

    def _whole_store(self) -> Iterator[_Cost]:
        backup = str(self._folder / "backup.sqlite")
        yield self._linear("reflect", "--week=2024-W10")
        yield self._linear("doctor")
        yield self._linear("export", str(self._folder / "export.jsonl"))
        yield self._linear("backup", backup)
        yield self._linear("forget", "--about=budget", "--yes", name="forget --about")
        yield self._linear("purge", "--about=budget", "--yes", name="purge --about")
        yield self._linear("restore", backup)

    def _large_writes(self) -> Iterator[_Cost]:
        """Each goes to an empty store, so that only the job grows."""
        versions = (
            {"content": f"Reading {n}", "key": "meter", "created_at": 1_700_000_000 - 60 * n}
            for n in range(self._size // 5)
        )
        measured = self._command("import", self._lines("versions.jsonl", versions), home="keyed")
        yield _Cost("rows under one key, newest first", _LINEAR, measured)
        (notes := self._folder / "notes").mkdir()
        for n, text in enumerate(corpus.texts(self._size // 50)):
            (notes / f"{n}.md").write_text(text, "utf-8")
        yield _Cost("watch", _LINEAR, self._command("watch", str(notes), home="watched"))
        code = f"for n in range({self._size // 5}): memory_store({_TEXT})"
        yield self._cell("a cell that writes", code, "written")
        for place, (name, read) in enumerate(_READS_BETWEEN.items()):
            code = f"for n in range({self._size // 50}): id = memory_store({_TEXT}); {read}"
            yield self._cell(f"a cell that writes, with {name} between", code, f"between-{place}")

    def _flat(self, *words: str) -> _Cost:
        return _Cost(words[0], _FLAT, self._command(*words))

    def _linear(self, *words: str, name: str = "") -> _Cost:
        return _Cost(name or words[0], _LINEAR, self._command(*words))

    def _cell(self, name: str, code: str, home: str = "home") -> _Cost:
        host = self._command("run", f"{code}\n{_OWN_COSTS}", home=home)
        if not host.output["final"]:
            raise SandboxError(f"the benchmark's cell {code!r} gave: {host.output}")
        user, system, peak = host.output["final"]["value"]
        peak_mb = host.peak_mb + peak * (1 if sys.platform == "darwin" else 1024) / 1e6
        both = replace(host, cpu_seconds=host.cpu_seconds + user + system, peak_mb=peak_mb)
        return _Cost(name, _LINEAR, both)

    def _command(self, *words: str, home: str = "home", given: str = "") -> MeasuredCommand:
        settings = (f"--set={each}" for each in _SETTINGS)
        return measure_command(self._folder / home, *settings, *words, given=given)

    def _lines(self, name: str, records: Iterable[dict[str, Any]]) -> str:
        with (self._folder / name).open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(each, default=datetime.isoformat) + "\n" for each in records)
        return file.name
