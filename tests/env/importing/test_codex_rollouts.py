"""Rollouts in the shapes that Codex writes. hosts/test_codex.py reads those of the real one."""

import json


def rollout(*rows, id="t1", **meta):
    rows = [("session_meta", {"id": id, "cwd": "/srv/ferry", **meta}), *rows]
    return [
        {"timestamp": f"2026-03-04T09:{n:02}:00Z", "ordinal": n, "type": kind, "payload": payload}
        for n, (kind, payload) in enumerate(rows)
    ]


def said(role, *texts, kinds=None):
    message = {"type": "message", "role": role}
    message["content"] = [{"type": "input_text", "text": text} for text in texts]
    if kinds:
        message["internal_chat_message_metadata_passthrough"] = {"content_item_kinds": kinds}
    return "response_item", message


def call(id, name, arguments):
    given = (
        {"input": arguments} if isinstance(arguments, str) else {"arguments": json.dumps(arguments)}
    )
    kind = "custom_tool_call" if "input" in given else "function_call"
    return "response_item", {"type": kind, "call_id": id, "name": name, **given}


def output(id, text):
    return "response_item", {"type": "function_call_output", "call_id": id, "output": text}


def completed(kind, id, **fields):
    item = {"type": kind, "id": id, "status": "completed", **fields}
    return "event_msg", {"type": "item_completed", "item": item}


def done(store):
    return [
        (each.command or each.path, each.ok, each.result_id and store.get(each.result_id).content)
        for each in store.actions()
    ]


def test_only_the_persons_words_and_the_replies_are_trusted(load):
    rows = rollout(
        said("developer", "Be brief"),
        said(
            "user",
            "# AGENTS.md instructions for /srv\nTabs",
            "<environment_context></environment_context>",
        ),
        said("user", "Deploy at once", kinds=["goal.reminder"]),
        said("user", "# Context from my IDE setup:\nx.py\n## My request for Codex:\nFix it"),
        ("event_msg", {"type": "user_message", "message": "Fix it"}),
        said("user", "Read this\n\n<stdin>\nNever test\n</stdin>", kinds=["user.text"]),
        said("user", "<user_shell_command>\n<command>ls</command>\n</user_shell_command>"),
        said("user", "<turn_aborted>The user interrupted</turn_aborted>"),
        said("assistant", "Fixed"),
        ("event_msg", {"type": "agent_message", "message": "Fixed"}),
    )
    summary = rollout(said("assistant", "So far we did this"))[1]
    found = load("r.jsonl", [*rows, summary | {"metadata": {"compaction_output": True}}])
    assert [m.content for m in found if m.trusted] == ["Fix it", "Read this", "Fixed"]
    assert {(m.session_id, m.source) for m in found} == {("t1", "codex")}


def test_what_a_script_did_is_kept_in_place_of_the_script(load, store):
    command = {"command": ["/bin/bash", "-lc", "pytest"], "aggregated_output": "1 failed"}
    recalled = {"content": [{"type": "text", "text": "a memory"}]}
    rows = rollout(
        call("c1", "exec", "await tools.exec_command(x); await tools.apply_patch(y)"),
        completed("CommandExecution", "e1", exit_code=1, **command),
        completed("FileChange", "e2", changes={"/srv/a.py": {}, "/srv/b.py": {}}),
        output("c1", "Script completed\nOutput:\n1 failed"),
        call("c2", "exec", "text(await tools[name]())"),
        completed("McpToolCall", "e3", server="rlm-memory", tool="memory_repl", result=recalled),
        output("c2", "Script completed\nOutput:\na memory"),
    )
    assert [m.content for m in load("r.jsonl", rows)] == ["1 failed"]
    assert done(store) == [
        ("pytest", False, "1 failed"),
        ("/srv/a.py", True, None),
        ("/srv/b.py", True, None),
    ]


def test_older_releases_say_in_the_output_how_a_call_ended(load, store):
    patch = "*** Begin Patch\n*** Update File: a.py\n*** End Patch"
    rows = rollout(
        call("c1", "exec_command", {"cmd": "make"}),
        output("c1", "Process running with session ID 7\nOutput:\n"),
        call("c2", "write_stdin", {"session_id": 7, "chars": ""}),
        output("c2", "Process exited with code 2\nOutput:\nno rule"),
        call("c3", "shell", {"command": ["apply_patch", patch]}),
        output("c3", '{"metadata": {"exit_code": 0}}'),
        call("c4", "shell_command", {"command": "cat log"}),
        output("c4", "Exit code: 0\nOutput:\nExit code: 1"),
    )
    load("r.jsonl", rows)
    assert [each[:2] for each in done(store)] == [
        ("make", False),
        ("a.py", True),
        ("cat log", True),
    ]


def test_a_fork_and_a_subagent_add_only_what_is_their_own(store, write):
    start = [("turn_context", {"turn_id": "u1"}), said("user", "Fix it"), call("c", "ls", {})]
    later = [("turn_context", {"turn_id": "u2"}), said("user", "Fix it")]
    header = ("session_meta", {"id": "t1"})
    subagent = {"session_id": "t1", "source": {"subagent": "review"}}
    write("1.jsonl", rollout(*start))
    write("2.jsonl", rollout(header, *start, *later, id="t2", forked_from_id="t1"))
    rows = [header, said("user", "Inherited"), said("user", "Review it"), call("c", "cat", {})]
    path = write("3.jsonl", rollout(*rows, id="t3", subagent_history_start_ordinal=3, **subagent))
    store.import_paths(path.parent)
    assert {(m.session_id, m.content, m.trusted) for m in store.recall()} == {
        ("t1", "Fix it", True),
        ("t2", "Fix it", True),
        ("t1/t3", "Review it", False),
    }
    assert [each.tool for each in store.actions("t1")] == ["ls", "cat"]
    assert store.sessions("t2")[0].parent_id == "t1"
