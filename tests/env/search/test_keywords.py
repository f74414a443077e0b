import subprocess
import sys
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_memory import MemoryStore
from rlm_memory.env.sql import keywords
from rlm_memory.errors import ConfigError, InputError

LITERALS = {
    "don't": "I don't eat meat",
    "a/b": "Run the a/b experiment",
    "20.04": "The server runs Ubuntu-20.04",
    "C++": "The engine is in C++",
    '"': 'He wrote " on the wall',
    "NOT": "Do NOT deploy on Fridays",
    "*": "Never use SELECT * here",
    "ERR_CONN_42": "It failed with ERR_CONN_42",
    "100%": "Coverage is 100% now",
    '"to be or not to be"': "He said to be or\nnot to be",
}
DECOYS = [
    "Don took a T-shirt",
    "Plan b, then plan a",
    "04 of 20",
    "C is a grade",
    "conn 42 err",
    "100",
]


def found(store, query, **options):
    return [hit.content for hit in store.search(query, **options)]


@pytest.mark.parametrize(("query", "text"), LITERALS.items())
def test_a_literal_comes_first(store, query, text):
    store.add_many({"content": each} for each in [*LITERALS.values(), *DECOYS])
    assert found(store, query)[0] == text


def test_a_quoted_phrase_beats_its_words(store):
    store.add("The red barn was long and had a door, of which we spoke for an hour")
    store.add("Barn red")
    assert found(store, 'where is the "red barn"?')[0].startswith("The red barn")


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("验证用户身份", "用户"),
        ("我每天早上喝茶", "茶"),
        ("使用Python写脚本", "python"),
        ("東京でラーメンを食べた", "ラーメン"),
        ("서울에서 만났다", "서울"),
        ("ฉันชอบกินข้าวผัด", "ข้าวผัด"),
        ("Meet at the Café Zoë", "cafe zoe"),
        ("Meet at the cafe", "CAFE\u0301"),
        ("Tromsø and Łódź", "lodz tromso"),
        ("Die Straße", "strasse"),
        ("Я живу в Москве", "МОСКВЕ"),
        ("मुझे हिन्दी पसंद है", "हिन्दी"),
        ("كَتَبَ الولد", "كتب"),
        ("Shipped it 🚀", "🚀"),
        ("She bought two paintings", "buy a painting"),
        ("Will lives in the US", "where in the US?"),
    ],
)
def test_scripts_accents_and_inflections_are_found(store, text, query):
    store.add_many([{"content": text}, {"content": "Something else, 别的"}])
    assert found(store, query) == [text]


@given(st.text(st.characters(), max_size=30))
def test_any_text_is_a_valid_query(store, query):
    store.add("Tea for two")
    assert all(hit.score > 0 and 0 <= hit.relevance <= 1 for hit in store.search(query))


def test_a_huge_query_is_answered(store):
    store.add("Tea for two")
    assert found(store, "tea " + " ".join(f"word{i}" for i in range(200_000))) == ["Tea for two"]


def test_an_edit_is_found_and_the_old_text_is_not(store):
    memory = store.add("Ada prefers tea")
    store.update(memory.id, content="Ada prefers coffee")
    assert (found(store, "coffee"), found(store, "tea")) == (["Ada prefers coffee"], [])
    store.forget(memory.id)
    assert found(store, "coffee") == []


def test_another_users_memories_change_neither_hits_nor_scores(store, home):
    store.add_many([{"content": "green tea"}, {"content": "black coffee with tea cake"}])
    before = [(hit.id, hit.score, hit.relevance) for hit in store.search("green coffee tea")]
    with MemoryStore(home, user="x' OR '1'='1") as other:
        other.add_many({"content": f"green green {i}"} for i in range(50))
        assert found(other, "coffee") == []
    assert [
        (hit.id, hit.score, hit.relevance) for hit in store.search("green coffee tea")
    ] == before


@pytest.mark.parametrize(
    ("fields", "filters"),
    [
        ({"type": "lesson"}, {"type": "lesson"}),
        ({"tier": "cold"}, {"tier": "cold"}),
        ({"pool": "p"}, {"pool": "p"}),
        ({"tags": ["it's"]}, {"tags": ["it's"]}),
        ({"session_id": "s"}, {"session_id": "s"}),
        ({"speaker": "Bo"}, {"speaker": "Bo"}),
        ({"created_at": "2020-01-01"}, {"until": "2020-01-01"}),
        ({"importance": 1.0}, {"min_importance": 0.99}),
        ({"metadata": {"ref": 7}}, {"metadata": {"ref": 7}}),
    ],
)
def test_filters_apply_before_the_cut(store, fields, filters):
    wanted = store.add("A long note that touches on tea only in passing", **fields)
    store.add_many({"content": f"tea tea {i}"} for i in range(150))
    assert [hit.id for hit in store.search("tea", 1, **filters)] == [wanted.id]


def test_a_large_top_k_is_filled_even_by_a_common_word(store):
    store.add_many({"content": f"tea {i} {'scone' * (i < 400)}"} for i in range(3500))
    assert len(store.search("scone tea", 3200, touch=False)) == 3200
    assert "scone" in found(store, "scone tea")[-1]


def test_an_old_cold_match_beats_a_hot_partial_one_unless_boosts_say_otherwise(store, open_store):
    cold = store.add("The wifi password is on the fridge", tier="cold", created_at="2019-01-01")
    hot = store.add("The wifi is slow", tier="hot")
    assert store.search("wifi password")[0].id == cold.id
    steep = open_store(semantic=False, tier_boosts={"cold": 0.1})
    assert steep.search("wifi password")[0].id == hot.id


@pytest.mark.parametrize("fusion", ["signals", "rrf"])
def test_the_explanation_adds_up_to_the_score(store, fusion):
    store.add("Ada prefers tea", tier="cold")
    (hit,) = store.search("tea", explain=True, fusion=fusion)
    assert hit.explanation["keywords"] > 0 > hit.explanation["tier"]
    assert sum(hit.explanation.values()) == pytest.approx(hit.score)


def test_relevance_tells_a_match_from_a_stray_word(store):
    store.add("The staging database runs on port 5433")
    assert store.search("which port does the staging database use?")[0].relevance > 0.6
    assert store.search("write a poem about sailing ships leaving port at dusk")[0].relevance < 0.3


def test_the_passage_is_the_part_that_matched(store):
    filler = "Nothing of note happened on this day.\n\n" * 100
    store.add(f"{filler}The spare key is under the gnome.\n\n{filler}")
    (hit,) = store.search("spare key")
    assert "under the gnome" in hit.passage
    assert len(hit.passage) <= 1000


def test_a_named_day_brings_up_that_days_memory(home):
    with MemoryStore(home, clock=lambda: datetime(2025, 6, 1, tzinfo=UTC)) as store:
        for month in range(1, 6):
            for day in range(1, 29):
                store.add(f"Lunch, no. {month}x{day}", created_at=f"2025-{month:02}-{day:02}")
        store.add("Lunch was late", created_at="2025-05-31T15:00")
        for when in ("on 9 February 2025", "on Feb 9th", "2025-02-09"):
            assert found(store, f"lunch {when}")[0] in ("Lunch, no. 2x9", "Lunch, no. 2x10")
        assert found(store, "lunch yesterday")[0] == "Lunch was late"


def test_mistakes_are_named(store, open_store):
    with pytest.raises(ConfigError, match="Did you mean 'speaker'"):
        open_store(weights={"speakr": 1})
    with pytest.raises(ConfigError, match="no tier 'tepid'"):
        open_store(tier_boosts={"tepid": 1})
    with pytest.raises(InputError, match="current memories only"):
        store.search("tea", status="forgotten")
    with pytest.raises(InputError, match="fusion"):
        store.search("tea", fusion="best")


@pytest.mark.only_sqlite
def test_a_damaged_keyword_index_is_noticed_and_rebuilt(store):
    store.add("Ada prefers tea")
    with store.db.writing() as connection:
        assert keywords.check(connection) == []
        connection.execute("INSERT INTO keywords (keywords) VALUES ('delete-all')")
        assert keywords.check(connection) == ["the keyword index is wrong for 3 terms"]
        keywords.rebuild(connection)
    assert found(store, "tea") == ["Ada prefers tea"]


def test_keyword_search_imports_nothing_heavy(store):
    store.add("Ada prefers tea")
    code = """import sys, rlm_memory
with rlm_memory.MemoryStore(user="ada", settings={"search.semantic": True}) as store:
    assert store.search("tea", semantic=False)
assert not {"numpy", "lancedb", "onnxruntime", "pandas", "litellm"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_best_holder_of_a_common_identifier_comes_first_however_old(open_store):
    store = open_store(semantic=False)
    wanted = store.add("The heartbeat timeout of socket.io is 20 seconds")
    store.add_many({"content": f"Upgraded socket.io in service {n}"} for n in range(150))
    assert store.search("socket.io heartbeat timeout")[0].id == wanted.id


def test_the_weight_of_a_retired_signal_is_accepted_and_changes_nothing(open_store):
    store = open_store(semantic=False)
    store.add("I moved house last week")
    scores = [
        each.search("when did I move?")[0].score
        for each in (store, open_store(semantic=False, weights={"time_words": 9}))
    ]
    assert scores[0] == scores[1]


@pytest.mark.parametrize("semantic", [False, True])
@pytest.mark.parametrize("asked", ["What did we do on 9 June 2024?", "What happened on June 9th?"])
def test_a_query_that_names_only_a_day_finds_that_day_before_its_words(open_store, semantic, asked):
    store = open_store(semantic=semantic)
    wanted = store.add("Repainted the shed in the June heat", created_at="2024-06-09T15:00")
    store.add_many(
        {
            "content": f"What we do by 9 June 2024, or June 9th: {n}",
            "created_at": f"2024-06-{10 + n % 9}",
        }
        for n in range(80)
    )
    assert store.search(asked)[0].id == wanted.id


@pytest.mark.parametrize("asked", ["buying a kayak", "KAYAKS", "Café Müller", "`k-9`", "皮划艇"])
def test_the_passage_of_a_very_long_text_is_where_the_words_are(open_store, asked):
    store = open_store(semantic=False)
    filler = "İstanbul is buying time, and the minutes were approved. " * 2000
    wanted = "She bought a kayak (皮划艇) for the K-9 unit at Café Müller."
    store.add(f"{filler}{wanted} {filler}")
    passage = store.search(asked)[0].passage
    assert wanted in passage
    assert len(passage) <= 1000
