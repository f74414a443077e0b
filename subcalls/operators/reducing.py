"""One result from many rows: a summary, or a verdict on a claim."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rlm_memory.errors import ModelError, RLMMemoryError
from rlm_memory.subcalls.caller import Caller, ModelRequest, TreePosition
from rlm_memory.subcalls.concurrency import in_parallel
from rlm_memory.subcalls.endpoints import Endpoint
from rlm_memory.subcalls.operators.rows import Rows, block, full_packs, pack_size, stable_packs
from rlm_memory.subcalls.text import as_data, json_in, prompt

Item = TypeVar("Item")
Result = TypeVar("Result")

_VERDICTS = ("supported", "contradicted", "unknown")


def reduce_rows(
    caller: Caller, endpoint: Endpoint, rows: Rows, instruction: str, position: TreePosition
) -> str:
    lines = rows.with_ids()
    size = pack_size(caller, endpoint)
    packs, source = stable_packs(lines, size), "the data"

    def ask(pack: range) -> str:
        name = "reduce" if len(packs) == 1 else "reduce_part"
        rows_text = block(lines[pack.start : pack.stop])
        text = prompt(name, instruction=instruction, source=source, rows=rows_text)
        reply = caller.call(ModelRequest([{"role": "user", "content": text}], endpoint), position)
        if reply.cut_off:
            raise ModelError("a reply was cut off (calls.max_output_tokens). Ask for less")
        return reply.text.strip()

    while len(notes := all_of(ask, packs, caller)) > 1:
        lines, source = [as_data(note) for note in notes], "notes on successive parts of the data"
        packs = full_packs(lines, size, most=len(lines), least=2)
    return notes[0]


def all_of(work: Callable[[Item], Result], packs: Sequence[Item], caller: Caller) -> list[Result]:
    """Every pack's result. One from only some of the rows would pass for the whole, so it raises.

    The packs that succeeded are cached, and a rerun pays only for the others.
    """
    results = []
    for outcome in in_parallel(work, packs, caller.endpoints.calls.concurrency):
        if isinstance(outcome, RLMMemoryError):
            raise outcome
        results.append(outcome)
    return results


def verify_claim(
    caller: Caller, endpoint: Endpoint, rows: Rows, claim: str, position: TreePosition
) -> dict[str, Any]:
    """Many rows are first narrowed to those that bear on the claim, which are judged together."""

    def judge(indexes: Sequence[int]) -> dict[str, Any]:
        if not indexes:
            return {"verdict": "unknown", "reason": "No row bears on it.", "rows": []}
        text = prompt("verify", claim=as_data(claim), rows=block(rows.lines[p] for p in indexes))
        request = ModelRequest(
            [{"role": "user", "content": text}],
            endpoint,
            accept=lambda reply: _finding(reply, indexes) is not None,
        )
        return _finding(caller.call(request, position).text, indexes) or {}

    findings = all_of(judge, stable_packs(rows.lines, pack_size(caller, endpoint)), caller)
    finding = findings[0]
    if len(findings) > 1:
        finding = judge([row for each in findings for row in each["rows"]])
    names = rows.ids or rows.labels()
    return {
        "supported": finding["verdict"] == "supported",
        "verdict": finding["verdict"],
        "reason": finding["reason"],
        "ids": [names[row] for row in finding["rows"]],
    }


def _finding(reply: str, indexes: Sequence[int]) -> dict[str, Any] | None:
    """None unless the reply is well formed and any verdict rests on rows that were shown."""
    try:
        value = json_in(reply)
        verdict, numbers = value["verdict"].casefold(), sorted({int(n) for n in value["rows"]})
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return None
    shown = all(1 <= number <= len(indexes) for number in numbers)
    if verdict not in _VERDICTS or not shown or (verdict != "unknown" and not numbers):
        return None
    reason = str(value.get("reason", ""))
    return {"verdict": verdict, "reason": reason, "rows": [indexes[n - 1] for n in numbers]}
