"""Tables as spreadsheets and databases save them."""

import csv
import io
import json
import sqlite3
import zipfile
from contextlib import closing
from datetime import datetime

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_memory.errors import InputError
from rlm_memory.repl.documents.reading import read_file
from rlm_memory.repl.documents.tables import read_csv

ROOM = 1 << 28


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        contents = read_file(tmp_path / "t.csv", ROOM)
        return contents.tables.get("t.csv"), " ".join(reason for _, reason in contents.skipped)

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("name,paid,on\nÅse,1234.5,2025-03-25\nBo,7,2025-04-02\n", "utf-8-sig"),
        ("name;paid;on\r\nÅse;1.234,5;25.03.2025\r\nBo;7;02.04.2025\r\n", "cp1252"),
        ('name\tpaid\ton\nÅse\t"1,234.50"\t3/25/2025\nBo\t7\t4/2/2025', "utf-16"),
        ("sep=|\nname | paid | on\n\nÅse | 1 234,5 | 25 Mar 2025\nBo | 7 | 2 Apr 2025\n", "utf-8"),
        ("Dues,,,\n,,,\nname,paid,on,\nÅse,1234.5,25/03/2025,\nBo,7,02/04/2025,\n,,,\n", "utf-8"),
    ],
)
def test_one_table_reads_the_same_however_it_was_saved(read, text, encoding):
    assert read(text, encoding)[0].to_dict("list") == {
        "name": ["Åse", "Bo"],
        "paid": [1234.5, 7.0],
        "on": [pd.Timestamp("2025-03-25"), pd.Timestamp("2025-04-02")],
    }


def test_codes_and_long_ids_lose_nothing(read):
    table, _ = read("zip,land,id,phone\n01234,NA,9007199254740993,+4712\n90210,NO,N/A,+4734\n")
    assert table.iloc[0].tolist() == ["01234", "NA", 9007199254740993, "+4712"]
    assert table["id"].isna().tolist() == [False, True]


@pytest.mark.parametrize("value", ["01/02/2025", "1.234"])
def test_a_column_that_reads_two_ways_stays_text_and_says_so(read, value):
    table, said = read(f"a;b\nx;{value}\n")
    assert (table["b"].tolist(), "column 'b' is left as text" in said) == ([value], True)


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        (",,n\na,x,1\nb,y,2\n", ["column_1", "column_2", "n"], 2),
        ("1,2.5\n3,4\n", ["column_1", "column_2"], 2),
        ("land,2024,2025\nNO,1,\nSE,2,\n", ["land", "2024", "2025"], 2),
        ("note\nTea\nMilk\n", ["note"], 2),
        ("n,n\n1,2\n", ["n", "n_2"], 1),
    ],
)
def test_the_header_is_found_and_costs_no_row(read, text, columns, rows):
    table, said = read(text)
    assert (list(table), len(table), said) == (columns, rows, "")


def test_a_stray_word_among_numbers_is_named(read):
    assert "but not 'about 4'" in read("n\n1\n2\n3\nabout 4\n")[1]


def test_a_title_and_a_total_are_no_rows_and_are_listed(read):
    table, said = read("Spring sales\ncity,sold\nOslo,1\nBergen,2\nTotal,3\n")
    assert (table["sold"].sum(), "Spring sales" in said, "Total 3" in said) == (3, True, True)


@pytest.mark.parametrize("row", ['"open,1', "Lee, Ann,1"])
def test_a_broken_table_stays_text_and_names_the_row(read, row):
    table, said = read(f"name,n\na,1\n{row}\nb,2\n")
    assert (table, "left as plain text: row 3" in said) == (None, True)


WORDS = st.text('xyzé,;"\n\t', min_size=0, max_size=6).map("q{}q".format)


@given(
    st.lists(st.tuples(WORDS, st.integers(-(10**17), 10**17)), min_size=1), st.sampled_from(",;")
)
def test_what_a_csv_writer_wrote_comes_back(rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("word", "n"), *rows])
    table = read_csv(text.getvalue(), ROOM).tables[""]
    assert list(table.itertuples(index=False, name=None)) == rows


def test_a_workbook_gives_each_sheet_that_holds_anything(start, value, tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Empty"
    sales = book.create_sheet("Sales")
    day = datetime.fromisoformat("2025-03-25")
    for row in (["Report"], [], [None, "day", "n", "twice"], [None, day, 2, "=C4*2"]):
        sales.append(row)
    book.create_sheet("Staff").append(["name"])
    book.save(tmp_path / "book.xlsx")
    sandbox = start(context=tmp_path / "book.xlsx")
    assert value(sandbox, "list(context)") == ["Sales", "Staff"]
    assert value(sandbox, "context['Sales'][['day', 'n']].values.tolist()") == [[day, 2]]
    assert "formulas saved without a value" in str(sandbox.skipped)


def test_a_sheet_with_one_far_cell_takes_little_room(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD50000"] = "n", 1, 2
    book.save(tmp_path / "far.xlsx")
    assert read_file(tmp_path / "far.xlsx", ROOM).tables["far.xlsx"].shape == (2, 2)


def test_parquet_keeps_its_types(start, value, tmp_path):
    table = pd.DataFrame({"n": [1, 2], "s": ["a", None], "at": pd.to_datetime(["2025-01-01"] * 2)})
    table.to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(value(start(context=tmp_path / "t.parquet"), "context"), table)


def test_a_database_in_use_is_read_whole_and_left_as_it_was(start, value, tmp_path):
    path = tmp_path / "data" / "shop ?#.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            '''PRAGMA journal_mode = WAL; CREATE TABLE "a ""b""" (id, name);
            INSERT INTO "a ""b""" VALUES (9007199254740993, 'tea'), (NULL, 'milk');
            CREATE VIEW endless AS WITH n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n)
            SELECT max(i) FROM n;'''
        )
        sandbox = start(context=path)
    assert value(sandbox, "int(context['a \"b\"'].id[0])") == 9007199254740993
    assert value(sandbox, "grep('milk')[['table', 'name']].values.tolist()") == [['a "b"', "milk"]]
    assert "view 'endless'" in str(sandbox.skipped)
    read_file(path, ROOM)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("text", ['[{"n": 1}, {"n": 2}]', '{"n": 1}\n{"n": 2}\n'])
def test_json_stays_text_and_its_records_are_a_table_too(start, value, tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    sandbox = start(context=tmp_path / "r.json")
    assert value(sandbox, "context, int(tables['r.json'].n.sum())") == (text, 3)


@pytest.mark.parametrize("name", ["bomb.xlsx", "bomb.docx"])
def test_a_zip_bomb_is_refused_unopened(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", b" " * (20 << 20))
    with pytest.raises(InputError, match="zip bomb"):
        read_file(tmp_path / name, ROOM << 4)


def test_a_small_file_that_holds_a_vast_table_is_refused(tmp_path):
    pd.DataFrame({"n": [0] * 1_000_000}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"repl\.memory_mb"):
        read_file(tmp_path / "t.parquet", 1 << 20)
    (tmp_path / "t.json").write_text(json.dumps([{str(n): 0} for n in range(1_000)]))
    assert "repl.memory_mb" in str(read_file(tmp_path / "t.json", 1 << 20).skipped)
