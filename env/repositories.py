"""What tells one git repository from another, read from its files: a hook cannot afford git."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LONGEST_FILE = 256 * 1024
_REMOTE = r'(?im)^[ \t]*\[remote "([^"\n]*)"\][^\[]*?^[ \t]*url[ \t]*=[ \t]*"?([^"\n]+)'
_SUBMODULE = r'(?m)^[ \t]*path[ \t]*=[ \t]*"?([^"\n]*[^"\s])'
_COMMIT = r"(?!0{40})[0-9a-f]{40,64}"
# A pack's index starts with 8 bytes and 256 counts. The ids follow, sorted.
_FIRST_ID = 8 + 256 * 4


class Marks(NamedTuple):
    """Any may be missing, as in a repository that was made a moment ago."""

    remote: str | None = None
    """Its host and path, without credentials."""
    early_commit: str | None = None
    """The oldest commit that is cheap to find. Every later clone holds it."""
    inode: str | None = None
    """Of a file that git writes once. A move keeps it."""


class Repository:
    """The repository at `root`, or if that is a submodule, the outermost one around it."""

    def __init__(self, root: Path) -> None:
        while (outer := git_root(root.parent)) and outer != root and _is_submodule(root, outer):
            root = outer
        self._root = root
        self._folder = _linked_folder(root / ".git") or root / ".git"
        if not self._folder.exists():
            self._folder = root  # A bare one, reached through its worktree.

    def marks(self) -> Marks:
        return Marks(self._remote(), self._early_commit(), self._inode())

    def has_commit(self, commit: str | None) -> bool:
        if not commit or not re.fullmatch(_COMMIT, commit):
            return False
        objects = self._folder / "objects"
        loose = os.path.exists(objects / commit[:2] / commit[2:])
        return loose or any(_lists(index, commit) for index in objects.glob("pack/*.idx"))

    def _remote(self) -> str | None:
        urls = dict(reversed(re.findall(_REMOTE, _text(self._folder / "config"))))
        url = urls.get("origin") or next(reversed(urls.values()), "")
        return _address(url.strip(), self._root) if url.strip() else None

    def _early_commit(self) -> str | None:
        branch = _text(self._folder / "HEAD").removeprefix("ref:").strip()
        for name in ("logs/HEAD", branch, "packed-refs"):
            if found := re.search(_COMMIT, _text(self._folder / name, 1000)):
                return found[0]
        return None

    def _inode(self) -> str | None:
        try:
            status = (self._folder / "description").stat()
        except OSError:
            return None
        return f"{status.st_ino}:{status.st_mtime_ns}"  # The number alone is soon used again.


def git_root(folder: Path) -> Path | None:
    """The root of the work tree around `folder`. A linked worktree counts as its main one."""
    for each in (folder, *folder.parents):
        if os.path.exists(marker := each / ".git"):
            private = _linked_folder(marker)
            if private is None or private.parent.name != "worktrees":
                return each
            common = private.parent.parent
            return common.parent if common.name == ".git" else common
    return None


def _address(url: str, root: Path) -> str:
    """The same for https and ssh, and never with a user, a password or a query."""
    url = url.removeprefix("file://")
    if ":" not in url.partition("/")[0]:
        return os.path.realpath(root / url).removesuffix("/.git")
    _, scheme, rest = url.rpartition("://")
    # A password may hold a bare slash or question mark, so all before the last @ goes.
    rest = re.split(r"[?#]", rest.rpartition("@")[2])[0]
    rest = re.sub(r"^([^/:]*):\d*/?" if scheme else r"^([^/:]*):/?", r"\1/", rest)
    return rest.rstrip("/").lower().removesuffix(".git")


def _is_submodule(root: Path, outer: Path) -> bool:
    private = _linked_folder(root / ".git")
    if private and "/modules/" in str(private).partition("/.git")[2]:
        return True
    return any(
        outer / path == root for path in re.findall(_SUBMODULE, _text(outer / ".gitmodules"))
    )


def _linked_folder(marker: Path) -> Path | None:
    """Where `.git` leads, if it is a file."""
    target = _text(marker, 4096).partition("\n")[0].removeprefix("gitdir:").strip()
    return Path(os.path.realpath(marker.parent / target)) if target and "\0" not in target else None


def _lists(index: Path, commit: str) -> bool:
    import mmap
    from bisect import bisect_left

    wanted = bytes.fromhex(commit)
    with (
        suppress(OSError, ValueError),
        index.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        count, size = int.from_bytes(data[_FIRST_ID - 4 : _FIRST_ID]), len(wanted)
        starts = range(_FIRST_ID, _FIRST_ID + count * size, size)
        at = bisect_left(starts, wanted, key=lambda start: data[start : start + size])
        return at < count and data[starts[at] : starts[at] + size] == wanted
    return False


def _text(path: Path, limit: int = _LONGEST_FILE) -> str:
    """Empty if it is missing or cannot be read."""
    with suppress(OSError):
        if os.path.isfile(path):
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(limit)
    return ""
