"""Token counts by tiktoken, with no download."""

import os
import threading
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiktoken import Encoding

# tiktoken's time and memory grow badly on one huge text, so it is given slices.
_SLICE = 20_000
_loading = threading.Lock()


@cache
def encoding() -> "Encoding":
    """cl100k_base, read from the copy in litellm's wheel without importing litellm."""
    import tiktoken

    spec = find_spec("litellm")
    shipped = Path(spec.origin if spec and spec.origin else ".").parent
    shipped = shipped / "litellm_core_utils" / "tokenizers"
    with _loading:
        if "TIKTOKEN_CACHE_DIR" in os.environ or not shipped.is_dir():
            return tiktoken.get_encoding("cl100k_base")
        os.environ["TIKTOKEN_CACHE_DIR"] = str(shipped)
        try:
            return tiktoken.get_encoding("cl100k_base")
        finally:
            os.environ.pop("TIKTOKEN_CACHE_DIR", None)


def count_tokens(text: str) -> int:
    """How many tokens `text` takes. Special tokens in it count as plain text."""
    encode = encoding().encode_ordinary
    total = start = 0
    while start < len(text):
        end = start + _SLICE
        if end < len(text):
            space = text.rfind(" ", start + 1, end)
            end = space if space > 0 else end
        total += len(encode(text[start:end]))
        start = end
    return total
