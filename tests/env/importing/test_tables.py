from datetime import UTC, datetime

import pytest

from rlm_memory.env.importing.run import import_paths
from rlm_memory.errors import InputError

WHEN = datetime(2025, 3, 14, 9, 15, tzinfo=UTC)
CLEAN = 'content,speaker,created_at,importance,city\n"Café, “yes”",Zoë,2025-03-14 09:15,0.8,Oslo\n'
SEMICOLONS = (
    "content;speaker;created_at;importance;city\nCafé, “yes”;Zoë;14.03.2025 09:15;0,8;Oslo\n"
)
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "a separator line": f"sep=;\n{SEMICOLONS}",
    "titles": f"Notes,,,,\nExported today\n\n{CLEAN}",
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "other names": CLEAN.replace("content,speaker,created_at", " Message , AUTHOR,Created At"),
    "percent": CLEAN.replace("0.8", "80%"),
    "no last line ending": CLEAN.rstrip(),
    "date and time apart": CLEAN.replace("created_at", "Date,Time").replace(" 09:15", ",09:15"),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(load, data):
    load("clean.csv", CLEAN)
    (memory,) = load("saved", data)
    assert (memory.content, memory.speaker, memory.created_at) == ("Café, “yes”", "Zoë", WHEN)
    assert (memory.importance, memory.metadata) == (0.8, {"city": "Oslo"})


def test_another_script_in_a_legacy_encoding_is_detected(load):
    text = "Анна переехала в Осло и теперь работает на пароме, который ходит в Копенгаген."
    assert load("a.txt", text.encode("cp1251"))[0].content == text


@pytest.mark.parametrize(
    "spelling",
    [
        *("1741943700", "1741943700000", "1741943700000000", "20250314091500", "45730.385416667"),
        *("14/03/2025 09:15", "3/14/25 9:15 AM", "2025/03/14 09:15", "2025年3月14日 09:15"),
        *("9:15 am on 14 March, 2025", "Fri, 14 Mar 2025 10:15:00 +0100", "14-Mar-2025 01:15 PST"),
        "Fri Mar 14 2025 11:15:00 GMT+0200 (Eastern European Time)",
    ],
)
def test_a_time_in_any_spelling(load, spelling):
    assert load("a.tsv", f"text\tdate\na\t{spelling}\n")[0].created_at == WHEN


@pytest.mark.parametrize(
    "spelling", ["soon", "March 14", "31/02/2025", "2025", "1 Mar 2025 9:00 IST"]
)
def test_a_time_is_never_guessed(load, spelling):
    with pytest.raises(InputError, match=r"a\.tsv, line 2: created_at"):
        load("a.tsv", f"text\tdate\na\t{spelling}\n")


def test_an_ambiguous_date_names_the_flag_that_settles_it(load):
    data = "text,date\na,03/04/2025\n"
    with pytest.raises(InputError, match=r"line 2: .*03/04/2025.* ambiguous.*--date-order"):
        load("a.csv", data)
    assert load("a.csv", data, date_order="mdy")[0].created_at.month == 3


def test_a_later_row_settles_the_date_order(load):
    found = load("a.csv", "text,date\na,03/04/2025\nb,25/04/2025\n")
    assert [each.created_at.month for each in found] == [4, 4]


def test_a_time_zone_applies_only_where_none_is_named(load):
    data = "text,date\na,2025-03-14 10:15\nb,2025-03-14T09:15Z\n"
    assert {each.created_at for each in load("a.csv", data, timezone="Europe/Oslo")} == {WHEN}


def test_unknown_columns_are_named_and_can_be_mapped(load):
    data = "Remark,Person,Tier\nHello,Bo,gold\n"
    with pytest.raises(InputError, match=r"Remark, Person.*--map content=COLUMN"):
        load("a.csv", data)
    with pytest.raises(InputError, match="Did you mean 'person'"):
        load("a.csv", data, columns={"content": "Remark", "speaker": "Persn"})
    columns = {"content": "Remark", "speaker": "person", "metadata": "Tier"}
    (memory,) = load("a.csv", data, columns=columns)
    assert (memory.content, memory.speaker, memory.metadata) == ("Hello", "Bo", {"tier": "gold"})


def test_columns_that_only_sound_like_ours_go_to_metadata(load):
    found = load("a.csv", "id,text,origin,status\n1,Cod,Norway,open\n2,Ling,Norway,open\n")
    assert [each.metadata["origin"] for each in found] == ["Norway", "Norway"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [("a,b,c", "3 cells"), (",Bo", "content is empty"), ('"open,Bo', "never closed")],
)
def test_a_bad_row_is_reported_with_its_line(load, row, cause):
    with pytest.raises(InputError, match=f"line 4: .*{cause}"):
        load("a.csv", f'text,speaker\n"two\nlines",Ada\n{row}\nlast,Ada\n')


@pytest.mark.parametrize("end", ['"half a sen', "half"])
def test_a_cut_off_last_row_does_not_cost_the_rest(store, write, end):
    summary = import_paths(store, write("a.csv", f"text,speaker\nwhole,Ada\n{end}"))
    assert [each.content for each in store.recall()] == ["whole"]
    assert "line 3: the file is cut off" in summary.warnings[0]


def test_a_quote_in_tsv_can_be_just_a_character(load):
    found = load("a.tsv", 'text\tspeaker\n"Hi" she said\tAda\n"open\tBo\nlast\tAda\n')
    assert [each.content for each in found] == ['"Hi" she said', '"open', "last"]


def test_a_name_is_the_speaker_only_beside_a_message(load):
    load("a.csv", "Name,Message\nBo,hi\n")
    assert [each.speaker for each in load("b.csv", "Name,Note\nPlan,go\n")] == ["Bo", None]
