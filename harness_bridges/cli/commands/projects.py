"""The command that lists projects, and says which folders are the same one."""

import os
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.cli.commands import command
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import SERVED, open_store, project_named
from rlm_memory.text import counted

if TYPE_CHECKING:
    from rlm_memory import MemoryStore
    from rlm_memory.env.projects import Project

_NAMES_TAKEN = {"list": 0, "merge": 2, "separate": 1}


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=list(_NAMES_TAKEN), default="list")
    about = "a folder, a name as listed, or the end of one"
    parser.add_argument("names", metavar="PROJECT", nargs="*", help=about)


@command(_options)
def projects_command(args: Namespace) -> None:
    """List the projects, merge two into one, or separate a folder from its project.

    A repository is known again after a move or in another clone. Merge what cannot be: a folder
    without git that was moved, or a fork. No memory is changed.

      rlm-memory projects merge ~/old/notes .
      rlm-memory projects separate ~/old/notes
    """
    from rlm_memory.env import projects

    if len(args.names) != _NAMES_TAKEN[args.action]:
        raise InputError("write: projects, projects merge ONE OTHER, or projects separate ONE")
    with open_store(args) as store:
        if not SERVED.get():
            projects.survey(store)
        names = [_named(store, each) for each in args.names]
        if args.action == "merge":
            projects.merge(store, *names)
        elif args.action == "separate":
            projects.separate(store, *names)
        found = [each for each in projects.listed(store) if not names or names[0] in each.names]
    emit(
        args,
        [each._asdict() for each in found],
        "\n".join(map(_lines, found)) or "No projects yet.",
    )


def _named(store: "MemoryStore", given: str) -> str:
    from rlm_memory.env import projects

    name = project_named(store, given)
    if SERVED.get():
        return projects.find(store, name) if name == given else name
    if name.startswith(("./", "../", "~")):  # A folder that is gone.
        name = os.path.realpath(os.path.expanduser(name))
    return name if os.path.isabs(name) and os.path.isdir(name) else projects.find(store, name)


def _lines(project: "Project") -> str:
    first, *others = project.names
    about = ", ".join([counted(project.memories, "memory", "memories"), *project.remotes])
    return "\n  also ".join([f"{first}  ({about})", *others])
