"""The sub-call functions that a cell sees. Their arguments are untrusted.

The operators load pandas, so they are imported only when one is called.
"""

import math
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import InputError, RLMMemoryError
from rlm_memory.subcalls import text
from rlm_memory.subcalls.concurrency import in_parallel
from rlm_memory.subcalls.loop.children import ask_children
from rlm_memory.subcalls.schema import cell_schema
from rlm_memory.subcalls.workspace import CallContext, SubCall

if TYPE_CHECKING:
    from rlm_memory.subcalls.operators.mapping import RowMapper

_MOST_VOTES, _LISTED_DISPUTES = 9, 20


def llm_query(call: CallContext, prompt: Any, model: Any = None, sample: Any = 0) -> str:
    """A model's reply to a prompt.

    The same prompt gets the same reply, from the cache. Another `sample` number asks afresh.
    `model` names one of the configured models.
    """
    return call.query(call.endpoint(model), _text(prompt, "prompt"), _sample(sample))


def llm_query_batched(
    call: CallContext, prompts: Any, model: Any = None, sample: Any = 0
) -> list[str | None]:
    """Replies to many prompts at once, in order. A failed one is None.

    To vote, give a number for each prompt: llm_query_batched([p] * 3, sample=[0, 1, 2]).
    """
    endpoint, texts = call.endpoint(model), _texts(prompts)
    many = isinstance(sample, list | tuple)
    samples = _one_each(sample, texts, "sample") if many else [sample] * len(texts)
    pairs = list(zip(texts, map(_sample, samples), strict=True))
    with call.batch("llm_query_batched", len(pairs)) as (batch, _):
        # More threads than slots, so that a call is ready the moment that one is free.
        width = batch.caller.endpoints.calls.concurrency * 2
        outcomes = in_parallel(lambda pair: batch.query(endpoint, *pair), pairs, width)
        return batch.without_errors("llm_query_batched", outcomes, range(len(pairs)))


def llm_map(
    call: CallContext,
    rows: Any,
    instruction: Any,
    schema: Any = None,
    model: Any = None,
    sample: Any = 0,
    votes: Any = 1,
) -> Any:
    """One value a row, many rows a call: a Series with the rows' index, or a list for a list.
    `schema` is int, bool, a list of labels, {label: meaning}, or fields such as {"city": str}.
    `votes=3` takes the majority and names disputed rows.

    A JSON Schema works too, and with none each value is text. A row that fails, or whose votes are
    tied, is None. Results are cached by row, so a rerun pays only for new rows, and `sample=0`, 1
    and 2 give each of three votes at no cost. A row with `id`, `created_at` and `content` is shown
    as its date, speaker and content. Any other is shown whole.
    """
    from rlm_memory.subcalls.operators.mapping import RowMapper, count_votes
    from rlm_memory.subcalls.operators.rows import read_rows

    table, task, first = read_rows(rows), _text(instruction, "instruction"), _sample(sample)
    if type(votes) is not int or not 1 <= votes <= _MOST_VOTES:
        raise InputError(f"votes must be a whole number from 1 to {_MOST_VOTES}, not {votes!r:.40}")
    shape = cell_schema(str if schema is None else schema)
    mapper, rounds = RowMapper(call.caller, call.endpoint(model), task, shape), []
    for number in range(first, first + votes):
        with call.batch("llm_map", len(table.lines), instruction=task) as (batch, span):
            rounds.append(mapper.run(table.lines, number, span, batch.position))
            span.result["failed"] = sum(isinstance(each, RLMMemoryError) for each in rounds[-1])
    results = [count_votes(outcomes) for outcomes in zip(*rounds, strict=True)]
    call.notice(_row_counts("llm_map", mapper, votes))
    pairs = zip(table.labels(), results, strict=True)
    if disputed := [
        f"{label} {vote.values!r:.100}" for label, vote in pairs if not vote.is_unanimous
    ]:
        listed = "; ".join(disputed[:_LISTED_DISPUTES]) + "; ..." * (
            len(disputed) > _LISTED_DISPUTES
        )
        call.notice(f"llm_map: {len(disputed):,} of {len(results):,} rows were disputed: {listed}")
    winners = [vote.winner for vote in results]
    return table.aligned(batch.without_errors("llm_map", winners, table.labels()))


def llm_filter(call: CallContext, rows: Any, condition: Any, model: Any = None) -> Any:
    """The rows that meet a condition given in words.

    Rows that could not be judged are left out, and a notice names them.
    """
    from rlm_memory.subcalls.operators.mapping import RowMapper
    from rlm_memory.subcalls.operators.rows import read_rows

    table = read_rows(rows)
    task = text.prompt("filter", condition=_text(condition, "condition"))
    mapper = RowMapper(call.caller, call.endpoint(model), task, cell_schema(bool))
    with call.batch("llm_filter", len(table.lines), instruction=condition) as (batch, span):
        outcomes = mapper.run(table.lines, 0, span, batch.position)
        if outcomes and all(isinstance(each, RLMMemoryError) for each in outcomes):
            raise outcomes[0]  # An empty result would read as "none of them".
        batch.notice(_row_counts("llm_filter", mapper))
        flags = batch.without_errors("llm_filter", outcomes, table.labels(), "are left out")
        return table.chosen([row for row, flag in enumerate(flags) if flag])


def llm_reduce(call: CallContext, rows: Any, instruction: Any, model: Any = None) -> str:
    """One text, such as a summary, from any number of rows.

    Raises if any of the rows could not be read. A rerun pays only for what is missing.
    """
    from rlm_memory.subcalls.operators.reducing import reduce_rows
    from rlm_memory.subcalls.operators.rows import read_rows

    table = read_rows([rows] if isinstance(rows, str) else rows)
    endpoint, task = call.endpoint(model), _text(instruction, "instruction")
    if not table.lines:
        raise InputError("llm_reduce was given no rows, so any result would be invented")
    with call.batch("llm_reduce", len(table.lines), instruction=task) as (batch, _):
        return reduce_rows(batch.caller, endpoint, table, task, batch.position)


def verify(call: CallContext, claim: Any, rows: Any, model: Any = None) -> dict[str, Any]:
    """Checks a claim against rows: {"supported": bool, "verdict", "reason", "ids"}.

    The verdict is supported, contradicted or unknown. `ids` names the rows that bear on it.
    """
    from rlm_memory.subcalls.operators.reducing import verify_claim
    from rlm_memory.subcalls.operators.rows import read_rows

    table = read_rows([rows] if isinstance(rows, str | dict) else rows)
    endpoint, claim = call.endpoint(model), _text(claim, "claim")
    with call.batch("verify", len(table.lines), instruction=claim) as (batch, _):
        return verify_claim(batch.caller, endpoint, table, claim, batch.position)


def rlm_query(call: CallContext, prompt: Any, context: Any = None) -> Any:
    """The answer of a child with its own REPL, for a sub-task that needs several steps.

    The child has `context`, and can read the same memories but not write. It cannot see your
    variables. At the depth limit this is a plain call, with the context in its prompt.
    """
    [outcome] = ask_children(call, [(_text(prompt, "prompt"), context)])
    if isinstance(outcome, RLMMemoryError):
        raise outcome
    return outcome


def rlm_query_batched(call: CallContext, prompts: Any, contexts: Any = None) -> list[Any]:
    """Many children at once, each with its own context. A failed one is None."""
    call.endpoint(None)
    texts = _texts(prompts)
    each = [None] * len(texts) if contexts is None else _one_each(contexts, texts, "contexts")
    with call.batch("rlm_query_batched", len(texts)) as (batch, _):
        outcomes = ask_children(batch, list(zip(texts, each, strict=True)))
        return batch.without_errors("rlm_query_batched", outcomes, range(len(texts)))


def budget_left(call: CallContext) -> dict[str, Any]:
    """The calls, tokens, cost, seconds and depth that remain. None is no limit."""
    ledger = call.caller.ledger
    left = {k: v if math.isfinite(v) else None for k, v in vars(ledger.left()).items()}
    whole = {k: v if v is None or k == "cost" else int(v) for k, v in left.items()}
    return whole | {"depth": ledger.budget.max_depth - call.position.depth + 1}


def declarations() -> list[SubCall]:
    """The functions, in the order in which prompts and reference pages list them."""
    return [
        llm_query,
        llm_query_batched,
        llm_map,
        llm_filter,
        llm_reduce,
        verify,
        rlm_query,
        rlm_query_batched,
        budget_left,
    ]


def _row_counts(name: str, mapper: "RowMapper", votes: int = 1) -> str:
    over = f" over {votes} votes" * (votes > 1)
    return (
        f"[Rows: {mapper.sent:,} sent, {mapper.cached:,} cached, {mapper.merged:,} merged as "
        f"repeats, in {name}{over}]"
    )


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise InputError(
            f"{name} must be text, not {type(value).__name__}. Rows go to llm_map or llm_reduce, "
            "or split them into texts with chunk(data, tokens)"
        )
    if not value.strip():
        raise InputError(f"{name} is empty")
    return value.encode(errors="replace").decode()  # No request can carry a lone surrogate.


def _texts(prompts: Any) -> list[str]:
    if hasattr(prompts, "tolist"):
        prompts = prompts.tolist()
    if not isinstance(prompts, list | tuple):
        raise InputError(f"prompts must be a list of texts, not {type(prompts).__name__}")
    return [_text(each, f"prompts[{number}]") for number, each in enumerate(prompts)]


def _one_each(values: Any, prompts: list[str], name: str) -> list[Any]:
    if not isinstance(values, list | tuple) or len(values) != len(prompts):
        raise InputError(f"{name} must be a list with one item for each of {len(prompts)} prompts")
    return list(values)


def _sample(value: Any) -> int:
    if not isinstance(value, int):
        raise InputError(f"sample must be a whole number, not {value!r:.40}")
    return value
