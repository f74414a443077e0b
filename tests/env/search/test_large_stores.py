"""What keeps search quick in a large store must never change what it finds."""

import random

import pytest

from rlm_memory.evals import corpus

WORDS = ["apple", "pear", "plum", "fig", "lime"]


def found(store, query, **options):
    return [(hit.id, round(hit.score, 5)) for hit in store.search(query, touch=False, **options)]


def test_a_store_that_has_searched_before_finds_what_a_new_one_does(open_store):
    rng = random.Random(0)
    reader, writer = open_store(semantic=False), open_store(semantic=False)

    def record(number):
        text = " ".join(rng.choices(WORDS, k=rng.randint(3, 9)))
        return {"content": f"{text} n{number}", "type": "episode", "project": f"p{number % 12}"}

    def seen():
        return rng.choice(found(reader, "apple pear", project=rng.choice(["p1", None])))[0]

    writer.add_many(map(record, range(1200)))
    writes = [
        lambda: writer.add("apple apple pear pear", type="episode", project="p1"),
        lambda: writer.update(seen(), content="lime"),
        lambda: writer.update(seen(), project="p2"),
        lambda: writer.update(found(reader, "apple pear", project="p3")[0][0], project="p1"),
        lambda: writer.forget(seen()),
        lambda: writer.undo(writer.revision().change),
        lambda: writer.purge(seen()),
        lambda: writer.add_many(map(record, range(2000, 2600))),
    ]
    seen(), seen(), found(reader, "apple pear", project="p1")
    for write in writes:
        write()
        for filters in ({}, {"project": "p1"}):
            new = open_store(semantic=False)
            assert found(reader, "apple pear", **filters) == found(new, "apple pear", **filters)


@pytest.fixture
def pair(open_store, embeddings, caplog):
    """A store searched approximately and by meaning alone, and a way to open it again."""
    hosted = {"embedder": "openai/text-embedding-3-small", "api_base": embeddings.api_base}
    hosted |= {"fusion": "rrf", "semantic_weight": 1.0}
    store = open_store(exact_limit=0, **hosted)
    store.add_many({"content": text, "type": "episode"} for text in corpus.texts(200))
    store.sync()
    yield store, lambda **changes: open_store(**hosted | changes)
    assert not caplog.get_records("call"), "search fell back to keywords"


def nearest(store, query):
    return [(hit.id, round(hit.similarity, 4)) for hit in store.search(query, 1)]


@pytest.mark.only_sqlite
def test_a_few_changes_reach_approximate_search_without_copying_every_vector(pair, home):
    store, _ = pair
    changed, forgotten = store.recall(limit=2)
    assert nearest(store, changed.content) == [(changed.id, pytest.approx(1, abs=0.002))]
    (base,) = home.rglob("*.base")
    store.update(changed.id, content="zebra quilt")
    store.forget(forgotten.id)
    added = store.add("xylophone yacht")
    store.sync()
    assert nearest(store, "zebra quilt")[0][0] == changed.id
    assert nearest(store, "xylophone yacht")[0][0] == added.id
    assert nearest(store, changed.content)[0][1] < 0.99
    assert nearest(store, forgotten.content)[0][1] < 0.99
    assert list(home.rglob("*.base")) == [base]

    store.add_many({"content": text, "type": "episode"} for text in corpus.texts(50, seed=1))
    store.sync()
    assert nearest(store, "zebra quilt")[0][0] == changed.id
    assert len(list(home.rglob("*.base"))) == 1
    assert not base.exists()


@pytest.mark.only_sqlite
@pytest.mark.parametrize("pattern", ["*.base", "*.changes"])
def test_a_cut_off_file_of_vectors_is_written_again(pair, home, pattern):
    store, another = pair
    before = nearest(store, "pancake batter")
    store.close()
    (path,) = home.rglob(pattern)
    path.write_bytes(path.read_bytes()[:-300])
    assert nearest(another(exact_limit=0), "pancake batter") == before


@pytest.mark.parametrize("change", [{"dimensions": 100}, {"chunk_size": 16}])
def test_approximate_search_follows_a_change_of_model(pair, change):
    store, another = pair
    nearest(store, "pancake batter")
    store = another(exact_limit=0, **change)
    store.sync()
    queries = corpus.queries(5)
    cosines = [nearest(store, query)[0][1] for query in queries]
    assert cosines == pytest.approx(
        [nearest(another(**change), q)[0][1] for q in queries], abs=1e-3
    )


@pytest.mark.only_sqlite
def test_a_purge_leaves_no_vector_in_the_files_of_approximate_search(pair, home):
    store, _ = pair
    memory = store.add("zebra quilt xylophone")
    store.sync()
    trace = store.searcher.vectors([memory.id])[memory.id].astype("f2").astype("f4").tobytes()

    def left():
        return any(trace in file.read_bytes() for file in home.rglob("*") if file.is_file())

    assert left()
    store.purge(memory.id)
    assert nearest(store, "zebra quilt xylophone")
    assert not left()


def test_approximate_search_keeps_to_a_filter_that_one_memory_or_none_passes(pair):
    store, _ = pair
    lesson = store.add("zebra quilt", type="lesson")
    store.sync()
    assert [hit.id for hit in store.search("pancake batter", type="lesson")] == [lesson.id]
    assert store.search("pancake batter", type="decision") == []


def test_one_long_text_does_not_crowd_out_the_other_near_memories(pair):
    _, another = pair
    store = another(exact_limit=0, chunk_size=16, chunk_overlap=0)
    store.add("zebra quilt zebra quilt zebra quilt.\n\n" * 1800)
    near = store.add("zebra quilt xylophone")
    store.sync()
    assert near.id in [hit.id for hit in store.search("zebra quilt", 2)]
