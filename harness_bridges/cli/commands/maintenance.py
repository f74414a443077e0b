"""The commands that keep a store in order."""

from argparse import ArgumentParser, Namespace

from rlm_memory.harness_bridges.cli.commands import command
from rlm_memory.harness_bridges.cli.output import emit, memory_line
from rlm_memory.harness_bridges.cli.scope import open_store
from rlm_memory.progress import progress


def _maintain_options(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="list the changes, and make none")
    parser.add_argument("--full", action="store_true", help="look at every note, not only new ones")
    parser.add_argument("--if-due", action="store_true", help="do nothing if a pass ran lately")


@command(_maintain_options)
def maintain_command(args: Namespace) -> None:
    """Do what is due: conflicts, duplicates, promotion, consolidation and tiers.

    Every change is logged with its reason (see `log`), and `undo` takes back one or the whole pass.
    """
    # Embedding a backlog would only compete with the pass, and be cut short when it ends.
    with open_store(args, **{"search.background": False}) as store:
        if args.if_due and not (args.dry_run or args.full):
            report = store.maintain_if_due()
        else:
            report = store.maintain(dry_run=args.dry_run, full=args.full)
    emit(args, report and report.to_dict(), report.text() if report else "Nothing is due.")


_CHOICES = {
    "this": ("--keep", "keep this memory, and supersede the other"),
    "newest": ("--newest", "keep whichever happened later"),
    "both": ("--both", "they do not contradict each other"),
    "merge": ("--merge", "replace the two by one that tells of the change"),
}


def _conflicts_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("to settle the conflicts that a memory is in")
    choice = group.add_mutually_exclusive_group()
    for keep, (flag, about) in _CHOICES.items():
        choice.add_argument(flag, dest=keep, metavar="ID", help=about)


@command(_conflicts_options)
def conflicts_command(args: Namespace) -> None:
    """List the memories that may contradict each other, or settle a pair."""
    keep = next((each for each in _CHOICES if getattr(args, each) is not None), None)
    with open_store(args) as store:
        if keep:
            kept = store.resolve(getattr(args, keep), keep)
            emit(args, [each.to_dict() for each in kept], "\n".join(map(memory_line, kept)))
            return
        found = store.conflicts()
    advice = "Settle one with --keep ID, --newest ID, --both ID or --merge ID."
    text = "\n\n".join([*(each.text() for each in found), advice])
    emit(args, [each.to_dict() for each in found], text if found else "No open conflicts.")


def _reflect_options(parser: ArgumentParser) -> None:
    parser.add_argument("--week", help="an ISO week such as 2026-W10 (default: the last 7 days)")
    parser.add_argument("--project", help="keep to this project")
    parser.add_argument("--dry-run", action="store_true", help="print it, and store nothing")


@command(_reflect_options)
def reflect_command(args: Namespace) -> None:
    """Write a cited digest of a week: patterns, decisions, open loops and contradictions."""
    with open_store(args) as store:
        digest = store.reflect(args.week, project=args.project, dry_run=args.dry_run)
    emit(args, digest.to_dict(), digest.text())


@command()
def sync_command(args: Namespace) -> int:
    """Embed and index all that is waiting, for every user of the store.

    It can be stopped at any time, and carries on from there.
    """
    with open_store(args) as store, progress("Embedding") as report:
        synced = store.sync(report)
        semantic = store.settings.search.semantic
    text = f"Embedded {synced.embedded:,}; {synced.pending:,} waiting."
    data = {"ok": synced.problem is None, **vars(synced)}
    emit(args, data, text if semantic else "Nothing to do: search.semantic is off.")
    return 1 if synced.problem else 0
