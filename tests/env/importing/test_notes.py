from datetime import UTC, datetime

import pytest

from rlm_memory.env.importing.run import import_paths


def test_front_matter_gives_a_notes_fields(load):
    front = "title: Plan: ferries\ndate: 2025-03-04\ntags: #sea #work\ntriggers: deploy, ship it"
    (note,) = load("a.md", f"---\n{front}\ntype: Decision\nstatus: superseded\n---\n# A\n\nGo.\n")
    assert (note.content, note.type) == ("Plan: ferries\n\n# A\n\nGo.", "decision")
    assert (note.tags, note.created_at) == (["sea", "work"], datetime(2025, 3, 4, tzinfo=UTC))
    assert note.metadata["triggers"] == ["deploy", "ship it"]
    assert note.metadata["status"] == "superseded"


def test_plain_markdown_is_cut_at_headings_but_never_inside_a_fence(load):
    code = "## Code\n\n```sh\n# not a heading\n\nls\n```"
    found = load("a.md", f"# Top\n\nIntro.\n\n{code}\n\n- [lesson|c=0.7|i=0.6] Back up\n")
    assert {(each.type, each.content) for each in found} == {
        ("fact", "# Top\n\nIntro."),
        ("fact", code),
        ("lesson", "Back up"),
    }


def test_a_rule_at_the_top_is_not_front_matter(load):
    assert "Just words" in load("a.md", "---\nJust words\n---\nMore\n")[0].content


@pytest.mark.parametrize(
    "front",
    ["tags: [a", "a: &a [x]\nb: [" + "*a, " * 50 + "]", "a: " + "[" * 50_000, "date: 2025-13-45"],
)
def test_a_note_with_bad_front_matter_is_imported_as_text_with_a_warning(store, write, front):
    summary = import_paths(store, write("a.md", f"---\n{front}\n---\nBody\n"))
    assert "a.md: the front matter is not valid YAML" in summary.warnings[0]
    assert [each.content for each in store.recall()] == [f"{front}\n---\nBody"]


def test_text_is_one_memory_a_paragraph_in_order(load, store):
    found = load("a.txt", "[2025] One,\nstill one.\n\n\nTwo\n")
    assert [each.content for each in found] == ["[2025] One,\nstill one.", "Two"]
    assert store.around(found[0].id, 1) == found


def test_a_workspace_adds_only_new_entries_and_skips_instructions(store, write):
    write("SOUL.md", "Be kind")
    write("memory/2026-03-04-ferry.md", "# 2026-03-04\n\n- Shipped v1\n  with tests\n")
    folder = write("MEMORY.md", "# Memory\n\n## Ada\n- Likes tea\n- Sails\n").parent
    import_paths(store, folder)
    write("MEMORY.md", "# Memory\n\n## Ada\n- Cooks\n- Sails\n- Likes tea\n")
    assert import_paths(store, folder).added == 1
    found = {each.content: each for each in store.recall()}
    assert set(found) == {"Ada: Likes tea", "Ada: Sails", "Ada: Cooks", "Shipped v1\n  with tests"}
    assert found["Shipped v1\n  with tests"].created_at == datetime(2026, 3, 4, tzinfo=UTC)


def test_a_folder_yields_history_and_not_what_else_lies_there(store, write, tmp_path):
    write("package.json", {"name": "app", "description": "An app"})
    write("prices.csv", "item,price\ntea,3\n")
    write(".git/notes.md", "internal")
    write("photo.png", b"\x89PNG\0\0")
    (tmp_path / "private.md").write_text("private")
    folder = write("note.md", "Kept").parent
    (folder / "link.md").symlink_to(tmp_path / "private.md")
    summary = import_paths(store, folder)
    assert [each.content for each in store.recall()] == ["Kept"]
    assert len(summary.skipped_files) == 4


@pytest.fixture
def vault(store, write):
    line = "- [decision|c=0.95|i=0.90] 09:15 user: Keep [[SQLite]]."
    said = {"timestamp": "2026-03-04T09:15:10Z", "transcriptId": "chat"}
    write(
        "ledger/raw/x/2026/03/04.jsonl",
        [said | {"message": m} for m in ("user: Keep SQLite.", "user: Hi")],
    )
    write(
        "ledger/observations/2026/03/04.md", f"## 2026-03-04\n\n{line}\n🟡 10:00 Prefers trains\n"
    )
    write(
        "ledger/reflections/2026-W10.md",
        f"## Key Decisions\n{line}\n\n## Citations\n- ledger/x.md\n",
    )
    write("decisions/2026-03-04.md", f"# decisions — 2026-03-04\n\n{line}\n")
    facts = [
        {"relation": "decided", "value": "SQLite", "rawText": "90] 09:15 user: Keep SQLite"},
        {"entity": "Ada", "relation": "lives in", "value": "Oslo"},
    ]
    write(".clawvault/facts.jsonl", facts)
    for name in ("last-checkpoint.json", "checkpoints/1.json"):
        write(f".clawvault/{name}", {"timestamp": "2026-03-04T11:00:00Z", "workingOn": "tests"})
    write("facts/.md", "---\ntitle: 事務所\n---\n事務所は東京にある\n")
    write("people/bo.md", "---\ntitle: Bo\nimportance: high\n---\nBo rows.\n")
    write(
        "handoffs/h.md",
        "---\ntype: handoff\nnextSteps: [ship]\n---\n**Created:** 2026-03-04T12:00:00Z\n",
    )
    write("templates/decision.md", "# {{title}}\n\nContext")
    import_paths(store, write(".clawvault.json", {"name": "vault"}).parent)
    return store


def test_an_observation_in_five_places_is_one_memory(vault):
    (decision,) = vault.search("SQLite")
    assert (decision.type, decision.importance, decision.confidence) == ("decision", 0.9, 0.95)
    assert [each.content for each in vault.around(decision.id)] == ["Keep SQLite.", "Hi"]


def test_a_vaults_other_parts_keep_their_types(vault):
    assert sorted(each.type for each in vault.recall()) == [
        *("checkpoint", "decision", "episode", "fact", "fact"),
        *("handoff", "preference", "relationship"),
    ]
    (handoff,) = vault.recall(type="handoff")
    assert (handoff.metadata["next_steps"], handoff.created_at.hour) == (["ship"], 12)
    assert vault.recall(type="relationship")[0].importance == 0.8
