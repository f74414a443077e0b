import sys
import threading
import time

import pytest

from rlm_memory.env.search.indexing import Indexer
from rlm_memory.env.sql import outbox


@pytest.fixture
def hosted(open_store, embeddings):
    def make(embedder="openai/text-embedding-3-small", **search):
        return open_store(embedder=embedder, api_base=embeddings.api_base, **search)

    return make


def first(store, query):
    """The scripted embedder finds "gardening" for "garlic", which keywords do not."""
    return [hit.content for hit in store.search(query, 1)]


def test_dimensions_are_asked_for_and_another_size_is_rebuilt(hosted, embeddings):
    small = hosted(dimensions=32)
    small.add_many([{"content": "gardening"}, {"content": "violin"}])
    assert small.sync().embedded == 2
    assert {request["dimensions"] for request in embeddings.requests} == {32}
    large = hosted(dimensions=48)
    assert [hit.content for hit in large.search("violin", semantic=False)] == ["violin"]
    assert first(large, "garlic") == ["gardening"]
    assert large.sync().problem is None
    assert large.searcher.check() == []


def test_a_process_whose_model_was_replaced_falls_back_to_keywords(hosted, caplog):
    old, new = hosted(dimensions=32), hosted(dimensions=48)
    old.add("gardening")
    assert first(old, "garlic") == first(new, "garlic") == ["gardening"]
    assert (first(old, "garlic"), first(old, "garden")) == ([], ["gardening"])
    assert "changed the store's embedder" in caplog.text


def test_nomic_gets_its_task_prefixes(hosted, embeddings):
    store = hosted("openai/nomic-embed-text")
    store.add("gardening")
    store.search("garlic")
    sent = [text for request in embeddings.requests for text in request["input"]]
    assert {"search_document: gardening", "search_query: garlic"} <= set(sent)


def test_what_is_written_while_the_embedder_is_down_is_found_later(hosted, embeddings, caplog):
    embeddings.down = True
    store = hosted()
    store.add("gardening")
    assert first(store, "garden") == first(store, "gardens") == ["gardening"]
    synced = store.sync()
    assert synced.pending == 1
    assert "down" in synced.problem
    assert caplog.text.count("search goes on without it") == 1
    embeddings.down = False
    assert store.sync().pending == 0
    assert first(store, "garlic") == ["gardening"]


def test_the_hosted_fallback_is_used_only_if_it_is_named(open_store, embeddings, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    store = open_store(api_base=embeddings.api_base)
    store.add("gardening")
    assert (first(store, "garlic"), embeddings.requests) == ([], [])
    willing = open_store(api_base=embeddings.api_base, fallback_embedder="openai/any")
    assert first(willing, "garlic") == ["gardening"]


@pytest.fixture
def caught_up(monkeypatch):
    """Set when a background pass of embedding has ended."""
    event, catch_up = threading.Event(), Indexer._catch_up

    def observed(self):
        catch_up(self)
        event.set()

    monkeypatch.setattr("rlm_memory.env.search.indexing._QUIET", 0)
    monkeypatch.setattr(Indexer, "_catch_up", observed)
    return event


def test_a_change_of_model_is_embedded_in_the_background(hosted, monkeypatch, caught_up):
    monkeypatch.setattr("rlm_memory.env.search.semantic._SMALL", 5)
    old = hosted(dimensions=32)
    old.add_many({"content": text} for text in ["gardening", *map(str, range(20))])
    old.sync()
    new = hosted(dimensions=480, background=True)
    first(new, "garlic")
    assert caught_up.wait(120)
    assert first(new, "garlic") == ["gardening"]


def test_a_write_is_embedded_in_the_background(hosted, caught_up):
    store = hosted(background=True)
    store.add("gardening")
    assert caught_up.wait(120)
    with store.db.reading() as connection:
        assert not outbox.count_waiting(connection)


def test_a_missing_reranker_is_said_once_and_done_without(open_store, caplog):
    store = open_store(semantic=False, reranker="no/such-model")
    store.add("gardening")
    assert first(store, "garden") == first(store, "gardens") == ["gardening"]
    assert caplog.text.count("the reranker no/such-model is unavailable") == 1


def test_a_reranker_reorders_the_hits_and_is_explained(open_store, monkeypatch):
    class Scripted:
        def __init__(self, model, cache_dir):
            pass

        def rerank(self, query, texts, batch_size):
            return [9.0 if "green" in text else -9.0 for text in texts]

    monkeypatch.setattr("rlm_memory.env.search.fastembed_models.TextCrossEncoder", Scripted)
    plain = open_store(semantic=False)
    plain.add_many([{"content": "tea"}, {"content": "a pot of green tea"}])
    assert first(plain, "tea") == ["tea"]
    (hit,) = open_store(semantic=False, reranker="scripted").search("tea", 1, explain=True)
    assert hit.content == "a pot of green tea"
    assert sum(hit.explanation.values()) == pytest.approx(hit.score)


@pytest.mark.slow
def test_a_fastembed_model_serves(open_store, monkeypatch, tmp_path):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    monkeypatch.setenv("FASTEMBED_CACHE_PATH", str(tmp_path / "models"))
    source, file = ModelSource(hf="Xenova/all-MiniLM-L6-v2"), "onnx/model_quantized.onnx"
    TextEmbedding.add_custom_model("own/mini", PoolingType.MEAN, True, source, 384, model_file=file)
    store = open_store(embedder="own/mini")
    long = store.add("The minutes were approved. " * 150 + "\n\nI play the violin. " * 30)
    store.add("The invoice is due")
    assert store.search("musical instrument")[0].id == long.id
    assert store.sync().problem is None


def test_a_backlog_is_embedded_people_first_and_newest_first(open_store, embeddings):
    store = open_store(embedder="openai/m", api_base=embeddings.api_base)
    store.add_many(
        {
            "content": f"{role} {day} " + "word " * 5000,
            "role": role,
            "created_at": f"2025-01-0{day}",
        }
        for day in (2, 3, 1)
        for role in ("user", "assistant")
    )
    store.add("document 0 " + "word " * 20_000)
    store.sync()
    sent = [text.split()[:2] for request in embeddings.requests for text in request["input"]]
    assert [" ".join(words) for words in sent if words[0] not in ("word", "dimensions")] == [
        *(f"{role} {day}" for role in ("user", "assistant") for day in (3, 2, 1)),
        "document 0",
    ]


def test_closing_leaves_a_long_text_to_be_embedded_later(open_store, embeddings, monkeypatch):
    monkeypatch.setattr("rlm_memory.env.search.indexing._QUIET", 0)
    hosted = {"embedder": "openai/m", "api_base": embeddings.api_base}
    store = open_store(background=True, **hosted)
    store.add("The minutes were approved. " * 40_000)
    while len(embeddings.requests) < 2:  # The first only asks for the vectors' size.
        time.sleep(0.005)
    store.close()
    before = len(embeddings.requests)
    assert open_store(**hosted).sync().embedded == 1
    assert before < len(embeddings.requests) / 2


def test_a_long_text_that_waits_does_not_hide_a_new_notes_meaning(open_store):
    store = open_store()
    note = store.add("I play the violin")
    store.add("The minutes were approved. " * 10_000)
    assert store.search("musical instrument")[0].id == note.id
