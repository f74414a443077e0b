"""Stored rows as an Arrow table, laid out so that pandas can use its memory without a copy."""

import json
import mmap
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlm_memory.memory import FIELDS, TIMES

FLAGS = ("pinned", "trusted")
_NO_TIME = np.iinfo("int64").min
"""NumPy's NaT. A null would cost a copy of its column."""

_TYPES = {
    **dict.fromkeys((*TIMES, "seq", "access_count", "version", "n"), pa.int64()),
    **dict.fromkeys(("importance", "confidence"), pa.float64()),
    **dict.fromkeys(FLAGS, pa.uint8()),
}
_SCHEMA = pa.schema([(name, _TYPES.get(name, pa.large_string())) for name in (*FIELDS, "n")])
_MOST_SLICES = 256


def from_rows(rows: Sequence[Sequence[Any]]) -> Any:
    """Each row is a memory's stored fields, and then `n`."""
    return _from_columns(list(zip(*rows, strict=True)) or [()] * len(_SCHEMA))


def _from_columns(columns: Sequence[Any]) -> Any:
    arrays = [
        _from_json(values, each.type, len(columns[-1]))
        if type(values) is bytes
        else pa.array(values, each.type)
        for values, each in zip(columns, _SCHEMA, strict=True)
    ]
    for place, name in enumerate(_SCHEMA.names):
        if name in TIMES and arrays[place].null_count:
            arrays[place] = arrays[place].fill_null(_NO_TIME)
    return pa.Table.from_arrays(arrays, schema=_SCHEMA)


def _from_json(array: bytes, kind: Any, count: int) -> Any:
    # Most columns have one value all through a batch, as the user, the status and empty ones do.
    first = array[1 : (len(array) - 1) // count]
    if array[1:] == (first + b",") * (count - 1) + first + b"]":
        return pa.repeat(pa.scalar(json.loads(first), kind), count)
    # Not pyarrow's own JSON reader, which refuses a document of over a megabyte.
    return pa.array(json.loads(array), kind)


def from_batches(batches: Iterable[Sequence[Any]]) -> Any:
    """From batches of columns. In the order of `n`, as every table that is spliced must be."""
    # SQLite does not hold the GIL, so one batch is parsed while the next is read.
    with ThreadPoolExecutor(1) as parser:
        table = pa.concat_tables([*parser.map(_from_columns, batches)] or [from_rows([])])
    numbers = table["n"].to_numpy()
    return table if (np.diff(numbers) > 0).all() else table.take(np.argsort(numbers))


def with_rows(changed: Any, rows: Sequence[Sequence[Any]]) -> Any:
    """A small table of changed rows, in the order of `n`, with `rows` added or put in place."""
    both = pa.concat_tables([from_rows(rows), changed])
    return both.take(np.unique(both["n"].to_numpy(), return_index=True)[1])


def spliced(base: Any, changed: Any) -> Any:
    """`base` with the `changed` rows put in or, where they are no longer current, taken out."""
    if not len(changed):
        return base
    current = changed.filter(pc.equal(changed["status"], "current"))
    old, touched = base["n"].to_numpy(), changed["n"].to_numpy()
    if not len(old):
        return current
    if touched[0] > old[-1]:
        return pa.concat_tables([base, current])
    kept = np.flatnonzero(~np.isin(old, touched))
    places = np.searchsorted(old[kept], current["n"].to_numpy())
    order = np.insert(kept, places, len(old) + np.arange(len(current)))
    both = pa.concat_tables([base, current])
    edges = [0, *(np.flatnonzero(np.diff(order) != 1) + 1).tolist(), len(order)]
    if len(edges) > _MOST_SLICES or not len(order):
        return both.take(order)
    return pa.concat_tables(both.slice(order[start], end - start) for start, end in pairwise(edges))


def with_accesses(table: Any, accessed: Sequence[Sequence[int]]) -> Any:
    """Each of `accessed` is `n`, `last_accessed` and `access_count`."""
    if not accessed or not len(table):
        return table
    numbers, times, counts = np.array(accessed, "int64").T
    known = table["n"].to_numpy()
    places = np.searchsorted(known, numbers).clip(max=len(known) - 1)
    found = known[places] == numbers
    for name, values in (("last_accessed", times), ("access_count", counts)):
        column = table[name].to_numpy()
        if (column[places[found]] != values[found]).any():
            column = column.copy()
            column[places[found]] = values[found]
            table = table.set_column(_SCHEMA.get_field_index(name), name, pa.array(column))
    return table


def write(table: Any, file: IO[bytes]) -> None:
    with pa.ipc.new_file(file, _SCHEMA, options=pa.ipc.IpcWriteOptions(use_threads=False)) as out:
        out.write_table(table.combine_chunks())


def mapped(descriptor: int) -> Any:
    """The table in a file, as a read-only mapping that outlives the descriptor."""
    data = pa.py_buffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
    reader = pa.ipc.open_file(data, options=pa.ipc.IpcReadOptions(use_threads=False))
    batches = [reader.get_batch(place) for place in range(reader.num_record_batches)]
    return pa.Table.from_batches(batches, _SCHEMA)
