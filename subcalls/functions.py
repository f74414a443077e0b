"""The sub-call functions that a cell sees. Their arguments are untrusted.

The operators load pandas, so they are imported only when one is called.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from rlm_memory.errors import InputError, ModelError, RLMMemoryError
from rlm_memory.repl.host_function import HostCall, HostFunction
from rlm_memory.subcalls import text
from rlm_memory.subcalls.call_context import CallContext
from rlm_memory.subcalls.children import ask_children
from rlm_memory.subcalls.concurrency import in_parallel
from rlm_memory.subcalls.endpoints import NO_MODEL
from rlm_memory.subcalls.schema import cell_schema


class SubCalls:
    def __init__(self, site: Callable[[HostCall], AbstractContextManager[CallContext]]) -> None:
        self._site = site

    def all(self) -> list[HostFunction]:
        return [
            self.llm_query,
            self.llm_query_batched,
            self.llm_map,
            self.llm_filter,
            self.llm_reduce,
            self.verify,
            self.rlm_query,
            self.rlm_query_batched,
            self.budget_left,
        ]

    def llm_query(self, call: HostCall, prompt: Any, model: Any = None, sample: Any = 0) -> str:
        """A model's reply to a prompt.

        The same prompt gets the same reply, from the cache. Another `sample` number asks afresh.
        `model` names one of the configured models.
        """
        with self._site(call) as site:
            return site.query(site.endpoint(model), _text(prompt, "prompt"), _sample(sample))

    def llm_query_batched(
        self, call: HostCall, prompts: Any, model: Any = None, sample: Any = 0
    ) -> list[str | None]:
        """Replies to many prompts at once, in order. A failed one is None.

        To vote, give a number for each prompt: llm_query_batched([p] * 3, sample=[0, 1, 2]).
        """
        with self._site(call) as outer:
            endpoint, texts = outer.endpoint(model), _texts(prompts)
            many = isinstance(sample, list | tuple)
            samples = _one_each(sample, texts, "sample") if many else [sample] * len(texts)
            pairs = list(zip(texts, map(_sample, samples), strict=True))
            with outer.batch("llm_query_batched", len(pairs)) as (site, _):
                # More threads than slots, so that a call is ready the moment that one is free.
                width = site.caller.roster.calls.concurrency * 2
                outcomes = in_parallel(lambda pair: site.query(endpoint, *pair), pairs, width)
                return site.without_errors("llm_query_batched", outcomes, range(len(pairs)))

    def llm_map(
        self,
        call: HostCall,
        rows: Any,
        instruction: Any,
        schema: Any = None,
        model: Any = None,
        sample: Any = 0,
    ) -> Any:
        """One value a row, many rows a call: a Series with the rows' index, or a list for a list.
        `schema` is int, bool, a list of labels, or fields such as {"city": str}.

        A JSON Schema works too, and with none each value is text. A row that fails is None. Results
        are cached by row, so a rerun pays only for new rows. A row with `id`, `created_at` and
        `content` is shown as its date, speaker and content. Any other is shown whole.
        """
        from rlm_memory.subcalls.operators.mapping import RowMapper
        from rlm_memory.subcalls.operators.rows import read_rows

        with self._site(call) as outer:
            table, task = read_rows(rows), _text(instruction, "instruction")
            shape = cell_schema(str if schema is None else schema)
            mapper = RowMapper(outer.caller, outer.endpoint(model), task, shape, _sample(sample))
            with outer.batch("llm_map", len(table.lines), instruction=task) as (site, span):
                outcomes = mapper.run(table.lines, span, site.place)
                return table.aligned(site.without_errors("llm_map", outcomes, table.labels()))

    def llm_filter(self, call: HostCall, rows: Any, condition: Any, model: Any = None) -> Any:
        """The rows that meet a condition given in words.

        Rows that could not be judged are left out, and a notice names them.
        """
        from rlm_memory.subcalls.operators.mapping import RowMapper
        from rlm_memory.subcalls.operators.rows import read_rows

        with self._site(call) as outer:
            table = read_rows(rows)
            task = text.prompt("filter", condition=_text(condition, "condition"))
            mapper = RowMapper(outer.caller, outer.endpoint(model), task, cell_schema(bool), 0)
            with outer.batch("llm_filter", len(table.lines), instruction=condition) as (site, span):
                outcomes = mapper.run(table.lines, span, site.place)
                if outcomes and all(isinstance(each, RLMMemoryError) for each in outcomes):
                    raise outcomes[0]  # An empty result would read as "none of them".
                flags = site.without_errors("llm_filter", outcomes, table.labels(), "are left out")
                return table.chosen([place for place, flag in enumerate(flags) if flag])

    def llm_reduce(self, call: HostCall, rows: Any, instruction: Any, model: Any = None) -> str:
        """One text, such as a summary, from any number of rows.

        Raises if any of the rows could not be read. A rerun pays only for what is missing.
        """
        from rlm_memory.subcalls.operators.reducing import reduce_rows
        from rlm_memory.subcalls.operators.rows import read_rows

        with self._site(call) as outer:
            table = read_rows([rows] if isinstance(rows, str) else rows)
            endpoint, task = outer.endpoint(model), _text(instruction, "instruction")
            if not table.lines:
                raise InputError("llm_reduce was given no rows, so any result would be invented")
            with outer.batch("llm_reduce", len(table.lines), instruction=task) as (site, _):
                return reduce_rows(site.caller, endpoint, table, task, site.place)

    def verify(self, call: HostCall, claim: Any, rows: Any, model: Any = None) -> dict[str, Any]:
        """Checks a claim against rows: {"supported": bool, "verdict", "reason", "ids"}.

        The verdict is supported, contradicted or unknown. `ids` names the rows that bear on it.
        """
        from rlm_memory.subcalls.operators.reducing import verify_claim
        from rlm_memory.subcalls.operators.rows import read_rows

        with self._site(call) as outer:
            table = read_rows([rows] if isinstance(rows, str | dict) else rows)
            endpoint, claim = outer.endpoint(model), _text(claim, "claim")
            with outer.batch("verify", len(table.lines), instruction=claim) as (site, _):
                return verify_claim(site.caller, endpoint, table, claim, site.place)

    def rlm_query(self, call: HostCall, prompt: Any, context: Any = None) -> Any:
        """The answer of a child with its own REPL, for a sub-task that needs several steps.

        The child has `context`, and can read the same memories but not write. It cannot see your
        variables. At the depth limit this is a plain call, with the context in its prompt.
        """
        with self._site(call) as site:
            [outcome] = ask_children(site, [(_text(prompt, "prompt"), context)])
            if isinstance(outcome, RLMMemoryError):
                raise outcome
            return outcome

    def rlm_query_batched(self, call: HostCall, prompts: Any, contexts: Any = None) -> list[Any]:
        """Many children at once, each with its own context. A failed one is None."""
        with self._site(call) as outer:
            outer.endpoint(None)
            texts = _texts(prompts)
            each = (
                [None] * len(texts) if contexts is None else _one_each(contexts, texts, "contexts")
            )
            with outer.batch("rlm_query_batched", len(texts)) as (site, _):
                outcomes = ask_children(site, list(zip(texts, each, strict=True)))
                return site.without_errors("rlm_query_batched", outcomes, range(len(texts)))

    def budget_left(self, call: HostCall) -> dict[str, Any]:
        """The calls, tokens, cost, seconds and depth that remain. None is no limit."""
        with self._site(call) as site:
            ledger = site.caller.ledger
            left = {k: v if math.isfinite(v) else None for k, v in vars(ledger.left()).items()}
            whole = {k: v if v is None or k == "cost" else int(v) for k, v in left.items()}
            return whole | {"depth": ledger.budget.max_depth - site.place.depth + 1}


def declarations() -> list[HostFunction]:
    """The functions, tied to no REPL, for help texts and reference pages."""

    def nowhere(call: HostCall) -> AbstractContextManager[CallContext]:
        raise ModelError(NO_MODEL)

    return SubCalls(nowhere).all()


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
