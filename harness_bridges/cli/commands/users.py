"""The operator's view of who uses a store."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from rlm_memory.harness_bridges.cli.commands import command
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import settings_from

_HEADINGS = ("user", "memories", "characters", "last active", "spend today", "spend")


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("--since", metavar="TIME", help="count model spend from then on")


@command(_options)
def users_command(args: Namespace) -> None:
    """List every user of the store, with their size, last activity and model spend."""
    from rlm_memory.clock import to_utc
    from rlm_memory.env.spending import summaries
    from rlm_memory.subcalls.storage import spend_in_files

    settings = settings_from(args)
    since = None if args.since is None else to_utc(args.since, "--since", zone=settings.zone)
    data, rows = [], [_HEADINGS]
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
