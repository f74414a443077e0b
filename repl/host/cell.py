"""The host's record of one cell: its output, its buffer and its writes, made into a result."""

import base64
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rlm_memory.env.staging import Staging
from rlm_memory.errors import InputError, RLMMemoryError
from rlm_memory.repl.host.memory_functions import READING, WRITING, MemoryFunctions
from rlm_memory.repl.host.output import CellOutput, Pager
from rlm_memory.repl.host_function import HostCall, HostFunction
from rlm_memory.repl.result import LONGEST_DISPLAY, CellResult, Display, Final, Kept, Status
from rlm_memory.repl.wire.messages import Message, ProtocolError
from rlm_memory.repl.wire.values import decode, plain, well_formed
from rlm_memory.settings import Settings
from rlm_memory.text import clip, counted

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

_MOST_KEPT, _MOST_KEPT_CHARS, _MOST_IDS, _IDS_SHOWN = 500, 1_000_000, 5_000, 30
_MOST_NOTES, _LONGEST_NOTE, _MOST_IMAGES = 5, 300, 20
_ROOM_FOR_USAGE = 80
_MOST_DISPLAYS = 100
_PNG = b"\x89PNG\r\n\x1a\n"


class Cell:
    def __init__(
        self,
        store: "Store | None",
        settings: Settings,
        pager: Pager,
        on_output: Callable[[str], None] | None,
        *,
        read_only: bool,
    ) -> None:
        self._store, self._pager, self._limit = store, pager, settings.repl.output_chars
        self._confined = settings.repl.jail != "off"
        self._began = time.monotonic()
        self.output = CellOutput(self._limit, on_output)
        self.notes: list[str] = []
        self._buffer: list[Kept] = []
        self._buffer_texts: list[str] = []
        self._kept_chars = self._not_kept = self._displays = 0
        self._images: list[bytes] = []
        # A name in angle brackets is for the worker's own code, and is not offered to the cell.
        self.functions: dict[str, HostFunction] = {
            "<keep>": self._keep,
            "<display>": self._display,
            "more": self.more,
        }
        self.staging = None
        if store is not None:
            self.staging = Staging(store, settings.repl.max_writes)
            bound = MemoryFunctions(store, self.staging, read_only=read_only)
            self.functions |= {name: getattr(bound, name) for name in (*READING, *WRITING)}
            self.functions |= {"<memories>": bound.table, "<sessions>": bound.sessions}
            self.functions |= {"<save function>": bound.save, "<saved functions>": bound.saved}
            self.functions |= {"<actions>": bound.actions, "<marks>": bound.marks}
            self.functions |= {"<shared memories>": bound.shared_table}

    def more(self, call: HostCall, page: int | None = None) -> None:
        """Print the next page, or the given one, of what the last long output left out."""
        call.notice(self._pager.page(page))

    def completed(self, done: Message, *, interrupted: bool = False) -> CellResult:
        """For a cell that ran to its end, which commits if it is ok and was not interrupted.

        Raises `ProtocolError`.
        """
        try:
            value, answer = decode(done["value"]), decode(done["final"])
            self._images += map(_png, done["images"][: _MOST_IMAGES - len(self._images)])
        except ValueError as error:
            raise ProtocolError(str(error)) from None
        self.notes += [well_formed(note[:_LONGEST_NOTE]) for note in done["notes"][:_MOST_NOTES]]
        shown = {"echo": well_formed(done["echo"]), "value": value}
        if interrupted:
            place = well_formed(done["error"]) or "KeyboardInterrupt"
            return self.failed("interrupted", f"{place}\nThe variables are kept.", **shown)
        if done["status"] != "ok":
            return self.failed("error", well_formed(done["error"]) or "the cell failed", **shown)
        final = Final(answer, tuple(self._in_scope(done["ids"]))) if done["finished"] else None
        try:
            change_id = self._commit()
        except RLMMemoryError as error:
            return self.failed("error", f"{type(error).__name__}: {error}", **shown)
        return self._result("ok", "", final=final, change_id=change_id, **shown)

    def failed(self, status: Status, error: str, **fields: Any) -> CellResult:
        if self.staging and (count := len(self.staging.writes)):
            self.notes.append(f"{counted(count, 'memory write')} dropped: {self.staging.summary()}")
            never_stored = self.staging.new_ids()
            for kept in self._buffer:
                kept["ids"] = [id for id in kept["ids"] if id not in never_stored]
        return self._result(status, error, **fields)

    def _commit(self) -> int | None:
        if not (self.staging and self.staging.writes):
            return None
        change_id = self.staging.commit()
        outcome = "changed nothing" if change_id is None else f"committed as change {change_id}"
        self.notes.append(f"{counted(len(self.staging.writes), 'memory write')} {outcome}")
        return change_id

    def _display(self, call: HostCall, text: str, table: Any, image: str | None) -> None:
        shown = Display(well_formed(text[:LONGEST_DISPLAY]))
        if image is None:
            shown.table, self._displays = table, self._displays + 1
            call.notice(shown if self._displays <= _MOST_DISPLAYS else shown.removesuffix("\n"))
        elif len(self._images) < _MOST_IMAGES:
            shown = Display()
            shown.image = _png(image)
            self._images.append(shown.image)
            call.notice(shown)

    def _keep(self, call: HostCall, value: Any, note: Any, ids: Any, text: Any) -> None:
        if not (isinstance(note, str | None) and isinstance(text, str) and isinstance(ids, list)):
            raise InputError("keep takes rows or a value, and a note")
        value, note = plain(value), plain(note and note[:_LONGEST_NOTE])
        self._kept_chars += len(str(value))
        if len(self._buffer) >= _MOST_KEPT or self._kept_chars > _MOST_KEPT_CHARS:
            self._not_kept += 1
            return
        cited = self._in_scope(ids)
        if self._store is not None:
            self._store.touch(cited)
        self._buffer.append({"value": value, "note": note, "ids": cited})
        self._buffer_texts.append(_entry_text(well_formed(text[: 2 * self._limit]), note, cited))

    def _in_scope(self, candidates: list[Any]) -> list[str]:
        if self.staging is None or not candidates:
            return []
        ids = dict.fromkeys(well_formed(id) for id in candidates[:_MOST_IDS] if isinstance(id, str))
        return self.staging.known(list(ids))

    def _result(self, status: Status, error: str, echo: str = "", **fields: Any) -> CellResult:
        if count := len(self._images):
            most = ", which is the most for one cell" * (count == _MOST_IMAGES)
            self.notes.append(f"{counted(count, 'figure')} drawn{most}")
        if self._not_kept:
            self.notes.append(f"the buffer is full, and {self._not_kept:,} keeps were left out")
        if not self._confined:
            self.notes.append('not jailed: repl.jail is "off"')
        printed = self.output.finish(echo)
        error = clip(error, self._limit * 3 // 10)
        room = self._limit - len(error) - _ROOM_FOR_USAGE - sum(len(n) + 3 for n in self.notes)
        kept = clip("\n".join(self._buffer_texts), max(room * 2 // 3, room - len(printed)))
        return CellResult(
            status,
            self._pager.shorten(printed, room - len(kept)),
            error,
            list(self._buffer),
            notes=tuple(self.notes),
            confined=self._confined,
            seconds=round(time.monotonic() - self._began, 4),
            buffer_text=kept,
            images=tuple(self._images),
            echo=clip(echo, self._limit),
            **fields,
        )


def _png(encoded: str) -> bytes:
    if not (image := base64.b64decode(encoded)).startswith(_PNG):
        raise ValueError("an image that is no PNG")
    return image


def _entry_text(text: str, note: str | None, cited: list[str]) -> str:
    label = f"[kept: {note}]" if note else "[kept]"
    entry = label + ("\n" if "\n" in text else " ") + text
    if unseen := [id for id in cited if id not in text]:
        rest = f" and {len(unseen) - _IDS_SHOWN} more" * (len(unseen) > _IDS_SHOWN)
        entry += f"\n[also cites {', '.join(unseen[:_IDS_SHOWN])}{rest}]"
    return entry
