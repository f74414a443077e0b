"""Files as Obsidian, Logseq, WhatsApp, the MCP memory server and Claude.ai write them."""

import io
import json
import zipfile
from datetime import UTC, datetime

import pytest

from rlm_memory.env.importing.run import import_paths
from rlm_memory.errors import InputError

ID = "0a1b2c3d-0000-4000-8000-00000000000a"


@pytest.fixture
def folder(store, write, tmp_path):
    """`folder({name: data})` imports the files together, and returns the summary."""

    def run(files):
        for name, data in files.items():
            write(name, data)
        return import_paths(store, tmp_path / "in")

    return run


def contents(store):
    return {each.content for each in store.recall()}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data if isinstance(data, str) else json.dumps(data))
    return buffer.getvalue()


def test_a_vaults_notes_are_found_by_name_and_its_templates_are_passed_over(folder, store):
    summary = folder(
        {
            ".obsidian/templates.json": {"folder": "Meta/Vorlagen"},
            "Meta/Vorlagen/Film.md": "Who was in it?",
            "99 Templates/Meeting.md": "Who came?",
            "New day.md": "---\ncreated: <% tp.date.now() %>\n---\n# {{title}}\n- \nMood:",
            "Films/Low Tide.md": "Loved it.",
            "Films/High Noon.md": "Loved it.",
            "People/Nora Berg.md": '---\ntype: ["[[People]]"]\nborn: 1990\nphone:\n---\n',
            "Stub.md": "",
        }
    )
    assert contents(store) == {
        "Low Tide\n\nLoved it.",
        "High Noon\n\nLoved it.",
        "Nora Berg\n\ntype: [[People]]\nborn: 1990",
    }
    assert list(summary.skipped_files.values()) == ["a template"] * 3
    assert store.search("Nora")[0].metadata["type"] == ["[[People]]"]
    assert folder({}).added == 0


def test_a_property_that_fits_no_field_is_metadata(store, write):
    front = 'importance: 7\ncreated: soon\ndate: "[[2025-03-04]]"\nlog: {2025-01-01: ran}\ntier: S'
    summary = import_paths(store, write("a.md", f"---\n{front}\n---\nBody"))
    (note,) = store.recall()
    assert note.created_at == datetime(2025, 3, 4, tzinfo=UTC)
    kept = {"importance": 7, "created": "soon", "log": {"2025-01-01": "ran"}, "tier": "S"}
    assert note.metadata == kept
    assert len(summary.warnings) == 3


def test_a_job_title_and_a_link_are_not_a_turns_role_and_a_project(load):
    (note,) = load("a.md", '---\nrole: CTO\nproject: "[[Ferry]]"\n---\nBody')
    assert (note.type, note.project) == ("fact", None)
    assert note.metadata == {"role": "CTO", "project": "[[Ferry]]"}


def test_an_outline_is_read_by_block_without_the_programs_own_lines(folder, store):
    journal = (
        "- DONE Ring the yard\n  :LOGBOOK:\n  CLOCK: [2024-11-02 Sat 07:11:29]\n  :END:\n"
        f"\t- about (({ID}))\n\t  collapsed:: true\n-\n- ```\n  id:: kept\n  ```\n"
    )
    page = (
        f"tags:: sea, [[small boats]]\n\n- The keel leaks\n  id:: {ID}\n  cost:: 900\n"
        "- Checklist\n  template:: launch\n\t- Sails\n"
    )
    folder(
        {
            "logseq/config.edn": "{}",
            "logseq/bak/pages/Boats/2024.md": "- An old copy",
            "journals/2024_11_02.md": journal,
            "pages/Boats___Tern%3F.md": page,
        }
    )
    assert {each.content for each in store.recall(until="2024-11-02", since="2024-11-02")} == {
        "DONE Ring the yard\n- about The keel leaks",
        "```\nid:: kept\n```",
    }
    assert {each.content for each in store.recall(tags="small boats")} == {
        "Boats/Tern?: tags:: sea, [[small boats]]",
        "Boats/Tern?: The keel leaks\ncost:: 900",
    }
    assert store.count() == 4


@pytest.mark.parametrize(
    "start",
    [
        "17/06/2024, 21:05 - ",
        "6/17/24, 9:05\u202fPM - ",
        "17/6/24, 9:05 p.\xa0m. - ",
        "17.06.24, 9:05 abends - ",
        "17-06-2024 21:05 - ",
        "17.6.2024 klo 21.05 - ",
        "17/06/2024 à 21:05 - ",
        "2024-06-17 21 h 05 - ",
        "17.06.2024, 21:05 ч. - ",
        "2024/6/17 晚上9:05 - ",
        "2024. 6. 17. 오후 9:05 - ",
        "17/6/2567 21:05 - ",
        "\u200f١٧\u200f/٦\u200f/٢٠٢٤، ٩:٠٥ م - ",
        "[17.06.24, 21:05:00] ",
        "\u200e[6/17/24, 9:05:00\u202fPM] ~\u202f",
        "[2024/06/17 21:05:00] ",
        "[21:05, 17/06/2024] ",
        "17.06.24 21:05:00: ",
    ],
)
def test_a_chat_is_read_in_any_phones_form(load, start):
    lines = [
        f"{start}Nora Berg: Note: at 7:30",
        "",
        "or later",
        f"{start}Per: ok",
        f"{start}Per: ok",
    ]
    turns = load("chat.txt", "\r\n".join(lines))
    said = [("Nora Berg", "Note: at 7:30\n\nor later"), ("Per", "ok"), ("Per", "ok")]
    assert [(turn.speaker, turn.content) for turn in turns] == said
    assert {turn.created_at for turn in turns} == {datetime(2024, 6, 17, 21, 5, tzinfo=UTC)}
    assert [turn.seq for turn in turns] == [0, 1, 2]


def test_a_chats_notices_and_media_are_left_out_and_a_longer_export_adds_the_rest(load, store):
    chat = (
        "01/02/2024, 12:10 am - Messages and calls are end-to-end encrypted.\n"
        '01/02/2024, 12:11 am - Per changed the group name from "Plan: A" to "B"\n'
        "01/02/2024, 12:12 am - Per: <Medien ausgeschlossen>\n"
        "01/02/2024, 12:13 am - Per: IMG-20240201-WA0001.jpg (file attached)\nThe keel\n"
    )
    with pytest.raises(InputError, match=r"line 4: .* ambiguous"):
        load("WhatsApp Chat with Crew.txt", chat)
    (turn,) = load("WhatsApp Chat with Crew.txt", chat, date_order="dmy", timezone="Europe/Oslo")
    assert (turn.content, turn.created_at) == (
        "The keel",
        datetime(2024, 1, 31, 23, 13, tzinfo=UTC),
    )
    chat += "13/02/2024, 12:00 pm - Nora: Mended <This message was edited>\n"
    assert [each.content for each in load("again.txt", chat)] == ["The keel", "Mended"]
    assert [session.title for session in store.sessions()] == ["Crew"]


def test_a_programs_log_is_not_taken_for_a_chat(load):
    (log,) = load(
        "app.txt", "[2024-06-17 21:05:00] app.ERROR: down\n[2024-06-17 21:06:00] app: up\n"
    )
    assert log.speaker is None


ENTITIES = [
    {"name": "Nora", "entityType": "person", "observations": ["Sails", {"content": "Has a dog"}]},
    {"name": "Yard", "entityType": "firm", "observations": []},
    {"name": "Tern", "entityType": "boat", "observations": []},
]
RELATIONS = [{"from": "Nora", "to": "Yard", "relationType": "works_at"}]
LINES = [{"type": "entity"} | e for e in ENTITIES] + [{"type": "relation"} | r for r in RELATIONS]


@pytest.mark.parametrize(
    "graph", ["\n".join(map(json.dumps, LINES)), {"entities": ENTITIES, "relations": RELATIONS}]
)
def test_each_observation_and_relation_of_a_graph_names_its_entity(folder, store, graph):
    folder({"memory.json": graph})
    assert contents(store) == {
        "Nora (person): Sails",
        "Nora (person): Has a dog",
        "Nora works at Yard",
        "Tern (boat)",
    }


def test_a_folder_of_export_zips_is_read_and_other_zips_are_not(folder, store):
    file = {"path": "/people/nora.md", "content": "- Sails", "updated_at": "2026-01-02T00:00:00Z"}
    chat = {"uuid": "c", "chat_messages": [{"sender": "human", "text": "I moved"}]}
    summary = folder(
        {
            "conversations-000.zip": zipped({"conversations.json": [chat]}),
            "memories-000.zip": zipped({"memories/a.json": {"memory_files": [file]}}),
            "light_metadata-000.zip": zipped({"users.json": [{"full_name": "Ada"}]}),
            "WhatsApp Chat - Per.zip": zipped({"_chat.txt": "[17.06.24, 21:05:00] Per: Ahoy"}),
            "source.zip": zipped({"README.md": "Some program"}),
            "half.zip": b"PK\x03\x04",
        }
    )
    assert contents(store) == {"I moved", "people/nora\n\n- Sails", "Ahoy"}
    assert store.recall(tags="saved-memory")[0].created_at == datetime(2026, 1, 2, tzinfo=UTC)
    assert len(summary.skipped_files) == 3
