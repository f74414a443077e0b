"""A user's days are those of their own zone."""

from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_memory import MemoryStore, Repl
from rlm_memory.clock import span_of
from rlm_memory.errors import ConfigError, InputError

NOW = datetime(2025, 3, 26, 20, 0, tzinfo=UTC)  # In Tokyo, 05:00 on Thursday the 27th.


@pytest.fixture
def tokyo(home):
    with MemoryStore(home, settings={"timezone": "Asia/Tokyo"}, clock=lambda: NOW) as store:
        store.add("We ate soba", role="user", created_at="2025-03-25T10:00Z")
        store.add("We ate ramen", role="user", created_at="2025-03-25T16:00Z")
        store.add("We ate udon", role="user", created_at="2025-03-26T16:00Z")
        yield store


def foods(memories):
    return sorted(memory.content.split()[-1] for memory in memories)


def test_filters_go_by_the_users_days(tokyo):
    assert foods(tokyo.recall(since="2025-03-26", until="2025-03-26")) == ["ramen"]
    assert foods(tokyo.recall(since="yesterday", until="yesterday")) == ["ramen"]
    assert foods(tokyo.recall(since="today")) == ["udon"]
    assert foods(tokyo.recall(before=date(2025, 3, 26))) == ["soba"]


@pytest.mark.parametrize("day", ["yesterday", "on 26 March 2025"])
def test_a_query_goes_by_the_users_days(tokyo, day):
    assert tokyo.search(f"What did we eat {day}? We ate")[0].content == "We ate ramen"


def test_times_are_shown_on_the_users_clock_and_stored_in_utc(tokyo, cli, tmp_path):
    assert f"{tokyo.recall(1)[0].created_at:%d %H:%M %Z}" == "27 01:00 JST"
    assert tokyo.to_pandas().created_at.dt.day.tolist() == [25, 26, 27]
    assert "2025-03-27" in cli("recall", "-n", 1, "--set", "timezone=Asia/Tokyo").out
    assert "2025-03-26" in cli("recall", "-n", 1).out
    assert "2025-03-27 user" in tokyo.context("udon").text
    tokyo.export(tmp_path / "all.jsonl")
    assert "2025-03-26T16:00:00+00:00" in (tmp_path / "all.jsonl").read_text()


def test_a_time_written_with_no_zone_is_the_users(tokyo, tmp_path):
    midnight = datetime(2025, 3, 3, 15, tzinfo=UTC)
    assert tokyo.add("A picnic", created_at="2025-03-04").created_at == midnight
    (tmp_path / "a.csv").write_text("content,date\nA hike,2025-03-04 00:00\n")
    tokyo.import_paths(tmp_path / "a.csv")
    assert tokyo.search("hike")[0].created_at == midnight


@pytest.mark.parametrize("jail", ["auto", "seccomp"])
def test_cells_group_and_filter_by_the_users_days(tokyo, jail):
    with Repl(tokyo, settings={"repl.jail": jail}) as repl:
        for code, shown in {
            "list(memories.groupby(memories.created_at.dt.day).groups)": "[25, 26, 27]",
            "memory_search('udon').created_at.dt.hour.tolist()": "[1]",
            "len(grep('ate', since='2025-03-27'))": "1",
            "len(memories.query('created_at < \"2025-03-26\"'))": "1",
            "len(memories[memories.created_at >= datetime(2025, 3, 26, 1)])": "2",
            "len(memories[memories.created_at < datetime.now()])": "3",
            "datetime.now().astimezone().utcoffset().seconds // 3600": "9",
        }.items():
            result = repl.run(code)
            assert (code, result.error, result.output) == (code, "", shown)


def test_the_hint_for_a_naive_time_gives_a_line_that_works(store):
    store.add("tea")
    with Repl(store) as repl:
        for code in ("{} - memories.created_at", "[t < {} for t in memories.created_at]"):
            assert "pd.Timestamp.now('UTC')" in repl.run(code.format("datetime.now()")).error
            assert repl.run(code.format("pd.Timestamp.now('UTC')")).ok


def test_each_user_can_have_a_zone(home):
    home.mkdir()
    (home / "config.toml").write_text('timezone = "Europe/Oslo"\nuser_timezones.kei = "Asia/Tokyo"')
    for user, hour in (("kei", 21), ("ada", 13)):
        with MemoryStore(home, user=user) as store:
            assert store.add("noon", created_at="2025-01-01T12:00Z").created_at.hour == hour


def test_times_across_a_change_of_the_clocks_keep_their_order_and_distance(home):
    with MemoryStore(home, settings={"timezone": "Europe/Oslo"}) as store:
        first = store.add("a", created_at="2025-10-26T00:45Z").created_at
        second = store.add("b", created_at="2025-10-26T01:15Z").created_at
        assert second - first == timedelta(minutes=30)
        store.add("c", created_at="2025-10-26T22:30Z")
        assert store.count(since="2025-10-26", until="2025-10-26") == 3


def test_an_unknown_zone_is_refused_with_the_nearest(home):
    with pytest.raises(ConfigError, match="Asia/Tokyo"):
        MemoryStore(home, settings={"timezone": "tokyo"})


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("last week", "2025-03-17", "2025-03-24"),
        ("This Month", "2025-03-01", "2025-04-01"),
        ("last_month", "2025-02-01", "2025-03-01"),
        ("last year", "2024-01-01", "2025-01-01"),
        ("2024", "2024-01-01", "2025-01-01"),
        ("2024-02", "2024-02-01", "2024-03-01"),
        ("monday", "2025-03-24", "2025-03-25"),
        ("last Wednesday", "2025-03-19", "2025-03-20"),
        ("7d", "2025-03-19T20:00", None),
        ("-2w", "2025-03-12T20:00", None),
        ("24h", "2025-03-25T20:00", None),
        ("the past week", "2025-03-19T20:00", None),
        ("last 3 days", "2025-03-23T20:00", None),
        ("two weeks ago", "2025-03-12T20:00", None),
        ("an hour ago", "2025-03-26T19:00", None),
        ("now", "2025-03-26T20:00", None),
    ],
)
def test_a_filter_takes_times_as_people_say_them(text, start, end):
    first = datetime.fromisoformat(start).replace(tzinfo=UTC)
    last = datetime.fromisoformat(end).replace(tzinfo=UTC) if end else first + timedelta(0, 0, 1)
    assert span_of(text, NOW, "since") == (first, last)


@given(st.text("0123456789-:. dwhTZlastekyo", max_size=20))
def test_any_text_is_a_span_or_a_clear_error(text):
    try:
        start, end = span_of(text, NOW, "since")
    except InputError as error:
        message = str(error)
    else:
        message = "since must be" if start <= end else ""
    assert message.startswith("since must be")


def test_install_gives_a_host_the_machines_zone(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "Asia/Tokyo")
    config = tmp_path / "mcp.json"
    assert cli("install", "mcp", "--config", config).status == 0
    assert "timezone=Asia/Tokyo" in config.read_text()
    cli("install", "mcp", "--config", config, "--set", "timezone=Europe/Oslo")
    assert "Tokyo" not in config.read_text()
