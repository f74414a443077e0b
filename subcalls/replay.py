"""Runs a trajectory's code again for real, with the recorded replies in place of any model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from rlm_memory.budget import Budget
from rlm_memory.errors import BudgetExceededError, InputError, ModelError
from rlm_memory.settings import Settings
from rlm_memory.settings.sections import CallSettings
from rlm_memory.subcalls.backends.base import Attempt, AttemptError, ModelInfo, Response
from rlm_memory.subcalls.caller import REPLY, Caller, ModelReply, ModelRequest, TreePosition
from rlm_memory.subcalls.concurrency import Stop
from rlm_memory.subcalls.endpoints import Endpoint, Endpoints
from rlm_memory.subcalls.ledger import Ledger
from rlm_memory.subcalls.storage import Saved
from rlm_memory.subcalls.text import without_particulars
from rlm_memory.subcalls.trace import Step, Trace
from rlm_memory.subcalls.trajectory import Trajectory
from rlm_memory.subcalls.user_functions import recorded_functions

_MISSING = "the trajectory holds no reply to this call"


class Recording:
    """A trajectory's replies. It is the cache of a replay, and nothing is written to it."""

    def __init__(self, trajectory: Trajectory, settings: Settings) -> None:
        head = trajectory.root.data
        self.turns: dict[str, ModelReply] = {}
        self._tables: dict[str, dict[str, Saved]] = {}
        self.function_results: dict[str, list[dict[str, Any]]] = {}
        try:
            self.functions = recorded_functions(head.get("functions", ()))
            self.instructions = str(head.get("instructions", ""))
            for step in trajectory.root.walk():
                self._note(step.data)
            # Packs must come out as they did, or their prompts would differ.
            calls = CallSettings(pack_tokens=head["pack_tokens"], trajectories=False)
            self.settings = replace(settings, calls=calls, models={})
            names = [head["model"], head["sub_model"], *head["windows"]]
            self.endpoints = Endpoints(
                self.settings, [_RecordedBackend(n, head["windows"][n]) for n in names]
            )
            limits = head["budget"]
            self.budget = Budget(None, None, None, None, limits["max_depth"], limits["max_turns"])
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{trajectory.path} is damaged, and cannot be replayed: {error}"
            ) from None
        self.stop_reason = str(head.get("stop_reason", "cancelled"))

    def caller(self, ledger: Ledger, trace: Trace) -> Caller:
        return _ReplayCaller(self, ledger, trace)

    def load(self, endpoint: Endpoint, key: str) -> Mapping[str, Saved]:
        return self._tables.get(key, {})

    def save(self, endpoint: Endpoint, key: str, entries: Mapping[str, Saved]) -> None:
        return

    def drop(self, endpoint: Endpoint, key: str) -> None:
        return

    def _note(self, data: dict[str, Any]) -> None:
        if "reply" in data and "slot" in data:
            self.turns[data["slot"]] = ModelReply(str(data["reply"]), bool(data.get("cut_off")))
        elif "reply" in data and "key" in data:
            self._tables[data["key"]] = {REPLY: Saved(data["reply"])}
        elif "key" in data and ("value" in data or "raised" in data):
            result: dict[str, Any] = {
                name: data[name] for name in ("value", "raised", "error") if name in data
            }
            self.function_results.setdefault(data["key"], []).append(result)
        elif "table" in data:
            rows = {key: Saved(value) for key, value in data["rows"].items()}
            self._tables.setdefault(data["table"], {}).update(rows)


class _ReplayCaller(Caller):
    def __init__(self, recording: Recording, ledger: Ledger, trace: Trace) -> None:
        super().__init__(
            recording.settings,
            recording.endpoints,
            ledger,
            trace,
            recording,
            instructions=recording.instructions,
        )
        self._recording = recording

    def function_result(
        self, key: str, run: Callable[[], dict[str, Any]], stop: Stop
    ) -> dict[str, Any]:
        """Calls with the same arguments get their results in order, and then the last again."""
        if not (results := self._recording.function_results.get(key)):
            raise ModelError(_MISSING)
        return results.pop(0) if len(results) > 1 else results[0]

    def _try(
        self, request: ModelRequest, position: TreePosition, counted: int, noted: dict[str, Any]
    ) -> ModelReply:
        # Turns are found by their slot and not their prompt, so a changed output stops nothing.
        if reply := self._recording.turns.get(noted.get("slot", "")):
            return self.reuse(request, position, reply, **noted)
        reason = self._recording.stop_reason
        if request.kind == "turn" or reason.startswith("max_"):
            self.ledger.refused = reason if reason.startswith("max_") else None
            raise BudgetExceededError(
                _MISSING, reason if self.ledger.refused else "end_of_recording"
            )
        raise ModelError(_MISSING)


class _RecordedBackend:
    """A recorded model's name and window. It answers nothing."""

    caps_output = True

    def __init__(self, name: str, window: int) -> None:
        self.name = self.identity = name
        self._window = window

    def info(self) -> ModelInfo:
        return ModelInfo(max_input_tokens=self._window)

    def send(self, attempt: Attempt) -> Response:
        raise AttemptError(_MISSING, status=404)


def differences(recorded: Step, replayed: Step) -> list[str]:
    """Where a replay's own cells and its answer differ from the recording's."""
    before, after = ([s.data for s in r.children if s.kind == "cell"] for r in (recorded, replayed))
    found = [
        f"cell {number} gave a different output"
        for number, (old, new) in enumerate(zip(before, after, strict=False), 1)
        if not _same_output(str(old.get("output")), str(new.get("output")))
    ]
    if len(before) != len(after):
        found.append(f"{len(after)} cells ran, where {len(before)} had")
    if recorded.data.get("value") != replayed.data.get("value"):
        found.append("the answer is different")
    return found


def _same_output(recorded: str, replayed: str) -> bool:
    """A call that had failed fails again, but in other words."""
    before, after = (without_particulars(text).split("\n") for text in (recorded, replayed))
    pairs = zip_longest(before, after, fillvalue="")
    return all(old == new or (_MISSING in new and _head(old) == _head(new)) for old, new in pairs)


def _head(line: str) -> str:
    """The error's class, or the notice's count of failed items."""
    return line.partition(" At ")[0] if " At " in line else line.partition(":")[0]
