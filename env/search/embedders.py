"""Chooses and runs the embedder: chunks, task prefixes, unit length, and the default model."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rlm_memory import tokens
from rlm_memory.env.search import chunks
from rlm_memory.env.search.notices import say_once
from rlm_memory.errors import EmbedderError
from rlm_memory.models import Embedder
from rlm_memory.settings import Settings
from rlm_memory.settings.sections import DEFAULT_EMBEDDER, SearchSettings

_WEIGHTS = "onnx/model_quantized.onnx"
_THREADS = min(8, os.cpu_count() or 1)

Hosted = Callable[[str], Embedder]
Vectors = NDArray[np.float32]
Pause = Callable[[], None]

# What models were trained to see before a query and before a document, by a part of their name.
_ASKING = "Represent this sentence for searching relevant passages: "
_PREFIXES = {
    "nomic-embed-text": ("search_query: ", "search_document: "),
    "e5-": ("query: ", "passage: "),
    "mxbai-embed": (_ASKING, ""),
    "arctic-embed": (_ASKING, ""),
}
_MOST_CHUNKS = 4000
_AT_ONCE = 128  # Chunks.
_AT_ONCE_CHARACTERS = 50_000
_QUERY_CHARACTERS = 2000


class Encoder:
    def __init__(self, embedder: Embedder, settings: SearchSettings) -> None:
        self._embedder = embedder
        self._count = getattr(embedder, "count_tokens", tokens.count_tokens)
        self._size = min(settings.chunk_size, getattr(embedder, "window", settings.chunk_size))
        self._overlap = min(settings.chunk_overlap, self._size // 2)
        known = (pair for part, pair in _PREFIXES.items() if part in embedder.name.lower())
        self._prefixes = next(known, ("", ""))
        self.dimensions = 0
        self.dimensions = len(self.query("dimensions"))
        self.model = f"{embedder.name} {self.dimensions} {self._size}/{self._overlap}"

    def query(self, text: str) -> Vectors:
        vector: Vectors = self._embed([self._prefixes[0] + text[:_QUERY_CHARACTERS]], True)[0]
        return vector

    def documents(self, texts: Sequence[str], pause: Pause | None = None) -> list[Vectors]:
        """For each text, a vector for each of its chunks.

        `pause` is called between calls of the model, and can give up the work by raising.
        """
        counts = [0] * len(texts)
        done = [np.zeros((0, self.dimensions), np.float32)]
        held: list[str] = []
        size = 0
        for at, text in enumerate(texts):
            for chunk in self.chunks(text):
                if len(held) == _AT_ONCE or size >= _AT_ONCE_CHARACTERS:
                    done.append(self._by_length(held))
                    held, size = [], 0
                    if pause:
                        pause()
                held.append(self._prefixes[1] + chunk)
                size += len(chunk)
                counts[at] += 1
        vectors = np.concatenate([*done, self._by_length(held)] if held else done)
        return [vectors[a:b] for a, b in pairwise(np.cumsum([0, *counts]))]

    def chunks(self, text: str) -> Iterable[str]:
        if len(text) <= self._size and len(text.encode(errors="replace")) <= self._size:
            return [text] if text else []
        spans = islice(chunks.split(text, self._size, self._overlap, self._count), _MOST_CHUNKS)
        return (text[start:end] for start, end in spans if not text[start:end].isspace())

    def _by_length(self, texts: list[str]) -> Vectors:
        """Longest first: a batch of like lengths needs little padding, and threads end together."""
        order = np.argsort([-len(text) for text in texts], kind="stable")
        return self._embed([texts[at] for at in order], False)[np.argsort(order)]

    def _embed(self, texts: list[str], query: bool) -> Vectors:
        vectors = np.asarray(self._embedder.embed(texts, query=query), np.float32)
        expected = (len(texts), self.dimensions or vectors.shape[-1])
        if vectors.shape != expected or not vectors.size or not np.isfinite(vectors).all():
            raise EmbedderError(
                f"{self._embedder.name} gave an array of shape {vectors.shape} where "
                f"{expected} finite numbers were due"
            )
        return unit(vectors)


def load_encoder(settings: Settings, hosted: Hosted | None) -> Encoder:
    """The configured embedder, or else the fallback if the user has named one."""
    search = settings.search
    try:
        return Encoder(_embedder(search.embedder, hosted), search)
    except Exception as error:
        problem = f"the embedder {search.embedder} is unavailable ({str(error)[:300]})"
        if not (search.fallback_embedder and hosted):
            raise EmbedderError(problem) from error
    say_once(settings, "fallback", f"{problem}; using {search.fallback_embedder}")
    return Encoder(hosted(search.fallback_embedder), search)


def _embedder(name: str, hosted: Hosted | None) -> Embedder:
    if name == DEFAULT_EMBEDDER:
        return MiniLM()
    if not name.startswith(("openai/", "ollama/")):  # These need not wait for fastembed's import.
        from rlm_memory.env.search.fastembed_models import FastEmbedder, fastembed_name

        if local := fastembed_name(name):
            return FastEmbedder(local)
    if hosted is None:
        raise EmbedderError("fastembed does not list it")
    return hosted(name)


class MiniLM:
    """all-MiniLM-L6-v2 in int8.

    Texts run one at a time. The model quantises its activations over a whole batch, so in a batch
    a text's vector would depend on the texts beside it.
    """

    name = f"{DEFAULT_EMBEDDER}:int8"
    window = 254

    def __init__(self) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(_fetch("tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            _fetch(_WEIGHTS), options, providers=["CPUExecutionProvider"]
        )

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def embed(self, texts: Sequence[str], *, query: bool = False) -> NDArray[np.float32]:
        if len(texts) < _THREADS * 2:
            return np.array([self._one(text) for text in texts], np.float32)
        with ThreadPoolExecutor(_THREADS) as pool:
            return np.array(list(pool.map(self._one, texts)), np.float32)

    def _one(self, text: str) -> NDArray[np.float32]:
        *tokens, closing = self._tokenizer.encode(text).ids
        ids = np.array([[*tokens[: self.window + 1], closing]], np.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean: NDArray[np.float32] = self._session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)


def _fetch(file: str) -> str:
    """A file of the model from Hugging Face's cache, which is asked only if it is not there."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = Path(os.environ.get("HF_HOME") or caches / "huggingface")
    hub = Path(os.environ.get("HF_HUB_CACHE") or home / "hub")
    for found in hub.glob(f"models--{DEFAULT_EMBEDDER.replace('/', '--')}/snapshots/*/{file}"):
        if found.is_file():
            return str(found)
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(DEFAULT_EMBEDDER, file))


def unit(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled
