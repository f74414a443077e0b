import json
import zipfile
from datetime import UTC, datetime

import pytest

from rlm_memory.env.importing.run import import_paths
from rlm_memory.errors import InputError


def conversation(*messages, id="c1", title="Tea"):
    nodes, parent = {"root": {"parent": None, "message": None}}, "root"
    for number, (role, content, *extra) in enumerate(messages):
        content = content if isinstance(content, dict) else {"parts": [content]}
        message = {"author": {"role": role}, "content": content, **dict(*extra)}
        nodes[f"n{number}"], parent = {"parent": parent, "message": message}, f"n{number}"
    return {
        "id": id,
        "title": title,
        "create_time": 1741079700,
        "mapping": nodes,
        "current_node": parent,
    }


def test_chatgpt_keeps_the_branch_last_shown_in_order(load, store):
    data = conversation(("user", "I like tea"), ("assistant", "Noted", {"create_time": 1741079760}))
    typo = {"author": {"role": "user"}, "content": {"parts": ["I like tae"]}}
    data["mapping"]["typo"] = {"parent": "root", "message": typo}
    first, second = load("anything.dat", [data])
    assert (first.content, first.role, first.seq, first.source) == (
        "I like tea",
        "user",
        0,
        "chatgpt",
    )
    assert (second.seq, second.created_at) == (1, datetime(2025, 3, 4, 9, 16, tzinfo=UTC))
    assert [(each.id, each.title) for each in store.sessions()] == [("c1", "Tea")]


def test_chatgpt_content_of_every_kind(load):
    voice = {"content_type": "audio_transcription", "text": "spoken"}
    found = load("c.json", [conversation(
        ("system", "prompt"),
        ("user", "hidden", {"metadata": {"is_visually_hidden_from_conversation": True}}),
        ("user", {"content_type": "multimodal_text", "parts": [{"asset_pointer": "x"}, voice]}),
        ("assistant", {"content_type": "thoughts", "thoughts": []}),
        ("assistant", {"content_type": "code", "text": "print(1)"}, {"recipient": "python"}),
        ("tool", {"content_type": "execution_output", "text": "1"}),
        ("assistant", "Likes tea", {"recipient": "bio"}),
        ("assistant", 'See \ue200entity\ue202["city","Oslo"]\ue201\ue200cite\ue202a\ue201 \ud83d'),
    )])  # fmt: skip
    assert [(each.type, each.content, each.trusted) for each in found] == [
        ("episode", "spoken", True),
        ("episode", "print(1)", True),
        ("tool_result", "1", False),
        ("fact", "Likes tea", True),
        ("episode", "See Oslo \ufffd", True),
    ]


def test_a_cycle_and_a_very_long_chat_are_both_read(load):
    looped = conversation(("user", "a"), ("assistant", "b"), id="loop")
    looped["mapping"]["root"]["parent"] = "n1"
    assert len(load("c.json", [looped, conversation(*[("user", "yes")] * 1500)])) == 1502


def test_a_grown_export_adds_only_what_is_new_and_the_forgotten_stay_out(store, write):
    import_paths(store, write("a.json", [conversation(("user", "one"), ("user", "two"))]))
    store.forget(store.search("one")[0].id)
    grown = [conversation(("user", "one"), ("user", "two"), ("user", "three"), title="Renamed")]
    summary = import_paths(store, write("b.json", grown))
    assert (summary.added, summary.known) == (1, 2)
    assert [(m.content, m.seq) for m in store.recall(order="oldest")] == [("two", 1), ("three", 2)]


def test_a_purged_session_gets_back_neither_its_turns_nor_its_title(store, write):
    path = write("a.json", [conversation(("user", "secret"))])
    import_paths(store, path)
    store.purge(session_id="c1")
    assert import_paths(store, path).added == 0
    assert store.sessions() == []


def test_a_zip_is_read_shard_by_shard_without_its_account_files(store, tmp_path):
    with zipfile.ZipFile(tmp_path / "export", "w", zipfile.ZIP_DEFLATED) as archive:
        for n in range(2):
            shard = [conversation(("user", f"shard {n}"), id=f"c{n}")]
            archive.writestr(f"conversations-00{n}.json", json.dumps(shard))
        archive.writestr("message_feedback.json", '[{"content": "thumbs up"}]')
        archive.writestr("chat.html", "<html>")
    summary = import_paths(store, tmp_path / "export")
    assert {each.content for each in store.recall()} == {"shard 0", "shard 1"}
    assert len(summary.skipped_files) == 2


def test_a_zip_that_expands_past_the_limit_is_refused(store, tmp_path, monkeypatch):
    monkeypatch.setattr("rlm_memory.env.importing.items.ZIP_RATIO_APPLIES_FROM", 1000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", " " * 2_000_000)
    with pytest.raises(InputError, match="200 times its size"):
        import_paths(store, tmp_path / "a.zip")


def test_a_cut_off_export_keeps_its_whole_conversations(store, write):
    text = json.dumps([conversation(("user", "kept")), conversation(("user", "lost"), id="c2")])
    summary = import_paths(store, write("conversations.json", text[:-40]))
    assert [each.content for each in store.recall()] == ["kept"]
    assert "cut off" in summary.warnings[0]


def test_claude_prefers_blocks_and_keeps_attachments_untrusted(load):
    messages = [
        {"sender": "human", "text": "twice", "content": [{"type": "text", "text": "I moved"}]},
        {"sender": "assistant", "text": "Where?", "content": [{"type": "thinking"}]},
        {"sender": "human", "text": "", "attachments": [{"extracted_content": "Lease"}]},
    ]
    data = [{"uuid": "c1", "name": "", "chat_messages": messages}, {"chat_messages": []}]
    assert [(m.role, m.content, m.trusted) for m in load("conversations.json", data)] == [
        ("user", "I moved", True),
        ("assistant", "Where?", True),
        ("tool", "Lease", False),
    ]


def test_claude_follows_the_last_branch(load):
    messages = [
        {"uuid": id, "parent_message_uuid": parent, "sender": "human", "text": id}
        for id, parent in [("q", "0"), ("old", "q"), ("new", "q")]
    ]
    assert [m.content for m in load("c.json", [{"chat_messages": messages}])] == ["q", "new"]


def test_claudes_saved_memories_are_facts(load):
    data = [{"conversations_memory": "Works on ferries", "project_memories": {"p": "Uses SQLite"}}]
    assert [m.content for m in load("memories.json", data)] == ["Works on ferries", "Uses SQLite"]


def test_a_message_list_is_a_session_that_can_grow_under_another_name(load):
    chat = [{"role": "user", "content": "yes"}, {"role": "assistant", "content": "Sure?"}]
    load("a.json", chat)
    call = {"role": "assistant", "content": None, "tool_calls": []}
    blocks = {"role": "user", "content": [{"type": "text", "text": "yes"}]}
    found = load("b.json", [*chat, call, blocks, {"role": "tool", "content": "42"}])
    assert [(m.seq, m.content) for m in found] == list(enumerate(["yes", "Sure?", "yes", "42"]))
    assert len({m.session_id for m in found}) == 1
    assert (found[-1].type, found[-1].trusted) == ("tool_result", False)


def test_each_line_of_messages_is_its_own_session(load):
    system = {"role": "system", "content": "Be brief"}
    lines = [{"messages": [system, {"role": "user", "content": w, "name": "Ada"}]} for w in "aab"]
    found = load("tuning.jsonl", lines)
    assert (len(found), len({m.session_id for m in found}), found[1].speaker) == (6, 3, "Ada")


def mem0_row(id, text, user):
    when = "2025-03-04T01:15:00-08:00"
    return {"id": id, "memory": text, "user_id": user, "created_at": when, "categories": ["food"]}


def test_mem0_rows_go_to_the_stores_user_and_say_so(store, write):
    summary = import_paths(store, write("m.json", {"results": [mem0_row("7", "Likes tea", "bo")]}))
    (memory,) = store.recall()
    assert (memory.user_id, memory.tags, memory.created_at.hour) == ("ada", ["food"], 9)
    assert memory.metadata == {"user_id": "bo", "id": "7"}
    assert "'bo' went to the user 'ada'" in summary.warnings[0]


@pytest.mark.parametrize(
    ("options", "taken"),
    [({}, {"tea"}), ({"from_user": "bo"}, {"rum"}), ({"all_users": True}, {"tea", "rum"})],
)
def test_a_dump_of_several_users_gives_each_their_own(load, options, taken):
    rows = [mem0_row("1", "tea", "ada"), mem0_row("2", "rum", "bo")]
    assert {each.content for each in load("m.json", rows, **options)} == taken


def test_messages_with_fields_of_their_own_or_in_pairs_keep_their_order(load):
    pair = [{"id": word, "role": "user", "content": word, "tokens": 1} for word in "ab"]
    load("a.json", pair)
    found = load("b.json", {"id": "s", "turns": [pair]})
    assert [(each.seq, each.metadata["tokens"]) for each in found] == [(0, 1), (1, 1)] * 2
