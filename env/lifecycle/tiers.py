"""Moves memories between tiers and into pools, by rules and by the cap on the active ones."""

import time
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from rlm_memory.env.importance import decayed
from rlm_memory.env.kinds import is_aggregated
from rlm_memory.env.lifecycle.run import Run
from rlm_memory.env.sql import maintenance
from rlm_memory.env.sql.maintenance import TierRow
from rlm_memory.env.writer import Writer
from rlm_memory.progress import tracked
from rlm_memory.settings.sections import LifecycleSettings
from rlm_memory.text import counted

Rule = Mapping[str, Any]

# The days unused until: tool output goes cold; a weak hot memory goes cold; any hot memory goes
# warm; any memory that is not critical goes cold.
_PRESETS = {"balanced": (3, 14, 30, 180), "lean": (1, 3, 7, 30)}
_MATCHED = ("type", "tier", "pool", "project", "source")
_BATCH = 500
WRITER_PAUSE = 0.005
"""Seconds between two long transactions, in which a waiting writer gets its turn."""


class _TierMove(NamedTuple):
    tier: str
    pool: str | None
    why: str


def _preset_rules(settings: LifecycleSettings) -> list[Rule]:
    if settings.preset not in _PRESETS:
        return []
    output, faded, settled, old = _PRESETS[settings.preset]
    return [
        {"type": "tool_result", "idle_days": output, "move_to": "cold"},
        {"tier": "hot", "idle_days": faded, "below": settings.threshold, "move_to": "cold"},
        {"idle_days": old, "below": settings.critical, "move_to": "cold"},
        {"tier": "hot", "idle_days": settled, "move_to": "warm"},
    ]


def curate(run: Run) -> None:
    """Where a memory belongs follows from the time alone, so a second pass moves nothing."""
    groups: dict[_TierMove, list[TierRow]] = defaultdict(list)
    for row, move in _plan(run):
        if (move.tier, move.pool) != (row.tier, row.pool):
            groups[move].append(row)
    for move, rows in groups.items():
        for start in tracked(f"Moving memories to {move.tier}", range(0, len(rows), _BATCH)):
            if run.stopped:
                return
            batch = rows[start : start + _BATCH]
            count = counted(len(batch), "memory", "memories")
            place = move.tier + (f" in the pool {move.pool}" if move.pool != batch[0].pool else "")
            reason = f"{count} to {place}: {move.why}"
            if run.dry_run:
                run.note("tier", reason, [row.id for row in batch])
            else:
                run.apply("tier", reason, [], partial(_write, batch, move))
                time.sleep(WRITER_PAUSE if len(batch) == _BATCH else 0)


def _plan(run: Run) -> list[tuple[TierRow, _TierMove]]:
    settings = run.settings
    rules = [(rule, _describe(rule)) for rule in (*settings.rules, *_preset_rules(settings))]
    with run.store.db.reading() as connection:
        rows = [
            r
            for r in maintenance.for_tiering(connection, run.user, run.now)
            if r.id not in run.retired
        ]
    plan: list[tuple[TierRow, _TierMove]] = []
    active = []
    for row in rows:
        strength = decayed(row.importance, row.pinned, row.idle_days, settings)
        move = _place(row, strength, rules)
        if move.tier != "cold":
            active.append((row.pinned, strength, row.n, len(plan)))
        plan.append((row, move))
    why = f"the weakest beyond the {settings.max_active:,} that hot and warm hold"
    excess = max(len(active) - settings.max_active, 0)
    for pinned, *_, at in sorted(active)[:excess] if excess else []:
        if not pinned:
            plan[at] = (plan[at][0], plan[at][1]._replace(tier="cold", why=why))
    return plan


def _place(row: TierRow, strength: float, rules: list[tuple[Rule, str]]) -> _TierMove:
    """Applies the rules until none moves the memory further, so that the next pass need not."""
    move = _TierMove(row.tier, row.pool, "")
    if row.tier == "cold":
        aggregated = is_aggregated(row.type, row.tags)
        move = _TierMove("warm" if aggregated else "hot", row.pool, "used again")
    due = [
        (rule, why)
        for rule, why in rules
        if row.idle_days >= rule.get("idle_days", row.idle_days) and strength < rule.get("below", 2)
    ]
    for _ in due:
        if (further := _step(row._replace(tier=move.tier, pool=move.pool), due)) is None:
            break
        move = further
    return move


def _step(row: TierRow, rules: list[tuple[Rule, str]]) -> _TierMove | None:
    """The first rule that names a pool decides the pool, and likewise the tier."""
    matching = [(rule, why) for rule, why in rules if _matches(rule, row)]
    pool, why = next(((r["into_pool"], w) for r, w in matching if "into_pool" in r), (row.pool, ""))
    tiers = ((rule["move_to"], why) for rule, why in matching if "move_to" in rule)
    tier, reason = (row.tier, "") if row.pinned else next(tiers, (row.tier, ""))
    return None if (tier, pool) == (row.tier, row.pool) else _TierMove(tier, pool, why or reason)


def _matches(rule: Rule, row: TierRow) -> bool:
    if "tag" in rule and rule["tag"] not in row.tags:
        return False
    return all(rule[name] == getattr(row, name) for name in _MATCHED if name in rule)


def _describe(rule: Rule) -> str:
    words = {"idle_days": "unused for {:g} days", "below": "importance decayed below {:g}"}
    conditions = [
        words.get(name, name + " {}").format(value)
        for name, value in rule.items()
        if name not in ("move_to", "into_pool")
    ]
    return ", ".join(conditions) or "a rule for every memory"


def _write(rows: list[TierRow], move: _TierMove, writer: Writer) -> list[str]:
    """Leaves out what was changed or used since the plan was made."""
    connection = writer.connection
    rows = maintenance.unchanged(connection, rows)
    if rows:
        plain = [row.n for row in rows if row.pool == move.pool]
        maintenance.retier(connection, plain, move.tier, writer.now, writer.change())
    for row in rows:
        if row.pool != move.pool:
            writer.update(row.id, tier=move.tier, pool=move.pool)
    return [row.id for row in rows]
