"""Readers of the files that hold formatted text: PDF, DOCX, HTML and notebooks."""

import json
import logging
import re
import warnings
import zipfile
from itertools import groupby
from pathlib import Path
from typing import Any

from rlm_memory.errors import InputError
from rlm_memory.repl.documents.document import (
    CELL_BYTES,
    Document,
    check_archive,
    check_ratio,
    check_size,
)

# A parsed tree takes this many times the room of its markup.
_TREE_FACTOR = 20
_WIDEST_SPAN = 100
_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"})
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def read_pdf(path: Path, room: int) -> Document:
    """Each page's text under a line `[page N]`, counted from 1 as a viewer does."""
    from pypdf import PdfReader
    from pypdf.errors import LimitReachedError

    # It warns of every flaw that it mends, which nobody can act on.
    logging.getLogger("pypdf").setLevel(logging.ERROR)
    texts, failures, size, unpacked = [], [], 0, 0
    with path.open("rb") as file:
        reader = PdfReader(file)
        if reader.is_encrypted and not reader.decrypt(""):
            raise InputError("protected by a password")
        for number, page in enumerate(reader.pages, 1):
            try:
                drawing = 0 if (stream := page.get_contents()) is None else len(stream.get_data())
                check_ratio(unpacked := unpacked + drawing, path)
                check_size(drawing * _TREE_FACTOR, room)
                texts.append(page.extract_text().translate(_LIGATURES).strip())
            except (InputError, LimitReachedError) as error:
                raise InputError(f"page {number}: {error}") from None
            except Exception as error:  # noqa: BLE001 - one damaged page need not cost the rest.
                texts.append("")
                failures.append(f"page {number}: {error!s:.200}")
            check_size(size := size + len(texts[-1]), room)
    if not size:
        raise InputError(failures[0] if failures else "no page has text; a scan needs OCR first")
    blank = [number for number, text in enumerate(texts, 1) if not text]
    skipped = [f"pages with no text (blank, or scanned): {_ranges(blank)}"] if blank else []
    pages = (f"[page {number}]\n{text}\n" for number, text in enumerate(texts, 1))
    return Document("\n".join(pages), skipped=skipped + failures)


def _ranges(numbers: list[int]) -> str:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def read_docx(path: Path, room: int) -> Document:
    """With its footnotes and comments, and with tracked changes accepted."""
    import mammoth

    check_archive(path, room // _TREE_FACTOR)
    with path.open("rb") as file:
        converted = mammoth.convert_to_html(
            file,
            style_map="comment-reference => sup\np[style-name='Title'] => h1:fresh",
            include_embedded_style_map=False,
            convert_image=mammoth.images.img_element(lambda image: {}),
        )
    document = read_html(converted.value, room)
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if images := sum("/media/" in name for name in names):
        document.skipped.append(f"images, which are not read: {images}")
    if any(re.fullmatch(r"word/(header|footer)\d*\.xml", name) for name in names):
        document.skipped.append("page headers and footers, which are not read")
    return document


def read_html(markup: str, room: int) -> Document:
    """As Markdown, without scripts and styles. Its tables are also read as tables."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    check_size(len(markup) * _TREE_FACTOR, room)
    with warnings.catch_warnings(action="ignore"):  # That the markup looks like XML, or a URL.
        page = BeautifulSoup(markup, "lxml")
    for element in page.select("script, style, template, svg"):
        element.decompose()
    for image in page.select("img"):
        image.replace_with(f"[image: {image['alt']}]" if image.get("alt") else "")
    for title in page.select("title"):
        title.name = "p"
    document = Document()
    innermost = (table for table in page.select("table") if not table.find("table"))
    for number, table in enumerate(innermost, 1):
        if len(rows := _grid(table, room - document.size)) > 1:
            from rlm_memory.repl.documents.cells import to_frame

            document.tables[f"table {number}"] = to_frame(rows, None)[0]
    converter = MarkdownConverter(
        heading_style="atx",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    document.text = converter.convert_soup(page).strip() + "\n"
    return document


def _grid(table: Any, room: int) -> list[list[str]]:
    """A cell that spans rows is repeated in each. One that spans columns fills only the first."""
    lines = table.find_all("tr")
    rows: list[dict[int, str]] = [{} for _ in lines]
    for top, line in enumerate(lines):
        left = 0
        for cell in line.find_all(("td", "th")):
            while left in rows[top]:
                left += 1
            text = " ".join(cell.get_text(" ").split())
            width = min(_span(cell, "colspan"), _WIDEST_SPAN)
            check_size((left + width) * len(rows) * CELL_BYTES, room)
            for row in rows[top : top + _span(cell, "rowspan")]:
                row.update(dict.fromkeys(range(left, left + width), "") | {left: text})
    return [[row.get(place, "") for place in range(max(row) + 1)] for row in rows if row]


def _span(cell: Any, name: str) -> int:
    stated = cell.get(name, "")
    return max(1, int(stated)) if stated.isdecimal() else 1


def read_notebook(text: str, room: int) -> Document:
    """Each cell under a line `[cell N: code]`, with the text that it put out."""
    import nbformat

    notebook = json.loads(text)
    if "cells" not in notebook:  # A format before the fourth.
        notebook = nbformat.reads(text, as_version=4)
    parts, images = [], 0
    for number, cell in enumerate(notebook["cells"], 1):
        parts.append(f"[cell {number}: {cell['cell_type']}]\n{''.join(cell['source'])}\n")
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            images += any(kind.startswith("image/") for kind in data)
            failure = f"{output['ename']}: {output['evalue']}" if "ename" in output else ""
            if shown := "".join(output.get("text") or data.get("text/plain") or failure):
                parts.append(f"[output]\n{_COLOURS.sub('', shown).rstrip()}\n")
    skipped = [f"images, which are not read: {images}"] if images else []
    return Document("\n".join(parts), skipped=skipped)
