import io
import struct
import subprocess
import sys

import pytest

from rlm_memory.decoding import NotTextError, decode, open_text

WESTERN = 'name = "José"\nnote = "Blåbær på øya, naïve, 5 €"\n'
RUSSIAN = "Привет, это заметка о том, как мы провели лето в деревне у бабушки."


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((WESTERN, each) for each in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        *((WESTERN, each) for each in ("utf-16-le", "utf-16-be")),
        *((RUSSIAN, each) for each in ("cp1251", "koi8-r", "cp866")),
        ("naïve", "cp1252"),
        ("Καλημέρα, αυτή είναι μια σημείωση για το καλοκαίρι που περάσαμε στο χωριό.", "cp1253"),
        ("你好，这是一篇关于我们在村子里度过的夏天的笔记，我们都很高兴。", "gb18030"),
        ("안녕하세요, 이것은 우리가 마을에서 보낸 여름에 대한 메모입니다.", "cp949"),
    ],
)
def test_text_reads_back_from_the_encodings_that_people_save_it_in(text, encoding):
    raw = text.encode(encoding)
    assert decode(raw) == open_text(io.BytesIO(raw)).read() == text


@pytest.mark.parametrize("lines", [1, 10_000])
def test_a_stray_byte_spoils_nothing_around_it(lines):
    raw = WESTERN.encode() * lines + b"caf\xe9"
    assert decode(raw) == open_text(io.BytesIO(raw)).read() == WESTERN * lines + "café"


@pytest.mark.parametrize(
    "raw", [b"%PDF-1.7\n1 0 obj", bytes(range(256)) * 4, struct.pack("<200h", *range(200))]
)
def test_a_binary_file_is_refused(raw):
    with pytest.raises(NotTextError, match="not a text file"):
        open_text(io.BytesIO(raw))


def test_western_text_does_not_load_the_detector():
    code = (
        "import sys; from rlm_memory.decoding import decode; decode(b'a = 1'); decode(b'caf\\xe9');"
        "sys.exit('charset_normalizer' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
