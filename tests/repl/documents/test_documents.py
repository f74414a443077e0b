"""Documents and folders as `context`, and reading them by line and page."""

import sys

import docx
import nbformat
import pandas as pd
import pypdf
import pytest
from reportlab.pdfgen.canvas import Canvas

from rlm_memory import RLM, Repl
from rlm_memory.errors import InputError
from rlm_memory.repl.documents.reading import read_file, read_folder

ROOM = 1 << 28


def write_pdf(path, *pages):
    canvas = Canvas(str(path))
    for text in pages:
        canvas.drawString(72, 720, text)
        canvas.showPage()
    canvas.save()
    return path


def text_of(path):
    return read_file(path, ROOM).documents[path.name].text


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def test_a_match_in_a_pdf_has_its_page(start, value, folder):
    sandbox = start(context=write_pdf(folder / "a.pdf", "Cover", "", "Rent is due"))
    assert value(sandbox, "context") == "[page 1]\nCover\n\n[page 2]\n\n\n[page 3]\nRent is due\n"
    assert value(sandbox, "grep('rent').page.tolist()") == [3]
    assert sandbox.skipped == [("a.pdf", "pages with no text (blank, or scanned): 2")]


@pytest.mark.parametrize("algorithm", ["RC4-128", "AES-256"])
def test_a_pdf_that_only_restricts_editing_is_read_and_a_locked_one_is_refused(folder, algorithm):
    for name, password in (("open.pdf", ""), ("locked.pdf", "x")):
        writer = pypdf.PdfWriter(clone_from=write_pdf(folder / name, "Terms"))
        writer.encrypt(password, "owner", algorithm=algorithm)
        writer.write(folder / name)
    assert "Terms" in text_of(folder / "open.pdf")
    with pytest.raises(InputError, match="password"):
        text_of(folder / "locked.pdf")


def test_a_pdf_that_unpacks_to_far_more_than_its_size_is_refused(folder):
    writer, drawing = pypdf.PdfWriter(), pypdf.generic.DecodedStreamObject()
    drawing.set_data(b"q Q " * 2_000_000)
    writer.add_blank_page(9, 9).replace_contents(drawing.flate_encode())
    writer.write(folder / "bomb.pdf")
    with pytest.raises(InputError, match="zip bomb"):
        text_of(folder / "bomb.pdf")


def test_a_failed_download_is_not_taken_for_a_blank_pdf(folder):
    (folder / "a.pdf").touch()
    assert "it is empty" in read_folder(folder, ROOM).skipped[0][1]


def test_a_word_file_keeps_its_order_its_tables_and_its_comments(folder):
    document = docx.Document()
    document.add_heading("Lease", 1)
    for place, cell in enumerate(document.add_table(2, 2)._cells):
        cell.text = ["room", "rent", "A_1", "900"][place]
    document.add_comment(document.add_paragraph("Signed.").runs, "By whom?")
    document.save(folder / "a.docx")
    text = text_of(folder / "a.docx")
    places = [text.index(each) for each in ("# Lease", "| A_1 | 900 |", "Signed.", "By whom?")]
    assert places == sorted(places)
    assert read_file(folder / "a.docx", ROOM).tables["a.docx/table 1"].rent.tolist() == [900]


def test_a_web_page_is_its_words_unless_it_is_part_of_a_repository(folder):
    markup = (
        "<title>Menu</title><script>track()</script><p>Fish &amp; chips<p><img src=data:x alt=Cod>"
        "<table><tr><th>day<th>dish<tr><td rowspan=2>Mon<td>cod<tr><td>eel</table>"
    )
    (folder / "a.html").write_text(markup)
    contents = read_folder(folder, ROOM)
    assert contents.documents["a.html"].text.startswith("Menu\n\nFish & chips\n\n[image: Cod]")
    assert contents.tables["a.html/table 1"].values.tolist() == [["Mon", "cod"], ["Mon", "eel"]]
    (folder / ".git").mkdir()
    assert read_folder(folder, ROOM).documents["a.html"].text == markup


def test_a_notebook_is_its_cells_and_what_they_printed(folder):
    new = nbformat.v4
    outputs = [
        new.new_output("stream", text="2\n"),
        new.new_output("display_data", {"image/png": "QUJD"}),
    ]
    cells = [new.new_markdown_cell("Sums"), new.new_code_cell("x = 2\nprint(x)", outputs=outputs)]
    nbformat.write(new.new_notebook(cells=cells), folder / "a.ipynb")
    assert text_of(folder / "a.ipynb") == (
        "[cell 1: markdown]\nSums\n\n[cell 2: code]\nx = 2\nprint(x)\n\n[output]\n2\n"
    )


def test_a_folder_tells_the_caller_and_the_model_what_it_left_out(folder):
    write_pdf(folder / "lease.pdf", "Cover", "Oslo rent")
    write_pdf(folder / "scan.pdf", "")
    (folder / "cut.pdf").write_bytes((folder / "lease.pdf").read_bytes()[:300])
    (folder / "old.doc").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(range(32)) * 9)
    (folder / "sales.csv").write_text("city;n\nOslo;2\n")
    (folder / ".env").write_text("KEY=1")
    pd.DataFrame({"city": ["Oslo"], "n": [3]}).to_parquet(folder / "stock.parquet")
    with Repl(context=folder) as repl:
        reasons = dict(repl.skipped)
        first = repl.run("[int(table.n.sum()) for table in tables.values()]")
        found = repl.run("grep('oslo')[['path', 'page']].fillna(0).values.tolist()", rich=True)
        assert repl.run("list(skipped.path)", rich=True).value == list(reasons)
        assert repl.run("context.text[1]", rich=True).value == "city;n\nOslo;2\n"
    words = {".env": "secret", "cut.pdf": "damaged", "old.doc": "as DOCX", "scan.pdf": "OCR"}
    assert {path: word in reasons[path] for path, word in words.items()} == dict.fromkeys(
        reasons, True
    )
    assert (first.echo, "scan.pdf" in first.text(), found.notes) == ("[2, 3]", True, ())
    assert found.value == [["lease.pdf", 2], ["sales.csv", 0], ["stock.parquet", 0]]


def test_a_question_about_a_folder_names_what_is_missing(folder, caplog):
    write_pdf(folder / "scan.pdf", "")
    (folder / "sales.csv").write_text("n\n1\n")
    prompts = []
    RLM(lambda messages: prompts.append(str(messages)) or "```repl\nFINAL(1)\n```").ask(
        "?", context=folder
    )
    assert ("scan.pdf" in caplog.text, "OCR" in prompts[0], "tables" in prompts[0]) == (True,) * 3


def test_a_folder_that_holds_the_home_gives_no_memories_away(start, store, home):
    store.add("Bob's secret")
    sandbox = start(context=home.parent)
    assert sandbox.run("len(grep('secret', context))").echo == "0"
    assert sandbox.skipped == [(f"{home.name}/", "a memory store's home")]


def test_a_table_that_does_not_fit_costs_a_folder_nothing_else(folder):
    pd.DataFrame({"n": [0] * 100_000}).to_parquet(folder / "a.parquet")
    (folder / "b.txt").write_text("x" * 900_000)
    contents = read_folder(folder, 1_000_000)
    assert (list(contents.documents), contents.skipped[0][0]) == (["b.txt"], "a.parquet")
    with pytest.raises(InputError, match=r"repl\.memory_mb"):
        read_folder(folder, 800_000)


def test_without_the_extra_the_reason_says_what_to_install(folder, monkeypatch):
    write_pdf(folder / "a.pdf", "Terms")
    (folder / "b.html").write_text("<p>Hi")
    for name in ("pypdf", "bs4"):
        monkeypatch.setitem(sys.modules, name, None)
    contents = read_folder(folder, ROOM)
    assert ["documents" in reason for _, reason in contents.skipped] == [True, True]
    assert contents.documents["b.html"].text == "<p>Hi"


def test_grep_gives_a_row_for_each_line_of_code_and_each_match_in_prose(start, value, folder):
    for name in ("a.py", "b.txt"):
        (folder / name).write_text("f(f(1))\nx\nf(2)\n")
    found = value(start(context=folder), "grep('f')[['path', 'line']].values.tolist()")
    assert found == [["a.py", 1], ["a.py", 3], ["b.txt", 1], ["b.txt", 1], ["b.txt", 3]]
    assert value(start(context=folder / "a.py"), "list(grep('f').line)") == [1, 3]


def test_a_range_of_lines_is_numbered_as_grep_numbers_it(start, value, folder):
    (folder / "src").mkdir()
    (folder / "src/a.py").write_bytes(b"one\r\n\x0ctwo\r\nthree\r\n")
    whole, single = start(context=folder), start(context=folder / "src/a.py")
    assert value(whole, "read_lines('src/a.py', 2, 99)") == "2: \x0ctwo\n3: three"
    assert single.run("read_lines(3, 3)").echo == "3: three"
    assert "Did you mean 'src/a.py'" in whole.run("read_lines('a.py')").error
    assert "no line from 4" in single.run("read_lines(start=4)").error
