"""Recursive retrieval: when a search finds too little, search for the question's parts."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from rlm_memory.errors import ModelError, RLMMemoryError
from rlm_memory.memory import Hit
from rlm_memory.models import Completer
from rlm_memory.subcalls.concurrency import in_parallel
from rlm_memory.subcalls.text import as_data, json_in, prompt, tagged

Search = Callable[[str, int], Sequence[Hit]]

_PARTS = 3
_WIDTH = 8
# Small, so that each part's best hit outranks one that several parts found far down.
_RANK_OFFSET = 2
_ENOUGH_WORDS = 2 / 3
_STEM = 4

_log = logging.getLogger(__name__)


def recursive_search(
    search: Search, completer: Completer, query: str, top_k: int, depth: int
) -> list[Hit]:
    """`search(query, top_k)`, fused with the hits of sub-queries up to `depth` levels down.

    If the model fails or its budget runs out, what was found by then is returned.
    """
    found = {query: search(query, top_k)}
    level = [query]
    for _ in range(depth):
        weak = [(each, found[each]) for each in level if _too_little(each, found[each], top_k)]
        level = []
        for parts in in_parallel(lambda pair: _split(completer, *pair), weak, _WIDTH):
            if isinstance(parts, ModelError):
                _log.warning("a query was not split: %s", parts)
            elif isinstance(parts, RLMMemoryError):
                raise parts
            else:
                new = [part for part in parts if part.casefold() not in map(str.casefold, found)]
                found |= {part: search(part, top_k) for part in new}
                level += new
    return list(found[query]) if len(found) == 1 else _fuse(list(found.values()))[:top_k]


def _too_little(query: str, hits: Sequence[Hit], top_k: int) -> bool:
    """A search by meaning always fills its list, so some hit must also hold most of the words."""
    if len(hits) < top_k:
        return True
    wanted = _stems(query)
    held = (len(wanted & _stems(f"{hit.speaker or ''} {hit.content}")) for hit in hits)
    return max(held, default=0) < _ENOUGH_WORDS * len(wanted)


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in re.findall(r"\w+", text.casefold()) if len(word) >= _STEM}


def _split(completer: Completer, query: str, hits: Sequence[Hit]) -> list[str]:
    found = tagged("rows", "\n".join(as_data(hit.content[:300]) for hit in hits[:5]))
    text = prompt("split_query", most=_PARTS, query=as_data(query), found=found)
    reply = completer.complete(
        [{"role": "user", "content": text}], lambda reply: _queries(reply) is not None
    )
    return (_queries(reply) or [])[:_PARTS]


def _queries(reply: str) -> list[str] | None:
    try:
        value = json_in(reply)
    except ValueError:
        return None
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        return None
    return list(dict.fromkeys(each.strip()[:500] for each in value if each.strip()))


def _fuse(rankings: list[Sequence[Hit]]) -> list[Hit]:
    """Reciprocal rank fusion, since different queries' scores cannot be compared."""
    hits: dict[str, Hit] = {}
    shares: dict[str, dict[str, float]] = {}
    for number, ranking in enumerate(rankings):
        signal = "sub_queries" if number else "query"
        for rank, hit in enumerate(ranking):
            hits.setdefault(hit.id, hit)
            own = shares.setdefault(hit.id, {})
            own[signal] = own.get(signal, 0.0) + 1 / (_RANK_OFFSET + rank)
    fused = (
        replace(hits[n], score=sum(own.values()), explanation=own) for n, own in shares.items()
    )
    return sorted(fused, key=lambda hit: -hit.score)
