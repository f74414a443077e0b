"""The project that a folder belongs to, and the other places where that project has been.

A memory's `project` is the path at which it was made, and is never rewritten. The store keeps which
paths are one repository, and whatever reads by project takes in all of them.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rlm_memory.env.repositories import Marks, Repository, git_root
from rlm_memory.env.sql import projects
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.projects import ProjectName
from rlm_memory.errors import InputError, NotFoundError, StoreError, suggest

if TYPE_CHECKING:
    from rlm_memory.env.filters import Filters
    from rlm_memory.env.store import Store

Folder = str | os.PathLike[str] | None
_Known = dict[str, ProjectName]


class Project(NamedTuple):
    names: list[str]
    """Those with the most memories first."""
    remotes: list[str]
    memories: int


def project_of(cwd: Folder) -> str | None:
    """The path of the git root around `cwd`, or outside git, of the folder itself.

    A whole path, because two repositories may share a name. `/` is where programs start that work
    in no folder, so it is no project.
    """
    try:
        folder = Path(os.path.realpath(cwd)) if cwd and os.fspath(cwd) else Path("/")
        root = git_root(folder) or folder
    except (OSError, ValueError):
        return None
    return None if root == root.parent else os.fsencode(root).decode(errors="backslashreplace")


def enter(store: "Store", folder: Folder, *, wait: bool = True) -> str | None:
    """The project of `folder`, noted in the store so that it is known again at another path.

    Without `wait`, the noting is left to a later call if another writer is busy.
    """
    path = project_of(folder)
    if path is None or not is_repository(path):
        return path
    user = store.settings.user
    with store.db.reading() as connection:
        before = {row.name: row for row in projects.select(connection, user)}
        known = dict(before)
        name = _place(known, path)
        if name not in before:
            # The repository may be a copy of one whose memories were stored before it was noted.
            known = dict(before)
            _place_all(known, projects.with_trusted(connection, user))
            name = _place(known, path)
    if changed := [row for row in known.values() if row != before.get(row.name)]:
        with suppress(StoreError), store.db.writing(casual=not wait) as connection:
            projects.save(connection, user, changed)
    return name


def noted(store: "Store") -> list[dict[str, Any]]:
    """What `enter` starts from, for a client whose folders are on another machine."""
    with store.db.reading() as connection:
        return [row._asdict() for row in projects.select(connection, store.settings.user)]


def placed(rows: Iterable[Mapping[str, Any]], path: str) -> tuple[str, list[dict[str, Any]]]:
    """The name of the repository at `path` among the `noted` rows, and the rows to `note`."""
    before = {row["name"]: ProjectName(**row) for row in rows}
    name = _place(known := dict(before), path)
    return name, [row._asdict() for row in known.values() if row != before.get(row.name)]


def note(store: "Store", rows: Iterable[Mapping[str, Any]]) -> None:
    with store.db.writing() as connection:
        projects.save(connection, store.settings.user, [ProjectName(**row) for row in rows])


def names_of(store: "Store", project: str | None) -> list[str]:
    """Every name that the project's memories may bear."""
    if project is None:
        return []
    with store.db.reading() as connection:
        return projects.names(connection, store.settings.user, project)


def widened(store: "Store", filters: "Filters") -> "Filters":
    """`filters`, with each project that they name standing for all of its names."""
    if not (given := filters.choices.get("project")):
        return filters
    names = (*given, *(name for each in given for name in names_of(store, each)[1:]))
    return replace(filters, choices={**filters.choices, "project": names})


def from_argument(store: "Store", given: str) -> str:
    """What a person means by `--project`: a folder's project if it is a path, or else a name."""
    if (folder := folder_in(given)) is None:
        return given
    if given not in (".", "..") and project_of(folder) != given:
        with store.db.reading() as connection:
            if given in projects.in_use(connection, store.settings.user):
                return given
    return enter(store, folder) or given


def folder_in(given: str) -> str | None:
    """The folder that an argument names, if it is written as a path."""
    folder = os.path.expanduser(given)
    return folder if ("/" in folder or folder in (".", "..")) and os.path.isdir(folder) else None


def find(store: "Store", given: str) -> str:
    """The project that `given` names: in full, by its remote, or by the end of its path."""
    everything, word = listed(store), given.rstrip("/") or given
    for project in everything:
        if given in project.names or word in project.names:
            return given if given in project.names else word
    ending = f"/{word}".casefold()
    found = [
        project.names[0]
        for project in everything
        if any(f"/{each}".casefold().endswith(ending) for each in project.names + project.remotes)
    ]
    if len(found) > 1:
        raise InputError(f"{given!r:.80} could be {' or '.join(found[:5])}; give the whole path")
    if not found:
        hint = suggest(given, [project.names[0] for project in everything[:20]])
        raise NotFoundError(f"there is no project {given!r:.80}. {hint if everything else ''}")
    return found[0]


def listed(store: "Store") -> list[Project]:
    """Those with the most memories first."""
    with store.db.reading() as connection:
        known = {row.name: row for row in projects.select(connection, store.settings.user)}
        counts = projects.in_use(connection, store.settings.user)
    groups: dict[str, list[ProjectName]] = {}
    for name in sorted({*known, *counts}, key=lambda name: (-counts.get(name, 0), name)):
        row = known.get(name, ProjectName(name, name))
        groups.setdefault(row.project, []).append(row)
    found = [
        Project(
            [row.name for row in rows],
            sorted({row.remote for row in rows if row.remote}),
            sum(counts.get(row.name, 0) for row in rows),
        )
        for rows in groups.values()
    ]
    return sorted(found, key=lambda project: -project.memories)


def survey(store: "Store") -> None:
    """Note the repositories at the paths that memories bear, as after an import."""
    with store.db.writing() as connection:
        known = {row.name: row for row in projects.select(connection, store.settings.user)}
        _place_all(known, projects.in_use(connection, store.settings.user))
        projects.save(connection, store.settings.user, known.values())


def adopt(connection: Connection, user: str, rows: Iterable[ProjectName]) -> None:
    """Add another store's names, each to the project here that has its name or its remote."""
    known = {row.name: row for row in projects.select(connection, user)}
    for row in (row for row in rows if row.name not in known):
        same = [
            name
            for name, here in known.items()
            if row.project in (name, here.project) or (row.remote and row.remote == here.remote)
        ]
        known[row.name] = row
        for name in same:
            _join(known, row.name, name)
    projects.save(connection, user, known.values())


def merge(store: "Store", one: str, other: str) -> None:
    """Make two projects one. No memory changes, so `separate` takes it back."""
    with store.db.writing() as connection:
        known = {row.name: row for row in projects.select(connection, store.settings.user)}
        for name in (one, other):
            known.setdefault(name, ProjectName(name, name))
        _join(known, one, other)
        projects.save(connection, store.settings.user, known.values())


def separate(store: "Store", name: str) -> None:
    """Make one name, with the memories that bear it, a project of its own."""
    with store.db.writing() as connection:
        known = {row.name: row for row in projects.select(connection, store.settings.user)}
        if others := projects.names(connection, store.settings.user, name)[1:]:
            rows = [known[each]._replace(project=others[0]) for each in others]
            rows.append(known[name]._replace(project=name))
            projects.save(connection, store.settings.user, rows)


def is_repository(path: str) -> bool:
    bare = os.path.isfile(f"{path}/HEAD") and os.path.isdir(f"{path}/worktrees")
    return os.path.isabs(path) and (os.path.exists(f"{path}/.git") or bare)


def _place_all(known: _Known, names: Iterable[str]) -> None:
    for name in names:
        if name not in known and is_repository(name):
            _place(known, name)


def _place(known: _Known, path: str) -> str:
    """Enter the repository at `path` in `known`, and return its name.

    That is `path`, with a number after it if another repository had the path before.
    """
    repository = Repository(Path(path))
    marks = repository.marks()
    names = (path if number == 1 else f"{path}#{number}" for number in count(1))
    name = next(n for n in names if n not in known or _is_still(known[n], marks, repository))
    old = known.get(name, ProjectName(name, name))
    learnt = marks.remote != old.remote or (marks.early_commit and not old.early_commit)
    if name in known and not learnt and (marks.remote or marks.inode == old.inode):
        return name
    likeness = {n: _likeness(row, marks, repository) for n, row in known.items() if n != name}
    known[name] = ProjectName(name, old.project, *marks)
    if any(likeness.values()):
        _join(known, name, max(likeness, key=likeness.__getitem__))
    return name


def _is_still(row: ProjectName, marks: Marks, repository: Repository) -> bool:
    """Whether this is the repository that was at its path before, or nothing says otherwise."""
    comparable = (row.remote and marks.remote) or row.early_commit
    same = any(ours and ours == theirs for ours, theirs in zip(marks, row[2:], strict=True))
    return same or not comparable or repository.has_commit(row.early_commit)


def _likeness(row: ProjectName, marks: Marks, repository: Repository) -> int:
    """How sure it is that `row` is the same repository at another path. 0 if it is not."""
    if marks.inode and marks.inode == row.inode:
        return 3
    if marks.remote and marks.remote in (row.remote, row.name):
        return 2
    # Two projects that grew from one template share commits, but each has a remote of its own.
    hosted = all(remote and not os.path.isabs(remote) for remote in (marks.remote, row.remote))
    return int(not hosted and repository.has_commit(row.early_commit))


def _join(known: _Known, name: str, into: str) -> None:
    old, new = known[name].project, known[into].project
    known |= {n: row._replace(project=new) for n, row in known.items() if row.project == old}
