"""LangGraph's `BaseStore`. Each item is a keyed memory, so the REPL and search see it too."""

import asyncio
import json
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
    validate_op_namespace,
)

from rlm_memory import MemoryStore
from rlm_memory.env.capturing import keys_under
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError, suggest
from rlm_memory.harness_bridges.langgraph.runs import RunUsers, UserOfRun
from rlm_memory.memory import Memory

POOL = "langgraph"
_PAGE = 500
# A refresh is a new version. Granting this much extra bounds them at 100 a TTL, however many reads.
_SLACK = 1.01

Namespace = tuple[str, ...]


class LangGraphStore(BaseStore):
    """`fields` are the paths in a value that a query searches; by default, all of it.

    The reads in a batch see the store as it was before, and its writes commit together. An item's
    TTL is its memory's `expires_at`, so it is gone on time and needs no sweeper.

    With `user`, as for `MemoryMiddleware`, each user has items of their own.
    """

    supports_ttl = True

    def __init__(
        self,
        store: MemoryStore,
        *,
        fields: Sequence[str] | None = None,
        ttl: TTLConfig | None = None,
        user: UserOfRun | None = None,
    ) -> None:
        self.ttl_config = ttl
        self._users, self._fields = RunUsers(store, user), fields

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return _Items(self._users.current().own, self._fields).batch(list(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))


class _Items:
    """One user's."""

    def __init__(self, store: MemoryStore, fields: Sequence[str] | None) -> None:
        self._store, self._fields = store, fields

    def batch(self, ops: list[Op]) -> list[Result]:
        for op in ops:
            validate_op_namespace(op)
        results = [self._read(op) for op in ops]
        if puts := {_key(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}:
            with self._store.transaction("put") as writer:
                for key, op in puts.items():
                    self._put(writer, key, op)
        return results

    def _read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            memory = self._store.get(key=_key(op.namespace, op.key))
            self._store.touch([memory.id] if memory else [])
            self._refresh([memory] if memory and op.refresh_ttl else [])
            return Item(**_fields(memory)) if memory else None
        if isinstance(op, SearchOp):
            found = list(islice(self._search(op), op.offset, op.offset + op.limit))
            self._refresh([memory for memory, _ in found if op.refresh_ttl])
            return [SearchItem(**_fields(memory), score=score) for memory, score in found]
        if isinstance(op, ListNamespacesOp):
            spaces = {_split(key)[0] for key in self._keys(())}
            conditions = op.match_conditions or ()
            fitting = (s for s in spaces if all(fits_condition(s, each) for each in conditions))
            return sorted({s[: op.max_depth] for s in fitting})[op.offset : op.offset + op.limit]
        return None

    def _refresh(self, read: list[Memory]) -> None:
        """Start the TTL of each item over."""
        now = self._store.clock()
        if not (stale := [memory.id for memory in read if _running_down(memory, now)]):
            return
        with self._store.transaction("refresh") as writer:
            # Read again under the lock, since another writer may have put or deleted them.
            for memory in self._store.recall(id=stale):
                if ttl := _running_down(memory, now):
                    writer.update(memory.id, expires_at=ttl * _SLACK)

    def _put(self, writer: Writer, key: str, op: PutOp) -> None:
        if op.value is None:
            if memory := self._store.get(key=key):
                writer.forget(memory.id)
            return
        value, paths = dict(op.value), op.index or self._fields
        texts = (
            [t for path in paths for t in get_text_at_path(value, path)] if paths else _text(value)
        )
        content = "\n".join(texts).strip() if op.index is not False else ""
        metadata: dict[str, Any] = {"value": value, "indexed": bool(content)}
        if op.ttl is not None:
            metadata["ttl_minutes"] = op.ttl
        writer.add(
            content or f"Item {key}",
            key=key,
            pool=POOL,
            source=POOL,
            metadata=metadata,
            expires_at=_ttl(metadata),
        )

    def _search(self, op: SearchOp) -> Iterator[tuple[Memory, float | None]]:
        """Matches of the query come first, and then the other items, with no score."""
        keys = self._keys(op.namespace_prefix)
        if op.query:
            if op.filter:
                keys = [str(memory.key) for memory in self._passing(keys, op.filter)]
            count, indexed = op.offset + op.limit, {"indexed": True}
            hits = self._store.search(op.query, count, key=keys, metadata=indexed) if keys else []
            yield from ((hit, hit.score) for hit in hits)
            matched = {hit.key for hit in hits}
            keys = [key for key in keys if key not in matched]
        yield from ((memory, None) for memory in self._passing(keys, op.filter))

    def _passing(self, keys: list[str], filter: dict[str, Any] | None) -> Iterator[Memory]:
        for start in range(0, len(keys), _PAGE):
            page = keys[start : start + _PAGE]
            held = {memory.key: memory for memory in self._store.recall(key=page)}
            found = (held[key] for key in page if key in held)
            yield from (memory for memory in found if fits_filter(_value(memory), filter or {}))

    def _keys(self, prefix: Namespace) -> list[str]:
        """Namespace by namespace, each in the order of its first writing."""
        grouped: dict[str, list[str]] = {}
        for key in keys_under(self._store, _start(prefix)):
            grouped.setdefault(key.partition("..")[0], []).append(key)
        return [key for group in grouped.values() for key in group]


def _ttl(metadata: Mapping[str, Any]) -> timedelta | None:
    minutes = metadata.get("ttl_minutes")
    try:
        return None if minutes is None else timedelta(minutes=minutes)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"ttl must be a number of minutes, not {minutes!r:.80}") from None


def _running_down(memory: Memory, now: datetime) -> timedelta | None:
    """The item's TTL, if less than that is left."""
    ttl = _ttl(memory.metadata)
    return ttl if ttl and memory.expires_at and memory.expires_at - now < ttl else None


def _start(namespace: Namespace) -> str:
    return f"{POOL}:" + "".join(f"{label}." for label in namespace)


def _key(namespace: Namespace, key: str) -> str:
    """`langgraph:users.ada..prefs`. A label is never empty and has no dot, so two dots end them."""
    return f"{_start(namespace)}.{key}"


def _split(key: str) -> tuple[Namespace, str]:
    labels, _, name = key.removeprefix(f"{POOL}:").partition("..")
    return tuple(labels.split(".")), name


def _value(memory: Memory) -> dict[str, Any]:
    return dict(memory.metadata.get("value", {"content": memory.content}))


def _fields(memory: Memory) -> dict[str, Any]:
    namespace, key = _split(str(memory.key))
    times = {"created_at": memory.recorded_at, "updated_at": memory.created_at}
    return {"namespace": namespace, "key": key, "value": _value(memory), **times}


def _text(value: dict[str, Any]) -> list[str]:
    """A line for each field, which reads and embeds better than JSON."""
    return [
        f"{name}: {v if isinstance(v, str) else json.dumps(v, ensure_ascii=False, default=str)}"
        for name, v in value.items()
    ]


_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def fits_filter(value: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    return all(_fits(value.get(name), wanted) for name, wanted in filter.items())


def fits_condition(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    if size > len(namespace):
        return False
    start = 0 if condition.match_type == "prefix" else len(namespace) - size
    pairs = zip(namespace[start:], condition.path, strict=False)
    return all(wanted in ("*", label) for label, wanted in pairs)


def _fits(held: Any, wanted: Any) -> bool:
    match wanted:
        case dict() if any(str(name).startswith("$") for name in wanted):
            return all(_compares(held, sign, other) for sign, other in wanted.items())
        case dict():
            return isinstance(held, dict) and fits_filter(held, wanted)
        case list() | tuple():
            alike = isinstance(held, list) and len(held) == len(wanted)
            return alike and all(map(_fits, held, wanted))
    return bool(held == wanted)


def _compares(held: Any, sign: str, other: Any) -> bool:
    """Numbers go by size, and text such as dates by its order. A missing field never fits."""
    if sign in ("$eq", "$ne"):
        return bool(held == other) == (sign == "$eq")
    if sign not in _ORDERINGS:
        raise InputError(f"unknown operator {sign!r}. {suggest(sign, ['$eq', '$ne', *_ORDERINGS])}")
    try:
        return bool(_ORDERINGS[sign](float(held), float(other)))
    except (TypeError, ValueError):
        texts = isinstance(held, str) and isinstance(other, str)
        return texts and bool(_ORDERINGS[sign](held, other))
