"""One value for each row, asking again only for the rows that lack one."""

import contextlib
import json
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rlm_memory.budget import Usage
from rlm_memory.errors import ModelError, RLMMemoryError
from rlm_memory.subcalls.caller import Caller, ModelRequest, TreePosition, was_rejected
from rlm_memory.subcalls.concurrency import in_parallel
from rlm_memory.subcalls.endpoints import Endpoint
from rlm_memory.subcalls.operators.rows import block, full_packs, pack_size
from rlm_memory.subcalls.schema import Schema
from rlm_memory.subcalls.storage import Saved, digest
from rlm_memory.subcalls.text import json_in, prompt
from rlm_memory.subcalls.trace import Span

# Models skip and misnumber rows in longer lists, however short the rows are.
_MOST_ROWS = 100
_LINE = re.compile(r'^[ \t*-]*"?(\d{1,6})"?\**(?::|[.)](?= ))\**[ \t]*', re.M)


@dataclass(frozen=True)
class Vote:
    """The values that a row got, and the one that most of them agree on."""

    winner: Any
    """An error if there is none."""
    values: list[Any]
    is_unanimous: bool


def count_votes(outcomes: Sequence[Any]) -> Vote:
    """From one row's value or error in each round."""
    values = [each for each in outcomes if not isinstance(each, RLMMemoryError)]
    if not values:
        return Vote(outcomes[0], [], is_unanimous=True)
    most = max(map(values.count, values))
    leaders = [each for each in values if values.count(each) == most]
    winner = leaders[0] if len(leaders) == most else ModelError("the votes were tied")
    return Vote(winner, values, is_unanimous=most == len(outcomes))


class RowMapper:
    """`sent`, `cached` and `merged` count the rows of every run so far."""

    def __init__(
        self, caller: Caller, endpoint: Endpoint, instruction: str, schema: Schema
    ) -> None:
        self._caller = caller
        self._endpoint = endpoint
        self._schema = schema
        shape = json.dumps(schema.json, ensure_ascii=False)
        self._prompt = partial(prompt, "map", instruction=instruction, schema=shape)
        self.sent = self.cached = self.merged = 0

    def run(
        self, lines: Sequence[str], sample: int, span: Span, position: TreePosition
    ) -> list[Any]:
        """A value for each line, or the error that it last met."""
        table = digest(self._endpoint.name, self._prompt(rows="", again=""), sample)
        keys = {line: digest(line)[:20] for line in lines}
        saved = self._caller.cache.load(self._endpoint, table)
        found = {line: saved[key] for line, key in keys.items() if key in saved}
        self.merged += len(lines) - len(keys)
        self.cached += len(found)
        self.sent += len(keys) - len(found)
        if found:
            tokens, cost = (sum(getattr(s, n) for s in found.values()) for n in ("tokens", "cost"))
            reused = Usage(cache_hits=len(found), saved_tokens=round(tokens), saved_cost=cost)
            self._caller.charge(self._endpoint, span, reused)
        order = list(keys)
        if sample:  # Among other neighbours, even a model that never varies gives a second opinion.
            random.Random(sample).shuffle(order)
        errors: dict[str, RLMMemoryError] = {}
        for attempt in range(self._caller.endpoints.calls.retries + 2):
            missing = [line for line in order if line not in found and line not in errors]
            ask = partial(self._ask, table=table, position=position, attempt=attempt)
            self._ask_all(ask, self._packs(missing, attempt), found, errors)
        span.result |= {"table": table, "rows": {keys[k]: v.value for k, v in found.items()}}
        invalid = ModelError("the model gave no reply for them that fits the schema")
        return [found[line].value if line in found else errors.get(line, invalid) for line in lines]

    def _ask_all(
        self,
        ask: Callable[[list[str]], dict[str, Saved]],
        packs: list[list[str]],
        found: dict[str, Saved],
        errors: dict[str, RLMMemoryError],
    ) -> None:
        """A pack that is rejected or refused is halved until the rows at fault stand alone."""

        def rejected_among(packs: list[list[str]]) -> list[list[str]]:
            outcomes = in_parallel(ask, packs, self._caller.endpoints.calls.concurrency)
            for pack, outcome in zip(packs, outcomes, strict=True):
                if isinstance(outcome, RLMMemoryError):
                    errors.update(dict.fromkeys(pack, outcome))
                else:
                    found.update(outcome)
                    for line in pack:
                        errors.pop(line, None)
            return [
                p for p in packs if len(p) > 1 and p[0] in errors and was_rejected(errors[p[0]])
            ]

        rejected = rejected_among(packs)
        if rejected and not found:
            # If single rows fail too, the fault is in the instruction or the settings.
            rows = [line for pack in rejected for line in pack]
            trials = [[rows[index]] for index in sorted({0, len(rows) // 2, len(rows) - 1})]
            rejected_among(trials)
            if all(line in errors for [line] in trials):
                return
            rejected = [[line for line in pack if [line] not in trials] for pack in rejected]
        while rejected:
            halves = (half for p in rejected for half in (p[: len(p) // 2], p[len(p) // 2 :]))
            rejected = rejected_among(list(filter(None, halves)))

    def _packs(self, lines: list[str], attempt: int) -> list[list[str]]:
        # Each further try halves the packs, which also isolates a row that confuses the model.
        tokens = min(pack_size(self._caller, self._endpoint), self._caller.ledger.left().tokens / 4)
        packs = full_packs(lines, int(tokens), max(1, _MOST_ROWS >> attempt))
        return [lines[pack.start : pack.stop] for pack in packs]

    def _ask(
        self, pack: list[str], table: str, position: TreePosition, attempt: int
    ) -> dict[str, Saved]:
        again = f"This is try {attempt + 1}: earlier replies broke that form." if attempt else ""
        text = self._prompt(rows=block(pack), again=again)
        request = ModelRequest([{"role": "user", "content": text}], self._endpoint)
        reply = self._caller.send(request, position)
        values = read_values(reply.text, len(pack), self._schema, cut_off=reply.cut_off)
        share = max(1, len(values))
        found = {
            pack[number - 1]: Saved(value, reply.tokens / share, reply.cost / share)
            for number, value in values.items()
        }
        entries = {digest(line)[:20]: saved for line, saved in found.items()}
        self._caller.cache.save(self._endpoint, table, entries)
        return found


def read_values(reply: str, count: int, schema: Schema, *, cut_off: bool = False) -> dict[int, Any]:
    """The valid values by row number. A row answered twice, differently, has none."""
    pairs = _pairs(reply, count)
    if any(not 1 <= number <= count for number, _ in pairs):
        return {}  # It numbered the rows in its own way, so no number can be trusted.
    values: dict[int, Any] = {}
    ambiguous = set()
    for number, raw in pairs[: -1 if cut_off else None]:
        with contextlib.suppress(ValueError):
            value = schema.read(raw)
            json.dumps(value, allow_nan=False)  # Python reads NaN as a number, and JSON does not.
            if values.setdefault(number, value) != value:
                ambiguous.add(number)
    return {number: value for number, value in values.items() if number not in ambiguous}


def _pairs(reply: str, count: int) -> list[tuple[int, Any]]:
    """From `N: value` lines, or from the JSON object or full-length list that some models send."""
    if reply.lstrip("`json \n")[:1] in ("{", "["):
        with contextlib.suppress(ValueError):
            whole = json_in(reply)
            if isinstance(whole, dict) and all(key.isdecimal() for key in whole):
                return [(int(key), value) for key, value in whole.items()]
            if isinstance(whole, list) and len(whole) == count > 1:
                return list(enumerate(whole, 1))
    pairs, position = [], 0
    while start := _LINE.search(reply, position):
        rest = reply[start.end() :]
        try:
            value, length = json.JSONDecoder().raw_decode(rest)
            whole_line = not rest[length:].partition("\n")[0].strip(", \t\r")
        except (ValueError, RecursionError):
            whole_line = False
        if not whole_line:
            line = rest.partition("\n")[0]
            value, length = line.strip(), len(line)
        position = start.end() + length
        # Bare words are a value, but a quote that never closes is a broken one.
        if whole_line or (value and not (value[0] == '"' and value.count('"') == 1)):
            pairs.append((int(start[1]), value))
    return pairs
