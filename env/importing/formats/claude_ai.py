"""Claude.ai's export: its conversations, its saved memories and its projects."""

from collections.abc import Iterable, Iterator
from typing import Any

from rlm_memory.env.importing.formats.agent_turns import turn
from rlm_memory.env.importing.items import (
    Item,
    LeftOut,
    Problem,
    Record,
    Repeats,
    SessionFacts,
    digest,
)
from rlm_memory.env.importing.json_values import Value
from rlm_memory.env.importing.reading import Reading
from rlm_memory.env.importing.shapes import (
    as_dict,
    as_list,
    as_name,
    as_text,
    as_time,
    block_text,
    branch_to,
    present,
)

_SOURCE = "claude-ai"


def matches(data: dict[str, Any]) -> bool:
    return "chat_messages" in data or _is_memory(data) or _is_project(data)


def read(values: Iterable[Value], reading: Reading) -> Iterator[Item]:
    for number, value in enumerate(values, 1):
        data = as_dict(value.data)
        if "chat_messages" in data and isinstance(data["chat_messages"], list | None):
            yield from _conversation(data, value.line)
        elif _is_memory(data):
            yield from (Record(value.line, record) for record in _memories(data))
        elif _is_project(data):
            yield from (Record(value.line, record) for record in _project(data))
        else:
            yield Problem(value.line, f"conversation {number} has no list of `chat_messages`")


def _is_memory(data: dict[str, Any]) -> bool:
    files = "memory_files" in data and isinstance(data["memory_files"], list | None)
    return files or "conversations_memory" in data or "project_memories" in data


def _is_project(data: dict[str, Any]) -> bool:
    return "docs" in data and "uuid" in data


def _conversation(data: dict[str, Any], line: int) -> Iterator[Item]:
    title, messages = as_text(data.get("name")), as_list(data["chat_messages"])
    if not all(isinstance(message, dict) for message in messages):
        yield Problem(line, f"a message of the conversation {title!r:.60} is not an object")
    messages = [message for message in messages if isinstance(message, dict)]
    shown = _shown(messages, as_name(data.get("current_leaf_message_uuid")))
    if len(shown) < len(messages):
        yield LeftOut("edited or regenerated messages", len(messages) - len(shown))
    session = as_name(data.get("uuid")) or f"claude-{digest(title, data.get('created_at'))}"
    moment, repeats, count = as_time(data.get("created_at")), Repeats(), 0
    for message in shown:
        moment = as_time(message.get("created_at")) or moment
        records = [record for record in _message(message) if record["content"].strip()]
        for record in records:
            identity = digest(session, message.get("uuid"), record["role"], record["content"])
            record["origin"] = repeats.numbered(f"{_SOURCE}:{identity}")
            record["metadata"] = record.get("metadata", {}) | present(title=title)
            yield Record(line, record | present(session_id=session, created_at=moment))
        if not records:
            yield LeftOut("messages without text")
        count += len(records)
    if count and title:
        yield SessionFacts(session, title)


def _shown(messages: list[dict[str, Any]], leaf: str) -> list[dict[str, Any]]:
    """The branch last shown where the messages form one tree, and otherwise all of them."""
    nodes = {as_name(message.get("uuid")): message for message in messages}
    parents = [as_name(message.get("parent_message_uuid")) for message in messages]
    if len(nodes) < len(messages) or not all(parents[1:]) or len(set(parents) - set(nodes)) != 1:
        return messages
    leaf = leaf if leaf and leaf in nodes else next(reversed(nodes))
    return [nodes[name] for name in branch_to(leaf, nodes, lambda m: m.get("parent_message_uuid"))]


def _message(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    sender = as_text(message.get("sender"))
    for block in map(as_dict, as_list(message.get("content"))):
        if block.get("type") == "tool_result":
            tool = present(tool=as_text(block.get("name")))
            yield turn(block_text(block.get("content")), "tool", source=_SOURCE, metadata=tool)
    # `text` repeats the blocks, so only one of the two is read.
    text = block_text(message.get("content")) or as_text(message.get("text"))
    yield turn(text.strip(), "user" if sender in ("human", "") else sender, source=_SOURCE)
    for file in map(as_dict, as_list(message.get("attachments"))):
        # Anyone may have written an attached file, so it is trusted no more than a web page.
        name = {"attachment": as_text(file.get("file_name"))}
        yield turn(as_text(file.get("extracted_content")), "tool", source=_SOURCE, metadata=name)


def _memories(data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    texts = {"": data.get("conversations_memory"), **as_dict(data.get("project_memories"))}
    for project, text in texts.items():
        yield from _fact(block_text(text), tags=["saved-memory"], metadata=present(project=project))
    for file in map(as_dict, as_list(data.get("memory_files"))):
        # Its name is its subject, as in /people/ada.md, and its lines may never repeat that.
        path, text = as_text(file.get("path")), block_text(file.get("content")).strip()
        yield from _fact(
            text and f"{path.strip('/').removesuffix('.md')}\n\n{text}",
            tags=["saved-memory"],
            created_at=as_time(file.get("updated_at")),
            metadata=present(path=path),
        )


def _project(data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    name, moment = as_text(data.get("name")), as_time(data.get("created_at"))
    if description := as_text(data.get("description")):
        yield from _fact(f"{name}: {description}", created_at=moment, metadata={"project": name})
    for document in map(as_dict, as_list(data["docs"])):
        yield from _fact(
            as_text(document.get("content")),
            created_at=as_time(document.get("created_at")) or moment,
            trusted=False,
            metadata=present(project=name, attachment=as_text(document.get("filename"))),
        )


def _fact(text: str, **fields: Any) -> Iterator[dict[str, Any]]:
    if text := text.strip():
        origin = f"{_SOURCE}:{digest(text)}"
        yield {"content": text, "source": _SOURCE, "origin": origin, **present(**fields)}
