"""Search over one store. Importing it and making a `Searcher` load nothing heavy."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rlm_memory.clock import Clock
from rlm_memory.env.filters import Filters
from rlm_memory.env.outdated import corrections_first
from rlm_memory.env.search import chunks, ranking, updates
from rlm_memory.env.search.candidates import Candidates, Gatherer, MeaningSearch
from rlm_memory.env.search.indexing import Indexer, Progress, Synced
from rlm_memory.env.search.lists import ListCache
from rlm_memory.env.search.query import Query, parse
from rlm_memory.env.sql import candidates, keywords
from rlm_memory.env.sql.database import Database
from rlm_memory.errors import InputError
from rlm_memory.memory import Hit
from rlm_memory.models import Embedder
from rlm_memory.settings import Settings

if TYPE_CHECKING:
    from rlm_memory.env.search.embedders import Vectors


class Searcher:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        clock: Clock,
        hosted: Callable[[str], Embedder] | None = None,
    ) -> None:
        self._db, self._clock, self._user = db, clock, settings.user
        self._settings, self._zone = settings.search, settings.zone
        self._weights = ranking.checked_weights(settings.search.weights)
        self._indexer = Indexer(db, settings, hosted)
        self._lists = ListCache()
        model = settings.search.reranker
        self._reranker = ranking.Reranker(settings, model) if model else None

    def for_user(self, settings: Settings) -> "Searcher":
        """Another user's searcher, with this one's models and background work. Never closed."""
        other = copy.copy(self)
        other._user, other._zone = settings.user, settings.zone
        return other

    def search(
        self,
        query: str,
        top_k: int | None,
        filters: Filters,
        *,
        explain: bool = False,
        semantic: bool | None = None,
        fusion: str | None = None,
        cut: bool = True,
    ) -> list[Hit]:
        """The best hits, or without `cut` all that were ranked. `semantic=False` loads no model."""
        if filters.status != ("current",):
            raise InputError("search covers current memories only; recall takes `status`")
        if fusion not in (None, "signals", "rrf"):
            raise InputError(f"fusion must be 'signals' or 'rrf', not {fusion!r}")
        top_k = self._settings.top_k if top_k is None else top_k
        with self._db.reading() as connection:
            parsed = parse(
                query,
                keywords.speakers(connection, self._user),
                self._clock().astimezone(self._zone),
            )
            total = keywords.totals(connection, self._user).memories
        if not (parsed.text and total and top_k):
            return []
        reranker = None if semantic is False else self._reranker
        count = min(max(top_k + updates.RUNNERS_UP, ranking.RERANKED if reranker else 0), total)

        def rank(meaning: MeaningSearch | None) -> list[Hit]:
            return self._rank(parsed, count, filters, meaning, explain, fusion, cut)

        hits = None
        if self._settings.semantic if semantic is None else semantic:
            hits = self._indexer.attempt(
                lambda vectors: rank(vectors.searching(self._user, parsed.topic))
            )
        if hits is None:
            hits = rank(None)
        if reranker:
            hits = reranker.rerank(parsed.text, _with_passages(hits, parsed))
        with self._db.reading() as connection:
            hits = corrections_first(connection, filters, hits, top_k)
        if not cut:
            return hits
        return _with_passages(updates.marked(hits[:top_k], hits, parsed.terms), parsed)

    def vectors(self, ids: Iterable[str]) -> "dict[str, Vectors]":
        """A unit vector for each of `ids` that is current. Raises `EmbedderError`."""
        with self._db.reading() as connection:
            numbers = candidates.numbers(connection, self._user, ids)
        found = self._indexer.require(
            lambda vectors: vectors.vectors(self._user, list(numbers.values()))
        )
        return {name: found[n] for name, n in numbers.items() if n in found}

    def embed(self, texts: Sequence[str]) -> "Vectors":
        """A unit vector a row, comparable with those of `vectors`. Raises `EmbedderError`."""
        return self._indexer.require(lambda vectors: vectors.embed(texts))

    @property
    def problem(self) -> str | None:
        """Why this process has to search by keyword alone, if it does."""
        return self._indexer.problem

    def sync(self, progress: Progress | None = None) -> Synced:
        synced = self._indexer.sync(progress)
        if synced.embedded and not synced.problem:
            # LanceDB is loaded now, and the first search would wait for that to make its files.
            self._indexer.attempt(lambda vectors: vectors.view(self._user))
        return synced

    def written(self) -> None:
        """Call after each commit."""
        self._indexer.wake(postpone=True)

    def purge(self, ns: Sequence[int]) -> None:
        """Call after the purge's commit. Leaves nothing of these memories in the vector files."""
        self._lists.clear()
        self._indexer.purge(ns)

    def check(self) -> list[str]:
        """What is wrong with the vector index. A backlog is not wrong."""
        return self._indexer.check()

    def repair(self) -> None:
        self._lists.clear()
        self._indexer.repair()

    def close(self) -> None:
        self._indexer.close()

    def _rank(
        self,
        query: Query,
        count: int,
        filters: Filters,
        meaning: MeaningSearch | None,
        explain: bool,
        fusion: str | None,
        cut: bool,
    ) -> list[Hit]:
        with self._db.reading() as connection:
            gatherer = Gatherer(connection, self._lists, filters, query, count)
            pool = gatherer.gather(meaning)
            if (fusion or self._settings.fusion) == "rrf":
                parts = ranking.by_rank(pool, self._settings, count)
            else:
                parts = ranking.by_signals(query, pool, self._weights)
            scores = ranking.totals(pool, parts, self._settings.tier_boosts)
            best = list(scores)[: count if cut else None]
            rows = candidates.fields(connection, filters, best)
        return [
            Hit(
                **rows[n],
                score=scores[n],
                explanation={k: part[n] for k, part in parts.items() if explain and part.get(n)},
                relevance=_relevance(pool, n, gatherer.keywords.coverage(n)),
                similarity=pool.cosines.get(n),
            )
            for n in best
        ]


def _with_passages(hits: list[Hit], query: Query) -> list[Hit]:
    """Finding a long text's passage is slow, so it waits until the hits are chosen."""
    return [
        hit if hit.passage else replace(hit, passage=chunks.best_passage(hit.content, query))
        for hit in hits
    ]


def _relevance(pool: Candidates, n: int, coverage: float) -> float:
    literal = sum(n in each for each in pool.literals) / max(len(pool.literals), 1)
    return min(1.0, max(coverage, pool.cosines.get(n, 0.0), 0.75 * literal))
