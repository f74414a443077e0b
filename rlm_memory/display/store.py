"""A store at a glance: its totals, and its memories over time as HTML or with matplotlib."""

from typing import TYPE_CHECKING

import pandas as pd

from rlm_memory.display.markup import COLOURS, Html, box, spaced, swatch, tag, view
from rlm_memory.display.memories import memory_item
from rlm_memory.errors import ConfigError, InputError, StoreError, suggest
from rlm_memory.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from rlm_memory.env.store import Store


_PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}

_LABELS = {"hour": "%Y-%m-%d %H:00", "month": "%b %Y", "quarter": "%b %Y", "year": "%Y"}
_COMFORTABLE_BARS = 60
_MOST_BARS = 2000
_MOST_TICKS = 7
_CHART_PIXELS = 110
_LATEST = 5


def store_html(store: "Store") -> str | None:
    """None for a store that is closed. Looking does not count as using a memory."""
    try:
        memories, settings = store.to_pandas(), store.settings
    except StoreError:
        return None
    tiers = [
        f"{count:,} {tier}" for tier, count in memories["tier"].value_counts().items() if count
    ]
    head = tag(
        "div.head",
        tag("b", counted(len(memories), "memory", "memories")),
        f" in {counted(memories['session_id'].nunique(), 'session')} ",
        tag("span.dim", " · ".join([f"· user {settings.user}", f"agent {settings.agent}", *tiers])),
    )
    if memories.empty:
        return view(head, tag("div.dim", "Add some with store.add(…) or store.import_paths(…)."))
    latest = map(memory_item, store.recall(_LATEST))
    return view(
        head, _chart(count_over_time(memories)), tag("details", tag("summary", "Latest"), latest)
    )


def count_over_time(memories: pd.DataFrame, every: str | None = None) -> pd.DataFrame:
    """A row for each period and a column for each type, the commonest first."""
    if every is not None and every not in _PERIODS:
        raise InputError(f"unknown period {every!r}. {suggest(str(every), _PERIODS)}")
    if memories.empty:
        return pd.DataFrame()
    times = memories["created_at"].astype("datetime64[us, UTC]").dt.tz_localize(None)

    def bars(period: str) -> int:
        first, last = (time.to_period(_PERIODS[period]) for time in (times.min(), times.max()))
        return int(last.ordinal - first.ordinal) + 1

    chosen = every or next((each for each in _PERIODS if bars(each) <= _COMFORTABLE_BARS), "year")
    if every and bars(every) > _MOST_BARS:
        raise InputError(f"a bar for each {every} would make {bars(every):,}; use a longer period")
    types = memories["type"].astype(str)
    named = list(types.value_counts().index)
    if len(named) > len(COLOURS):
        named = [*named[: len(COLOURS) - 1], "(others)"]
        types = types.where(types.isin(named), named[-1])
    periods = times.dt.to_period(_PERIODS[chosen])
    counts = types.groupby([periods, types]).size().unstack(fill_value=0)[named]
    counts = counts.reindex(pd.period_range(periods.min(), periods.max()), fill_value=0)
    labels = [
        period.start_time.strftime(_LABELS.get(chosen, "%Y-%m-%d")) for period in counts.index
    ]
    return counts.set_axis(pd.Index(labels, name=chosen))


def plot(counts: pd.DataFrame, axes: "Axes | None" = None) -> "Axes":
    try:
        from matplotlib import pyplot
        from matplotlib.ticker import MaxNLocator
    except ImportError:
        raise ConfigError("plots need matplotlib: install rlm-memory's `jupyter` extra") from None
    if axes is None:
        _, axes = pyplot.subplots(figsize=(9, 3), layout="constrained")
    places, below = range(len(counts)), counts.cumsum(axis=1) - counts
    bars = [
        axes.bar(places, counts[name], bottom=below[name], color=colour, label=name)
        for name, colour in zip(counts, COLOURS, strict=False)
    ]
    step = len(counts) // _MOST_TICKS + 1
    axes.set_xticks(places[::step], list(counts.index[::step]))
    axes.set_ylabel(f"memories per {counts.index.name}" if bars else "no memories")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    if bars:
        legend = axes.legend(handles=bars, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        for text in legend.get_texts():
            text.set_parse_math(False)
    return axes


def _chart(counts: pd.DataFrame) -> Html:
    """Made of boxes, so that it takes the notebook's theme and needs no plotting library."""
    tallest = int(counts.sum(axis=1).max())
    legend = (
        tag("span", swatch(number), f"{name} ", tag("span.dim", f"{total:,}"))
        for number, (name, total) in enumerate(counts.sum().items())
    )
    columns = (_column(str(label), row, tallest, len(counts)) for label, row in counts.iterrows())
    scale = f"by {counts.index.name}; the tallest bar is {tallest:,}"
    axis = (tag("span", text) for text in (counts.index[0], scale, counts.index[-1]))
    return tag(
        "div",
        tag("div.facts", spaced(*legend)),
        tag("div.chart", columns),
        tag("div.pair.dim.head", spaced(*axis)),
    )


def _column(label: str, row: "pd.Series[int]", tallest: int, columns: int) -> Html:
    present = [(number, name, count) for number, (name, count) in enumerate(row.items()) if count]
    boxes = (
        box(number, "92%", f"{max(count / tallest * _CHART_PIXELS, 1):.1f}px")
        for number, _, count in reversed(present)
    )
    title = "\n".join([label, *(f"{name}: {count:,}" for _, name, count in present)])
    style = f"display:inline-block;width:{99.9 / columns:.3f}%;vertical-align:bottom;line-height:0"
    return tag("div.column", boxes, title=title, style=style)
