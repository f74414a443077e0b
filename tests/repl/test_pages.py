"""`memory_search`, `grep` and `outline` print within a budget, and are DataFrames all the same."""

import re

import pytest

from rlm_memory.tokens import count_tokens


def say(store, session, day, *turns):
    """The turns alternate between the user and the assistant."""
    return store.add_many(
        {
            "content": text,
            "type": "episode",
            "role": ("user", "assistant")[seq % 2],
            "session_id": session,
            "seq": seq,
            "created_at": day,
        }
        for seq, text in enumerate(turns)
    )


def texts(output):
    return re.findall(r"(?m)^\W*m\w{9} [^:]*: (.*)", output)


@pytest.fixture
def printed(start, store):
    sandboxes = []

    def run(code):
        sandboxes[:] = sandboxes or [start(store)]
        result = sandboxes[0].run(code)
        assert result.ok, result.error
        return result.output

    return run


def test_a_reply_is_printed_beside_its_hit_by_search_and_by_grep(store, printed):
    say(store, "a", "2025-03-04", "Hello", "Hi", "Is that Tromsø?", "My old home", "Nice", "Yes")
    say(store, "b", "2025-03-05", "Another day")
    store.add("Tromsø is far north", created_at="2025-03-06")
    for call in ("memory_search", "grep"):
        output = printed(f"rows = {call}('Tromsø', around=1, role='user'); rows")
        assert texts(output) == ["Hi", "Is that Tromsø?", "My old home"]
        assert [line[0] for line in output.splitlines()] == list("#m>m[")
        assert printed("rows.hit.tolist()") == "[False, True, False]"
    assert texts(printed("grep('Tromsø', memories[memories.role != 'assistant'], around=1)")) == [
        *("Hi", "Is that Tromsø?", "My old home", "Tromsø is far north")
    ]
    assert printed("grep('Hello|Yes', around=1)").count("\n--\n") == 1


def test_many_matches_give_their_count_and_a_spread_over_time(store, printed):
    say(store, "busy", "2025-01-01", *(f"deploy number {n}" for n in range(400)))
    for month in range(2, 13):
        say(store, f"s{month}", f"2025-{month:02}-01", f"deploy in month {month}")
    output = printed("rows = grep('deploy', tokens=500); rows")
    assert count_tokens(output) <= 500
    assert "411 matches in 12 sessions, 2025-01-01 to 2025-12-01" in output
    assert output.count("in month") >= 7
    assert texts(output)[:: len(texts(output)) - 1] == ["deploy number 0", "deploy in month 12"]
    assert printed("len(rows)") == "411"
    for code in ("rows[rows.role == 'user']", "grep('deploy', tokens=500, around=2)"):
        assert 300 < count_tokens(printed(code)) <= 500


def test_no_match_suggests_a_search_and_repeats_are_counted(store, printed):
    for day in (1, 2, 3):
        say(store, f"s{day}", f"2025-03-0{day}", "Please run the tests" + "!" * day)
    assert "memory_search" in printed("grep('absent')")
    assert "memory_search" in printed("grep('absent', around=1, tokens=50)")
    for call in ("grep('tests')", "memory_search('tests')"):
        assert "(3 times, last 2025-03-03): Please run the tests!\n" in printed(call)
        assert printed(f"len({call})") == "3"


def test_a_result_that_a_cell_has_changed_prints_as_it_now_is(store, printed):
    say(store, "a", "2025-03-04", "kayak kayak", "the kayak is red", "my kayak is long and blue")
    printed("hits = memory_search('kayak', tokens=300)")
    assert texts(printed("hits.head(1)")) == ["kayak kayak"]
    assert texts(printed("hits.sort_values('seq', ascending=False)"))[0].endswith("blue")
    assert "| size |" in printed("hits.assign(size=hits.content.str.len())")
    assert "score" in printed("hits[['id', 'score']]")


def test_a_budget_bounds_matches_in_a_text(start):
    sandbox = start()
    output = sandbox.run("grep('needle', 'a needle in hay\\n' * 500, tokens=100)").output
    assert count_tokens(output) <= 100
    assert "500 rows" in output
    assert "width=" in sandbox.run("grep('a', 'a', around=1)").error


def test_a_standing_rule_is_printed_beside_a_search_but_is_no_row(store, printed):
    say(store, "a", "2025-03-04", "The invoice dates are wrong")
    rule = store.add("Always give invoice dates as day first", type="preference")
    output = printed("hits = memory_search('invoice dates', role='user', tokens=300); hits")
    assert f"{rule.id}: Always give" in output
    assert printed("len(hits)") == "1"


def test_an_outline_gives_each_thing_where_the_user_first_raised_it(store, printed):
    raised = [
        "The garden needs raised beds built from larch",
        "Slugs are eating the garden lettuce",
        "Should the garden get drip irrigation?",
    ]
    say(store, "c", "2025-05-01", f"So, {raised[1].lower()}!", "Garden advice", raised[2])
    say(store, "a", "2025-03-01", raised[0], "Garden beds are a fine idea", "My tax form is late")
    say(store, "b", "2025-04-01", raised[1])
    say(store, "d", "2025-06-01", "The boiler makes a noise")
    output = printed("rows = outline('garden'); rows")
    assert texts(output) == raised
    assert f"# 2025-03-01 Sat a: {raised[0]}\n" in output
    assert "(2 times, last 2025-05-01): Slugs" in output
    assert printed("rows.session_id.tolist()") == "['a', 'b', 'c']"
    assert texts(printed("outline('garden', since='2025-05-01', role='assistant')")) == [
        "Garden advice"
    ]
    assert len(texts(printed("outline()"))) == 5
    assert "nothing bears" in printed("outline('submarine')")


def test_an_outline_keeps_a_change_of_number_and_spans_a_long_history(store, printed):
    for month in range(1, 13):
        turns = (f"The budget for wing {month} room {n} is {n}00 crowns" for n in range(30))
        say(store, f"s{month}", f"2025-{month:02}-01", *turns)
    assert "times" not in printed("outline('budget', session_id='s1')")
    output = printed("outline(tokens=700)")
    assert count_tokens(output) <= 700
    assert output.count("\n# ") >= 9


def test_a_corrected_turn_is_marked_however_it_is_reached(store, printed):
    turn, _ = say(store, "a", "2025-03-04", "My flat is in Graz", "Noted, with pleasure")
    note = printed(f"print(memory_store('Lives in Graz', sources=['{turn.id}']))").strip()
    store.update(note, "Lives in Linz")
    for code in ("grep('flat')", "memory_search('pleasure', around=1)", "outline()"):
        assert f"(corrected by {note}): My flat" in printed(code)
