"""The commands that back up, restore, copy and check a store, and list its users."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from rlm_memory.clock import now
from rlm_memory.errors import NotFoundError, RLMMemoryError
from rlm_memory.harness_bridges.cli.commands import command
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import open_store, settings_from
from rlm_memory.progress import progress

if TYPE_CHECKING:
    from rlm_memory.settings import Settings


def _backup_options(parser: ArgumentParser) -> None:
    about = "a new file, or a folder (default: backups in the home)"
    parser.add_argument("path", metavar="PATH", nargs="?", help=about)


@command(_backup_options)
def backup_command(args: Namespace) -> None:
    """Copy the agent's store, with all its users, to one file. Writers need not stop."""
    with open_store(args) as store:
        path = store.backup(args.path)
    emit(args, {"path": path}, str(path))


def _restore_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file that `backup` wrote")


@command(_restore_options)
def restore_command(args: Namespace) -> None:
    """Replace the agent's store with a backup, in one step. The replaced store is kept."""
    from rlm_memory.env.backups import restore

    spare = restore(settings_from(args), args.path, now())
    kept = f"; the store as it was is in {spare}" if spare else ""
    emit(args, {"restored": args.path, "replaced": spare}, f"restored {args.path}{kept}")


def _copy_options(parser: ArgumentParser) -> None:
    about = "a postgresql:// URL, or a home for SQLite; the store there must be empty"
    parser.add_argument("--to", metavar="URL_OR_HOME", required=True, help=about)


@command(_copy_options)
def copy_command(args: Namespace) -> None:
    """Copy the agent's store, with all its users and history, between SQLite and PostgreSQL.

    Every row is read back and compared. If it is cut short, run it again to go on. Other accounts
    can see a command line, so give a password in PGPASSWORD or ~/.pgpass.
    """
    from rlm_memory.env.access_tokens import adopt_files
    from rlm_memory.env.copying import copy_store
    from rlm_memory.home import database_path

    settings = settings_from(args)
    if not (settings.database or database_path(settings).exists()):
        raise NotFoundError(f"there is no store at {database_path(settings)}")
    with open_store(args) as store:  # Opening it also finishes a purge that was cut short.
        adopt_files(store)
    with progress("Copying and verifying") as report:
        done = copy_store(settings, args.to, report)
    lines = [f"copied {done.memories:,} memories to {done.target}; all {done.rows:,} rows verified"]
    if done.to_embed:
        lines.append(f"{done.to_embed:,} are not embedded yet; `rlm-memory sync` there does that")
    if done.source_changed:
        lines.append("the source was written to meanwhile, and those changes are not in the copy")
    emit(args, asdict(done), "\n".join(lines))


def _doctor_options(parser: ArgumentParser) -> None:
    parser.add_argument("--repair", action="store_true", help="rebuild the indexes first")
    parser.add_argument(
        "--model",
        dest="checked_model",
        metavar="NAME",
        help="also make one small call to this model, and report on it",
    )


@command(_doctor_options)
def doctor_command(args: Namespace) -> int:
    """Check the sandbox's layers, the store and its indexes. Exits non-zero on a fault."""
    from rlm_memory.repl.diagnosis import diagnose

    settings = settings_from(args)
    sandbox, store = diagnose(settings), _examine(settings, args.repair)
    ok = sandbox.ok and not store["problems"]
    lines = [f"Sandbox: {'cells run' if sandbox.ok else 'cells are refused'}"]
    lines += [f"  {'on ' if it.active else 'OFF'}  {it.name}: {it.reason}" for it in sandbox.layers]
    lines.append(f"Store: {store['path']}")
    lines += [f"  FAULT  {problem}" for problem in store["problems"]]
    if not store["problems"]:
        lines.append(f"  sound; memories of the user {settings.user!r}: {store['memories']:,}")
    elif not args.repair:
        lines.append("  `rlm-memory doctor --repair` rebuilds the indexes, and finishes a purge")
    data = {"sandbox": asdict(sandbox), "store": store, "model": settings.model}
    if args.checked_model:
        from rlm_memory.subcalls.model_check import check_model

        check = check_model(settings, args.checked_model)
        lines += [f"Model: {check.name}", *(f"  {line}" for line in check.lines())]
        ok, data["model_check"] = ok and not check.error, asdict(check)
    else:
        lines.append(f"Model: {settings.model or 'none, so sub-calls and `ask` are off'}")
    emit(args, {"ok": ok, **data}, "\n".join(lines))
    return 0 if ok else 1


def _examine(settings: "Settings", repair: bool) -> dict[str, Any]:
    from rlm_memory import MemoryStore
    from rlm_memory.env import backups
    from rlm_memory.home import database_path
    from rlm_memory.settings.addresses import without_password

    place = without_password(settings.database) if settings.database else database_path(settings)
    found: dict[str, Any] = {"path": place, "memories": None}
    try:
        with MemoryStore(settings=settings) as store:
            if repair:
                backups.repair(store)
            return found | {"problems": backups.problems(store), "memories": store.count()}
    except RLMMemoryError as error:
        return found | {"problems": [str(error)]}


def _users_options(parser: ArgumentParser) -> None:
    parser.add_argument("--since", metavar="TIME", help="count model spend from then on")


@command(_users_options)
def users_command(args: Namespace) -> None:
    """List every user of the store, with their size, last activity and model spend."""
    from rlm_memory.clock import to_utc
    from rlm_memory.env.spending import summaries
    from rlm_memory.subcalls.storage import spend_in_files

    settings = settings_from(args)
    since = None if args.since is None else to_utc(args.since, "--since", zone=settings.zone)
    data, rows = [], [("user", "memories", "characters", "last active", "spend today", "spend")]
    for each in summaries(settings, since):
        spend = sum(spend_in_files(replace(settings, user=each.user), since).values(), each.spend)
        at = each.last_active.astimezone(settings.zone)
        shown = {"last_active": at.isoformat(), "spend": spend.to_dict()}
        data.append(vars(each) | shown | {"today": each.today.to_dict()})
        sizes = f"{each.memories:,}", f"{each.characters:,}"
        rows.append((each.user, *sizes, f"{at:%Y-%m-%d %H:%M}", str(each.today), str(spend)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    emit(args, data, "\n".join(lines) if data else "No users yet.")
