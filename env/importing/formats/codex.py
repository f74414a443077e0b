"""Codex's rollout files. Capture uses this reader too, so a turn has one origin either way.

A rollout holds most things twice: as a `response_item`, which the model saw, and as an `event_msg`,
which the interface showed. Messages are read from the first. Commands, patches and MCP calls are
read from the second where it is there, because current models make them from inside a script, and
only the event says what was run and how it ended.
"""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from rlm_memory.env.importing import speech
from rlm_memory.env.importing.formats.agent_turns import (
    Calls,
    Fields,
    Importer,
    is_memory_tool,
    seems_ok,
    turn,
    turns_of,
)
from rlm_memory.env.importing.items import Item, LeftOut, Problem, SessionFacts, digest
from rlm_memory.env.importing.shapes import (
    as_dict,
    as_list,
    as_name,
    as_text,
    as_time,
    block_text,
    present,
)

if TYPE_CHECKING:
    from rlm_memory.env.importing.json_values import Value
    from rlm_memory.env.importing.reading import Reading

SOURCE = "codex"

_SCRIPT, _WAIT = "exec", "wait"  # The tools that run JavaScript, and wait for it.
_POLL = "write_stdin"
_EXIT = r"(?m)^(?:Exit code:|Process exited with code) (-?\d+)$"
_RUNNING = r"(?m)^Process running with session ID (\d+)$"
_REFUSALS = (
    *("Script failed", "unsupported call", "aborted", "failed to parse", "execution error"),
    *("exec command rejected", "exec_command failed", "apply_patch verification", "patch rejected"),
)


def matches(data: dict[str, Any]) -> bool:
    if data.get("type") in ("session_meta", "response_item", "turn_context", "event_msg"):
        return isinstance(data.get("payload"), dict)
    return data == {"record_type": "state"}  # The first releases wrote items with no envelope.


def read(values: Iterable["Value"], reading: "Reading") -> Iterator[Item]:
    state: dict[str, Any] = {"session": reading.source.path.stem}
    reader, importer, line = CodexRows(state), Importer(reading.source.uploaded), 0
    for value in values:
        row, line = as_dict(value.data), value.line
        if not row or (row.get("type") == "response_item" and not as_dict(row.get("payload"))):
            yield Problem(line, "not a rollout row: it has no payload")
        elif records := list(reader.records(row)):
            yield from (importer.item(line, record) for record in records)
        else:
            yield LeftOut("instructions, reasoning and bookkeeping")
    yield from (importer.item(line, record) for record in reader.calls.unanswered())
    if state.get("title") or state.get("parent"):
        yield SessionFacts(state["session"], state.get("title"), state.get("parent"))


class CodexRows:
    def __init__(self, state: dict[str, Any]) -> None:
        self._state, self._row = state, dict[str, Any]()
        self.calls = Calls(state.setdefault("tools", {}))
        self._processes: dict[str, str] = state.setdefault("processes", {})
        """The call that started each command that is still running."""
        self._polls: dict[str, str] = {}

    def records(self, row: Fields) -> Iterator[Fields]:
        self._row, state = row, self._state
        payload = as_dict(row.get("payload")) or row
        kind = as_text(payload.get("type"))
        if row.get("type") == "session_meta" or (not kind and {"id", "timestamp"} <= row.keys()):
            self._begin(payload)
        elif row.get("type") == "turn_context" or kind == "task_started":
            known = ("cwd", "model", "turn_id")
            state |= present(**{name: as_text(payload.get(name)) for name in known})
        elif self._is_inherited(row) or as_dict(row.get("metadata")).get("compaction_output"):
            return
        elif kind == "item_completed":
            yield from self._event(as_dict(payload.get("item")), payload.get("started_at_ms"))
        elif kind == "thread_name_updated":
            state["title"] = as_text(payload.get("thread_name"))
        elif row.get("type") != "event_msg":
            yield from self._item(kind, payload)

    def _begin(self, meta: Fields) -> None:
        """A fork holds its parent's header too, after its own."""
        if "started" in self._state:
            return
        id = as_name(meta.get("id")) or self._state.get("session", "")
        subagent = as_dict(meta.get("source")).get("subagent")
        spawn = as_dict(as_dict(subagent).get("thread_spawn"))
        root = as_name(meta.get("session_id") or spawn.get("parent_thread_id"))
        self._state |= {
            "started": as_text(meta.get("timestamp")),
            "session": f"{root}/{id}" if subagent and root not in ("", id) else id,
            "subagent": bool(subagent),
            "parent": None if subagent else as_name(meta.get("forked_from_id")) or None,
            "own_from": meta.get("subagent_history_start_ordinal"),
            "cwd": as_text(meta.get("cwd")),
            "git_branch": as_text(as_dict(meta.get("git")).get("branch")),
        }

    def _is_inherited(self, row: Fields) -> bool:
        """A subagent starts with a copy of its parent's history."""
        first, own = self._state.get("own_from"), row.get("ordinal")
        return isinstance(first, int) and isinstance(own, int) and own < first

    def _item(self, kind: str, item: Fields) -> Iterator[Fields]:
        id = as_name(item.get("call_id") or item.get("id"))
        if kind == "message" and item.get("role") == "user":
            yield from self._prompt(item)
        elif kind == "agent_message" or (kind == "message" and item.get("role") == "assistant"):
            role = "agent" if kind == "agent_message" else "assistant"
            if text := speech.without_injected(block_text(item.get("content"))):
                trusted = False if self._state.get("subagent") else None
                yield turn(text, role, trusted=trusted, **self._place(item, id, role, text))
        elif kind in ("function_call", "custom_tool_call"):
            yield from self._call(id, item)
        elif kind in ("local_shell_call", "web_search_call"):
            tool = kind.removesuffix("_call")
            yield from self.calls.made(id, tool, item.get("action"), **self._place(item, id, tool))
            if tool == "web_search":
                yield from self._answered(item, id, item.get("status") != "failed", "")
        elif kind in ("function_call_output", "custom_tool_call_output"):
            yield from self._output(id, item)

    def _prompt(self, item: Fields) -> Iterator[Fields]:
        """Codex labels each block with its kind. Older releases leave only the text to go by."""
        blocks = as_list(item.get("content")) or [item.get("content")]
        kinds = as_list(_labels(item).get("content_item_kinds"))
        said, others = [], []
        for number, block in enumerate(blocks):
            kind = as_text(kinds[number]) if number < len(kinds) else "unknown"
            for part in speech.parts(block_text([block])):
                if part.role != "user":
                    others.append(part)
                elif self._state.get("subagent") or not kind.startswith(("user.", "unknown")):
                    others.append(part._replace(role="agent"))
                else:
                    said.append(part.text)
        parts = [speech.Part("user", "\n\n".join(said)), *others] if said else others
        place = self._place(item, as_name(item.get("id")), "user", block_text(blocks))
        yield from turns_of(parts, **place)

    def _call(self, id: str, item: Fields) -> Iterator[Fields]:
        tool, arguments = as_text(item.get("name")), item.get("arguments", item.get("input"))
        if (space := as_text(item.get("namespace"))).startswith("mcp__"):
            tool = f"{space.rstrip('_')}__{tool}"
        if tool == _POLL:
            process = re.search(r'"session_id":\s*"?(\d+)', as_text(arguments))
            self._polls[id] = self._processes.get(process[1] if process else "", "")
        elif tool != _WAIT and not (tool == _SCRIPT and is_memory_tool(as_text(arguments))):
            yield from self.calls.made(id, tool, arguments, **self._place(item, id, tool))

    def _output(self, id: str, item: Fields) -> Iterator[Fields]:
        """Of a command that an event has told of, there is nothing more to learn."""
        id, output = self._polls.pop(id, id), item.get("output")
        if id not in self.calls.tools:
            return
        text = block_text(as_dict(output).get("content", output))
        head, headed, body = text.partition("Output:\n")
        if running := re.search(_RUNNING, head):
            self._processes[running[1]] = id
            return
        if code := re.search(_EXIT, head):
            ok, text = code[1] == "0", body if headed else text
        else:
            refused = text.startswith(_REFUSALS) or as_dict(output).get("success") is False
            ok = not refused and seems_ok(text)
        yield from self._answered(item, id, ok, text)

    def _event(self, item: Fields, started: object) -> Iterator[Fields]:
        id, paths = as_name(item.get("id")), None
        match item.get("type"):
            case "CommandExecution" if item.get("source") != "user_shell":
                tool, arguments = "exec_command", {"cmd": item.get("command")}
                text = as_text(item.get("aggregated_output"))
            case "FileChange":
                tool, arguments = "apply_patch", as_dict(item.get("changes"))
                moved = (as_text(as_dict(each).get("move_path")) for each in arguments.values())
                paths = [*arguments, *filter(None, moved)]
                text = as_text(item.get("stdout")) + as_text(item.get("stderr"))
            case "McpToolCall":
                tool = f"mcp__{item.get('server')}__{item.get('tool')}"
                arguments = as_dict(item.get("arguments"))
                text = block_text(as_dict(item.get("result")).get("content"))
                text = text or as_text(as_dict(item.get("error")).get("message"))
            case _:
                return
        if id not in self.calls.tools:
            # It was made by a script, which then tells nothing that its calls do not.
            for script in [key for key, name in self.calls.tools.items() if name == _SCRIPT]:
                self.calls.drop(script)
            place = self._place(item, id, tool) | present(created_at=as_time(started))
            yield from self.calls.made(id, tool, arguments, paths=paths, **place)
        failed = item.get("exit_code") or as_dict(item.get("result")).get("isError")
        yield from self._answered(item, id, item.get("status") == "completed" and not failed, text)

    def _answered(self, item: Fields, id: str, ok: bool, said: str) -> Iterator[Fields]:
        for process in [key for key, call in self._processes.items() if call == id]:
            del self._processes[process]
        text, place = speech.without_injected(said), self._place(item, id, "result", said)
        return self.calls.answered(id, ok, turn(text, "tool", **place) if text else None, **place)

    def _place(self, item: Fields, *identity: str) -> Fields:
        """A fork copies its parent's rows under new times. Their turn's id stays the same."""
        state, written = self._state, self._row.get("timestamp")
        within = _labels(item).get("turn_id") or state.get("turn_id")
        return {
            "origin": f"{SOURCE}:{digest(within or (state.get('session'), written), *identity)}",
            "session_id": state.get("session"),
            "created_at": as_time(written or state.get("started")),
            "source": SOURCE,
            "metadata": present(**{k: state.get(k) for k in ("cwd", "git_branch", "model")}),
        }


def _labels(item: Fields) -> Fields:
    return as_dict(item.get("internal_chat_message_metadata_passthrough"))
