"""Show counts by type, tier, pool and importance, the size on disk, and the model spend."""

from argparse import ArgumentParser, Namespace

from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import open_store


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--since", metavar="TIME", help="count model spend from then on")


def run(args: Namespace) -> None:
    from rlm_memory.clock import to_utc
    from rlm_memory.subcalls.storage import total_spend

    since = None if args.since is None else to_utc(args.since, "--since")
    with open_store(args) as store:
        stats, spend = store.stats(), total_spend(store.settings, since)
    lines = [stats.text(), f"{'Model spend':<12}{spend}"]
    lines += [f"{'':<12}{model}: {usage}" for model, usage in spend.by_model.items()]
    emit(args, stats.to_dict() | {"spend": spend.to_dict()}, "\n".join(lines))
