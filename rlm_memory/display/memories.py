"""Memories, search hits and a memory's versions."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from os.path import commonprefix

from rlm_memory.display.markup import Html, Part, box, spaced, swatch, tag, view
from rlm_memory.env.search.query import parse
from rlm_memory.env.search.signals import SIGNALS
from rlm_memory.env.terms import spell
from rlm_memory.memory import Hit, Memory
from rlm_memory.text import clip, counted

_MOST_ITEMS = 50
_EXCERPT = 480
_LONGEST_DIFF = 4000
_AROUND_A_CHANGE, _MOST_CHANGES = 200, 10
_WORD = re.compile(r"(\w+)")
_COMPARED = (
    "type",
    "importance",
    "confidence",
    "tier",
    "pool",
    "tags",
    "key",
    "pinned",
    "expires_at",
    "metadata",
)


def memories_html(memories: Sequence[Memory]) -> str:
    return view(_head(memories, "memory", "memories"), map(memory_item, memories[:_MOST_ITEMS]))


def hits_html(hits: Sequence[Hit], query: str) -> str:
    shown = hits[:_MOST_ITEMS]
    signals = list(dict.fromkeys(name for hit in shown for name in hit.explanation))
    widest = max((sum(max(v, 0) for v in hit.explanation.values()) for hit in shown), default=0)
    items = (
        memory_item(hit, text, _score(hit, signals, widest or 1))
        for hit, text in zip(shown, highlighted(shown, query), strict=True)
    )
    return view(_head(hits, "hit", "hits", " for ", tag("b", clip(query, 200))), items)


def highlighted(hits: Sequence[Hit], query: str) -> list[Html]:
    """An excerpt of each hit, with the query's words marked."""
    terms = set(parse(query, (), hits[0].created_at).terms) if hits else set()
    return [tag("span", _marked(hit, terms)) for hit in hits]


def difference(old: str, new: str) -> Html:
    return tag("span", _difference(old, new))


def changed_fields(old: Memory, new: Memory) -> list[str]:
    """A few words on each, apart from the text."""
    values = ((name, getattr(old, name), getattr(new, name)) for name in _COMPARED)
    return [clip(f"{name}: {was} → {now}", 200) for name, was, now in values if was != now]


def versions_html(versions: Sequence[Memory]) -> str:
    """Newest first, each against the one before it."""
    pairs = list(zip([None, *versions], versions, strict=False))[::-1][:_MOST_ITEMS]
    of = [" of ", tag("span.id", versions[-1].id)] if versions else []
    items = (_version(old, new, versions[-1]) for old, new in pairs)
    return view(_head(versions, "version", "versions", of), items)


def memory_item(memory: Memory, text: Part = None, side: Part = None) -> Html:
    facts = [
        tag("span.chip", memory.type),
        tag("span.chip.bad", "untrusted") if not memory.trusted else None,
        tag("b", memory.speaker or memory.role) if memory.speaker or memory.role else None,
        tag("span.dim", f"{memory.created_at:%Y-%m-%d %H:%M}"),
        tag("span.dim", f"key {memory.key}") if memory.key else None,
        tag("span.id.dim", memory.id),
    ]
    body = tag("div.text", text or clip(memory.content, _EXCERPT))
    return tag("div.item", tag("div.main", body, tag("div.facts", spaced(*facts))), side)


def _head(items: Sequence[object], one: str, many: str, *rest: Part) -> Html:
    more = f" (the first {_MOST_ITEMS} are shown)" * (len(items) > _MOST_ITEMS)
    return tag("div.head", counted(len(items), one, many), rest, more)


def _marked(hit: Hit, terms: set[str]) -> list[Part]:
    def matches(word: str) -> bool:
        return not terms.isdisjoint(spell(word).split())

    text = hit.passage or hit.content
    first = next((word.start() for word in _WORD.finditer(text) if matches(word[0])), 0)
    start = max(min(first - _EXCERPT // 4, len(text) - _EXCERPT), 0)
    excerpt = text[start : start + _EXCERPT]
    before = "" if hit.content.startswith(excerpt) else "…"
    after = "" if hit.content.endswith(excerpt) else "…"
    return [before, *(p for w in _WORD.split(excerpt) for p in _marks(w, terms, matches)), after]


def _marks(word: str, terms: set[str], matches: Callable[[str], bool]) -> Iterator[Part]:
    if not matches(word):
        yield word
    elif inner := sorted((t for t in terms if t >= "\u0e01" and t in word), key=len, reverse=True):
        # In scripts without spaces a "word" is a whole clause, so only the terms are marked.
        for number, piece in enumerate(re.split(f"({'|'.join(map(re.escape, inner))})", word)):
            yield tag("mark", piece) if number % 2 else piece
    else:
        yield tag("mark", word)


def _score(hit: Hit, signals: list[str], widest: float) -> Html:
    """The bar has the signals in one order for all hits, so that two can be compared."""
    colour = {name: number for number, name in enumerate(signals)}
    bar = (
        box(colour[name], f"{0.99 * share / widest:.1%}", "7px", name)
        for name in signals
        if (share := hit.explanation.get(name, 0)) > 0
    )
    parts = (
        tag(
            "div.pair",
            tag("span", swatch(colour[name]), name, " ", tag("span.dim", about_signal(name))),
            " ",
            tag("span", f"{share:+.2f}"),
        )
        for name, share in sorted(hit.explanation.items(), key=lambda part: -abs(part[1]))
    )
    relevance = tag("span.dim", f" · relevance {hit.relevance:.2f}")
    summary = tag("summary", "score ", tag("b", f"{hit.score:.2f}"), relevance, tag("div.bar", bar))
    return tag("details.side", summary, parts)


def about_signal(name: str) -> str:
    """The first sentence of the signal's own docstring."""
    doc = next((signal.__doc__ for signal in SIGNALS if signal.__name__ == name), None)
    return re.split(r"\.\s", f"{doc or ''} ")[0].strip()


def _version(old: Memory | None, new: Memory, latest: Memory) -> Html:
    until = f"{new.valid_to:%Y-%m-%d}" if new.valid_to else "now"
    state = new.status if new is latest or new.status != "current" else "superseded"
    facts = [
        tag("b", f"v{new.version}"),
        tag("span.dim", "of ", tag("span.id", new.id)) if new.id != latest.id else None,
        tag("span.chip.good" if state == "current" else "span.chip", state),
        tag("span", f"{new.valid_from:%Y-%m-%d} to {until}"),
        tag("span.dim", f"written {new.updated_at:%Y-%m-%d %H:%M}"),
        *(tag("span.dim", change) for change in (changed_fields(old, new) if old else ())),
    ]
    text = tag("div.text", _difference(old.content if old else new.content, new.content))
    return tag("div.item", tag("div.main", text, tag("div.facts", spaced(*facts))))


def _difference(old: str, new: str) -> Iterator[Part]:
    """In a long text, what did not change is cut down to the words around each change."""
    if max(len(old), len(new)) <= _LONGEST_DIFF or old == new:
        yield from _changed_words(old, new)
        return
    for _ in range(_MOST_CHANGES):
        start = max(_shared_start(old, new) - _AROUND_A_CHANGE, 0)
        old, new = old[start:], new[start:]
        old_end, new_end = _next_agreement(old, new)
        yield from ("…" * bool(start), *_changed_words(old[:old_end], new[:new_end]))
        if (old := old[old_end:]) == (new := new[new_end:]):
            yield "…" * bool(new)
            return
    yield "… and more changes"


def _shared_start(old: str, new: str) -> int:
    return len(commonprefix([old, new]))  # noqa: RUF071 - these are no paths.


def _next_agreement(old: str, new: str) -> tuple[int, int]:
    """Where in each a stretch that they share ends, after their first difference."""
    first = _shared_start(old, new)
    same_end = _shared_start(old[first:][::-1], new[first:][::-1])
    rest = max(same_end - _AROUND_A_CHANGE, 0)
    if max(len(old), len(new)) - rest > _LONGEST_DIFF:
        for place in range(first, min(len(old), _LONGEST_DIFF), _AROUND_A_CHANGE):
            stretch = old[place : place + _AROUND_A_CHANGE]
            if (found := new.find(stretch, first, _LONGEST_DIFF)) >= 0:
                return place + len(stretch), found + len(stretch)
    return len(old) - rest, len(new) - rest


def _changed_words(old: str, new: str) -> Iterator[Part]:
    before, after = (re.findall(r"\w+|\W", text[:_LONGEST_DIFF]) for text in (old, new))
    matcher = SequenceMatcher(str.isspace, before, after)
    if matcher.ratio() < 0.6:  # A diff by words is unreadable when most of them changed.
        yield from (tag("del", "".join(before)), "\n", tag("ins", "".join(after)))
    else:
        for verb, start, end, new_start, new_end in matcher.get_opcodes():
            gone, come = "".join(before[start:end]), "".join(after[new_start:new_end])
            if verb == "equal":
                yield come
            else:
                yield from (
                    tag(name, text) for name, text in (("del", gone), ("ins", come)) if text
                )
    yield "…" * (len(new) > _LONGEST_DIFF)
