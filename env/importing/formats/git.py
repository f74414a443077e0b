"""A git repository's commits: each a memory, with a row of `actions` for each path it changed."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import islice, takewhile

from rlm_memory.env import actions
from rlm_memory.env.importing.items import Called, Item, Notice, Record
from rlm_memory.env.importing.reading import Reading
from rlm_memory.env.importing.shapes import as_time, present
from rlm_memory.env.projects import project_of
from rlm_memory.env.redaction import redact
from rlm_memory.errors import InputError

# The flags also override what a repository's configuration could have git run or leave out.
_LOG = (
    *("log", "--ignore-missing", "HEAD", "--branches", "--reverse", "--date-order", "-z", "--root"),
    *("--name-only", "--no-renames", "--no-show-signature", "--no-ext-diff", "--no-textconv"),
    *("--no-notes", "--no-color", "--encoding=UTF-8", "--format=%x00%H%x00%aN%x00%aI%x00%B", "--"),
)
_PATHS_IN_TEXT, _PATHS_IN_METADATA = 20, 1000


def read(reading: Reading) -> Iterator[Item]:
    """Anyone may have written a commit's message, so none is trusted."""
    root = os.path.realpath(reading.source.path)
    project = project_of(root)
    try:
        fields = _log(root)
        next(fields, None)
        while len(head := list(islice(fields, 4))) == 4:
            paths = [path.removeprefix("\n") for path in takewhile(bool, fields)]
            yield from _commit(head, paths, root, project)
    except InputError as error:
        if reading.options.format:
            raise
        yield Notice(f"its commits were not read: {error}")


def _commit(head: list[str], paths: list[str], root: str, project: str | None) -> Iterator[Item]:
    commit, author, date, message = head
    more = f" and {len(paths) - _PATHS_IN_TEXT:,} more" * (len(paths) > _PATHS_IN_TEXT)
    changed = f", changing {', '.join(paths[:_PATHS_IN_TEXT])}{more}" * bool(paths)
    shared = present(origin=f"git:{commit}", created_at=as_time(date), project=project)
    fields = present(
        content=redact(f"{message.strip()}\n\nCommit {commit[:10]}{changed}".strip()),
        type="episode",
        speaker=author,
        source="git",
        trusted=False,
        metadata={"commit": commit, "paths": paths[:_PATHS_IN_METADATA]},
    )
    yield Record(0, fields | shared)
    call = {
        "role": "action",
        "tool": "git",
        "arguments": {"command": f"git commit {commit[:10]}"},
        "paths": [os.path.join(root, path) for path in paths],
        "ok": True,
        "result": shared["origin"],
    }
    yield Called(0, actions.cleaned(call | shared))


def _log(root: str) -> Iterator[str]:
    """The fields of git's output. An empty one comes before each commit."""
    # Inside one of git's hooks these name the repository that ran it.
    environment = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    with tempfile.TemporaryFile() as output:
        try:
            ran = subprocess.run(
                ["git", "-C", root, *_LOG],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                env=environment,
                check=False,
            )
        except FileNotFoundError:
            raise InputError("git is not installed") from None
        if ran.returncode:
            raise InputError(ran.stderr.decode(errors="replace").strip().partition("\n")[0])
        output.seek(0)
        rest = b""
        while block := output.read(1 << 20):
            *fields, rest = (rest + block).split(b"\0")
            yield from (field.decode(errors="replace") for field in fields)
