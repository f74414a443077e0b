"""Recursion: a question handed to a child loop with a sandbox of its own."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rlm_memory.errors import BudgetExceededError, ModelError
from rlm_memory.repl.wire.values import plain
from rlm_memory.subcalls.concurrency import in_parallel
from rlm_memory.subcalls.loop.loop import ANSWERED, Loop
from rlm_memory.subcalls.storage import digest
from rlm_memory.subcalls.text import prompt, tagged
from rlm_memory.subcalls.workspace import CallContext
from rlm_memory.text import clip

# Each child is a process, and each may have as many children again.
_SANDBOXES_AT_ONCE = 8
_LISTED_CITATIONS = 10


def ask_children(call: CallContext, tasks: Sequence[tuple[str, Any]]) -> list[Any]:
    """Each (question, context)'s answer or error. Identical tasks share one child."""
    identities: list[str] = []
    distinct: dict[str, tuple[str, Any]] = {}
    for number, task in enumerate(tasks):
        identity = _identity(call, *task)
        if identity in distinct and plain(distinct[identity]) != plain(task):
            identity += f"-{number}"
        identities.append(identity)
        distinct[identity] = task
    width = call.caller.endpoints.calls.concurrency
    outcomes = in_parallel(
        lambda identity: _ask(call, *distinct[identity], identity),
        list(distinct),
        width if _at_max_depth(call) else min(width, _SANDBOXES_AT_ONCE),
    )
    by_identity = dict(zip(distinct, outcomes, strict=True))
    return [by_identity[identity] for identity in identities]


def _at_max_depth(call: CallContext) -> bool:
    return call.position.depth >= call.caller.ledger.budget.max_depth


def _ask(call: CallContext, question: str, context: Any, identity: str) -> Any:
    endpoint = call.endpoint(None)
    if _at_max_depth(call):
        if context is not None:
            question = prompt("with_context", context=_as_block(context), question=question)
        if instructions := call.caller.instructions:
            question = f"{prompt('instructions', instructions=instructions)}\n\n{question}"
        return call.query(endpoint, question)
    caller, position = call.caller, call.position
    position.stop.check()
    if caller.ledger.seconds_left() <= 0:
        raise caller.ledger.refusal("max_seconds")
    with (
        caller.trace.start("child", position.parent, position.depth, question=question) as span,
        call.workspace.child(context) as workspace,
    ):
        loop = Loop(workspace, caller, replace(position, parent=span), question, identity=identity)
        outcome = loop.run()
        position.stop.check()
        reason = span.result["stop_reason"] = outcome.stop_reason
        if outcome.final is None:
            message = f"the child stopped with no answer ({outcome.error or reason})"
            raise ModelError(message) if outcome.error else BudgetExceededError(message, reason)
        span.result["value"] = clip(
            json.dumps(plain(outcome.final.value), ensure_ascii=False), 4000
        )
    if reason != ANSWERED:
        call.notice(f"A child stopped early ({reason}), so its answer may be incomplete.")
    if ids := list(dict.fromkeys(name for kept in outcome.buffer for name in kept["ids"])):
        call.notice(f"The child for {question!r:.60} cites {', '.join(ids[:_LISTED_CITATIONS])}")
    return outcome.final.value


def _is_table(context: Any) -> bool:
    return hasattr(context, "columns")


def _as_block(context: Any) -> str:
    if _is_table(context):
        from rlm_memory.subcalls.operators.rows import block, read_rows

        return block(read_rows(context).with_ids())
    text = context if isinstance(context, str) else json.dumps(plain(context), ensure_ascii=False)
    return tagged("context", text)


def _identity(call: CallContext, question: str, context: Any) -> str:
    """The same in a rerun or a replay, although time and use change a memory's other fields."""
    if _is_table(context) and {"id", "content", "created_at"} <= set(context.columns):
        context = [list(context.columns), context[["id", "content"]]]
    return digest(call.position.depth, question, plain(context))
