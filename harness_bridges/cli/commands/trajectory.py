"""List, show, replay or export the logs of past questions.

A trajectory is named by its path, by any part of its name, or as `last`. A replay runs the recorded
code again, read-only and with no model, and exits with 1 if anything came out differently.
An export is a notebook that reruns (-o run.ipynb) or one self-contained page (-o run.html).
"""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import settings_from

if TYPE_CHECKING:
    from rlm_memory.subcalls.trajectory import Trajectory


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=list(_ACTIONS), nargs="?", default="list")
    add("name", metavar="TRAJECTORY", nargs="?", default="last")
    add("--limit", metavar="N", type=int, default=20, help="list: how many (default 20)")
    add("--full", action="store_true", help="show: with all code, output, prompts and replies")
    add("--context", metavar="PATH", type=Path, help="replay, export: the data it was about")
    add("--output", "-o", metavar="FILE", type=Path, help="export: a .ipynb or .html file to write")


def run(args: Namespace) -> int:
    return _ACTIONS[args.action](args) or 0


def _list(args: Namespace) -> None:
    from rlm_memory.subcalls.trace import label
    from rlm_memory.subcalls.trajectory import read_trajectory, trajectory_paths

    rows, lines = [], []
    for path in trajectory_paths(settings_from(args))[: max(0, args.limit)]:
        try:
            root = read_trajectory(path).root
        except InputError as error:
            print(f"rlm-memory: {error}", file=sys.stderr)
            continue
        about = {key: root.data.get(key) for key in ("time", "question", "stop_reason")}
        rows.append({"name": path.stem, "path": path, **about, "usage": root.usage.to_dict()})
        lines.append(f"{path.stem}  {label(root).removeprefix('ask: ')}")
    emit(args, rows, "\n".join(lines) or "No question has been asked yet.")


def _show(args: Namespace) -> None:
    from rlm_memory.subcalls.trace import outline

    root = _chosen(args).root
    lines = list(outline(root, full=args.full))
    if root.data.get("value") is not None:
        lines += ["", str(root.data["value"])]
    emit(args, asdict(root), "\n".join(lines))


def _replay(args: Namespace) -> int:
    from rlm_memory import RLM, MemoryStore
    from rlm_memory.subcalls.replay import differences

    recorded, settings = _chosen(args), settings_from(args)
    has_store = recorded.root.data.get("has_store")
    with MemoryStore(settings=settings) if has_store else nullcontext() as store:
        answer = RLM.replay(recorded.path, store, args.context, settings=settings)
    found = differences(recorded.root, answer.tree)
    verdict = f"[differs: {'; '.join(found)}]" if found else "[the same as recorded]"
    emit(args, answer.to_dict() | {"differences": found}, f"{answer.text()}\n{verdict}")
    return int(bool(found))


def _export(args: Namespace) -> None:
    from rlm_memory.harness_bridges.jupyter.export import save

    if args.output is None:
        raise InputError("say where to export: -o FILE.ipynb or -o FILE.html")
    save(_chosen(args).path, args.output, settings_from(args), args.context)
    emit(args, {"path": args.output}, f"wrote {args.output}")


def _chosen(args: Namespace) -> "Trajectory":
    from rlm_memory.subcalls.trajectory import find_trajectory, read_trajectory

    return read_trajectory(find_trajectory(settings_from(args), args.name))


_ACTIONS = {"list": _list, "show": _show, "replay": _replay, "export": _export}
