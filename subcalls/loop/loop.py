"""The loop itself. The root and every child run this one."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rlm_memory import clock
from rlm_memory.errors import (
    BudgetExceededError,
    CancelledError,
    InputError,
    ModelError,
    RLMMemoryError,
    SandboxError,
)
from rlm_memory.models import Message, prompt_tokens
from rlm_memory.repl.result import CellResult, Final, Kept
from rlm_memory.repl.wire.values import plain
from rlm_memory.subcalls.caller import REPLY, Caller, ModelReply, ModelRequest, TreePosition
from rlm_memory.subcalls.ledger import Allowance
from rlm_memory.subcalls.loop.blocks import find_blocks
from rlm_memory.subcalls.loop.prompt import (
    TurnHistory,
    ending_with,
    opening,
    system_prompt,
    task,
    what_is_left,
)
from rlm_memory.subcalls.loop.replies import (
    ParsedReply,
    as_expression,
    assigned_names,
    parse_reply,
    states_an_answer,
)
from rlm_memory.subcalls.schema import Schema
from rlm_memory.subcalls.storage import Saved, digest
from rlm_memory.subcalls.text import prompt, tagged, without_particulars
from rlm_memory.subcalls.workspace import Workspace
from rlm_memory.tokens import count_tokens

ANSWERED = "answered"
_PREMATURE = "Your FINAL was ignored, as it came before this output. Finish now if it holds."
_RESUMABLE = ("cancelled", "model_error")
_HELD_SHARE = 0.25
_HELD_INPUT, _HELD_OUTPUT, _HELD_SECONDS = 6000, 4000, 60.0
_CLOSING_OUTPUT = 2000
_DIGEST_SIZES = (12_000, 4000, 1200, 400)


@dataclass(frozen=True)
class LoopResult:
    final: Final | None
    stop_reason: str
    buffer: list[Kept]
    error: str | None = None


class Loop:
    """Answers one question in a workspace."""

    def __init__(
        self,
        workspace: Workspace,
        caller: Caller,
        position: TreePosition,
        question: str,
        *,
        schema: Schema | None = None,
        identity: str = "root",
    ) -> None:
        self._workspace = workspace
        self._caller = caller
        self._position = position
        self._schema = schema
        self._task = task(question, schema)
        self._turns = Turns(caller, position, identity)
        self._buffer: list[Kept] = []
        self._has_replied = False
        self._old_draft = self._draft() if workspace.is_used else None
        self.system = system_prompt(
            workspace.names(sub_calls=position.depth < caller.ledger.budget.max_depth),
            workspace.settings.repl.output_chars,
            has_context=workspace.has_context,
            models=[endpoint.name for endpoint in caller.endpoints.all],
            instructions=caller.instructions,
        )

    def run(self) -> LoopResult:
        is_root = not self._position.depth
        if is_root:
            self._turns.hold_back()
        try:
            outcome = self._run(self._history())
        except CancelledError:
            outcome = self._so_far("cancelled")
        except ModelError as error:
            if not self._has_replied:
                raise  # Nothing would be lost, and the cause is most likely the set-up.
            outcome = self._so_far("model_error", str(error))
        finally:
            if is_root:
                self._caller.ledger.hold_back(None)
        if outcome.stop_reason not in _RESUMABLE and (is_root or outcome.stop_reason != ANSWERED):
            self._turns.forget()
        return outcome

    def _history(self) -> TurnHistory:
        workspace, describe = self._workspace, self._workspace.sandbox.describe
        sample = workspace.sandbox.sample() if workspace.has_context else ""
        today = workspace.store.clock() if workspace.store is not None else clock.now()
        first = opening(today, describe(), sample, workspace.earlier(), self._task)
        window = self._turns.endpoint.max_input_tokens
        spare = window - count_tokens(self.system + first)
        if spare < window // 8:
            raise InputError(
                f"the question and the instructions fill the model's {window:,} tokens "
                "(calls.max_input_tokens). Pass long text as context, not in the question"
            )
        limit = min(self._caller.endpoints.calls.history_tokens, spare * 2 // 3)
        return TurnHistory(self.system, first, limit, describe)

    def _run(self, history: TurnHistory) -> LoopResult:
        limit = "max_turns"
        try:
            for number in range(1, self._caller.ledger.budget.max_turns + 1):
                self._position.stop.check()
                reply = self._turns.next(history, number)
                self._has_replied = True
                parsed = parse_reply(reply.text, cut_off=reply.cut_off)
                result = self._act(parsed)
                if isinstance(result, Final):
                    # An answer worked out while sub-calls were being refused may be partial.
                    refused = None if self._position.depth else self._caller.ledger.refused
                    return LoopResult(result, refused or ANSWERED, self._buffer)
                history.add(parsed.text, result)
        except BudgetExceededError as error:
            limit = error.limit
        try:
            final = self._closing_answer(self._turns.closing(history, self._task, limit))
        except BudgetExceededError:
            final = None
        return LoopResult(final, limit, self._buffer) if final else self._so_far(limit)

    def _act(self, parsed: ParsedReply) -> Final | str:
        """The answer, or what to tell the model."""
        if parsed.fault:
            return prompt("nudge", fault=parsed.fault)
        told: list[str] = []
        has_output = may_be_guessing = False
        for number, code in enumerate(parsed.cells, 1):
            # A remark on output that the model has not seen may be output that it made up.
            may_be_guessing |= has_output and number > parsed.before_remarks
            finishes = re.search(r"FINAL|ready\W+(=|True)", code)
            if (may_be_guessing and finishes) or (has_output and states_an_answer(code)):
                return "\n".join([*told, _PREMATURE])
            result = self._run_cell(code)
            has_output = has_output or bool(result.output.strip())
            told.append(tagged("output", result.text()))
            if result.final is not None:
                return self._checked(result.final, told)
            self._position.stop.check()
            if not result.ok:
                skipped = number < len(parsed.cells) or parsed.final or parsed.variable
                return "\n".join(told + ["The rest of your message was skipped."] * bool(skipped))
        if may_be_guessing and (parsed.final or parsed.variable):
            return "\n".join([*told, _PREMATURE])
        ending = self._ending(parsed)
        if isinstance(ending, Final):
            return self._checked(ending, told)
        return "\n".join([*told, *filter(None, [ending])])

    def _run_cell(self, code: str) -> CellResult:
        result = self._workspace.run(code, self._caller, self._position, supervised=True)
        self._buffer += result.buffer
        self._workspace.variables |= assigned_names(code)
        # Whatever was computed from calls that all failed would be a wrong answer.
        for failure in list(self._caller.unusable.values()):
            raise ModelError(failure)
        return result

    def _ending(self, parsed: ParsedReply) -> Final | str:
        """The answer that the reply's prose gives, or what to tell the model of it."""
        if parsed.invented_output:
            return "What you wrote after that code was ignored: only this is its output."
        written = parsed.variable or parsed.final
        if not written:
            return ""
        if written == "answer" and not parsed.quoted:
            draft = self._draft()
            return "`answer` holds nothing yet." if draft is None else Final(draft)
        code = None if parsed.quoted else as_expression(written, self._workspace.variables)
        if code and not code.isidentifier():
            result = self._run_cell(f"FINAL(({code}\n))")
            if result.final is not None:
                return result.final
            # Text such as "notes.txt" or "Oslo, city" may only happen to hold a variable's name.
            if parsed.variable or re.search(r"""\w[\[(]|^f["']""", code):
                return f"FINAL failed:\n{tagged('output', result.text())}"
        elif code or parsed.variable:
            try:
                return self._workspace.sandbox.fetch(written)
            except SandboxError:
                raise
            except RLMMemoryError as error:
                return f"FINAL failed: {error}"
        return _PREMATURE if parsed.cells else Final(written)

    def _checked(self, final: Final, told: list[str]) -> Final | str:
        if self._schema is None:
            return final
        try:
            return Final(self._schema.read(plain(final.value)), final.ids)
        except InputError:
            raise
        except ValueError as error:
            shape = json.dumps(self._schema.json)
            return "\n".join([*told, f"That answer does not fit {shape}\n{error}\nFinish again."])

    def _closing_answer(self, reply: ModelReply) -> Final | None:
        parsed = parse_reply(reply.text, cut_off=reply.cut_off)
        if parsed.fault and parsed.text and not reply.cut_off and not find_blocks(parsed.text):
            parsed = ParsedReply(final=parsed.text, quoted=True)
        result = self._act(parsed)
        if not isinstance(result, Final) and parsed.final and parsed.cells:
            result = self._act(replace(parsed, cells=()))
        return result if isinstance(result, Final) else None

    def _so_far(self, reason: str, error: str | None = None) -> LoopResult:
        draft, final = self._draft(), None
        if draft is not None and plain(draft) != plain(self._old_draft):
            checked = self._checked(Final(draft), [])
            final = checked if isinstance(checked, Final) else None
        return LoopResult(final, reason, self._buffer, error)

    def _draft(self) -> Any:
        """What the model has put in `answer` without declaring it ready."""
        with suppress(RLMMemoryError):
            value = self._workspace.sandbox.fetch("answer").value
            if isinstance(value, dict) and value.keys() <= {"content", "ready"}:
                value = value.get("content")
            return None if isinstance(value, str) and not value else value
        return None


class Turns:
    """A loop's own model calls, cached so that an interrupted run can resume.

    `identity` tells this loop from the others in its run, and is the same in a rerun.
    """

    def __init__(self, caller: Caller, position: TreePosition, identity: str) -> None:
        self._caller = caller
        self._position = position
        self._identity = identity
        self._keys: list[str] = []
        self.endpoint = caller.endpoints.sub if position.depth else caller.endpoints.main

    def next(self, history: TurnHistory, number: int) -> ModelReply:
        caller, slot = self._caller, f"{self._identity}/{number}"
        turns = caller.ledger.budget.max_turns - number + 1
        history.append_to_last(f"[Left: {what_is_left(caller.ledger.left(), turns)}]")
        request = ModelRequest(history.messages(), self.endpoint, kind="turn")
        key = slot + digest([without_particulars(each["content"]) for each in request.messages])
        self._keys.append(key)
        saved = caller.cache.load(self.endpoint, key).get(REPLY)
        if saved and isinstance(saved.value, str):
            reply = ModelReply(saved.value, False, round(saved.tokens), saved.cost)
            return caller.reuse(request, self._position, reply, slot=slot)
        reply = caller.send(request, self._position, slot=slot)
        if not reply.cut_off and not parse_reply(reply.text).fault:
            saved = Saved(reply.text, reply.tokens, reply.cost)
            caller.cache.save(self.endpoint, key, {REPLY: saved})
        return reply

    def closing(self, history: TurnHistory, task: str, limit: str) -> ModelReply:
        """The last call, with as much of the history as the budget can still carry."""
        order = prompt("closing", limit=limit)
        messages = ending_with(history.messages(), order)
        for size in (*_DIGEST_SIZES, 0):
            if self._affordable(messages):
                break
            seen = tagged("earlier_turns", history.digest(size))
            messages = [
                {"role": "system", "content": prompt("closing_system")},
                {"role": "user", "content": f"{seen}\n\n{task}\n\n{order}"},
            ]
        request = ModelRequest(
            messages, self.endpoint, kind="turn", closing=not self._position.depth
        )
        return self._caller.send(request, self._position, slot=f"{self._identity}/closing")

    def hold_back(self) -> None:
        """Keep one call, and the tokens, dollars and time for it, for the final answer."""
        ledger = self._caller.ledger
        left, price = ledger.left(), self.endpoint.quote(_HELD_INPUT).price
        room = Allowance(
            1,
            min(_HELD_INPUT + _HELD_OUTPUT, left.tokens * _HELD_SHARE),
            min(price.of(_HELD_INPUT, _HELD_OUTPUT), left.cost * _HELD_SHARE),
            min(_HELD_SECONDS, left.seconds * _HELD_SHARE),
        )
        ledger.hold_back(room)

    def forget(self) -> None:
        """Drop the cached turns, so that the same question is answered afresh."""
        for key in self._keys:
            self._caller.cache.drop(self.endpoint, key)

    def _affordable(self, messages: list[Message]) -> bool:
        counted = prompt_tokens(messages)
        quote = self.endpoint.quote(counted)
        # The reply needs room too, though not at the price of all that the model has seen.
        output = max(quote.least_output, min(_CLOSING_OUTPUT, quote.most_output, counted // 2))
        fits = counted <= self.endpoint.max_input_tokens
        return fits and self._caller.ledger.affords(quote, output)
