"""Many users through one open store, and the memories that they share."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from rlm_memory import RLM, MemoryStore, Repl
from rlm_memory.errors import ConfigError, InputError, PermissionDeniedError, StoreError
from rlm_memory.harness_bridges.adapter import Bridge, Conversation
from rlm_memory.harness_bridges.tools import Toolbox

OWN, TEAMS = "My parking code is 4411.", "The office parking garage closes at nine."


def contents(found):
    return [each.content for each in found]


@pytest.fixture
def team(store):
    handle = store.for_user("team")
    handle.add(TEAMS, pinned=True)
    return handle


@pytest.fixture
def bo(store, team):
    handle = store.for_user("bo", shared=["team"])
    handle.add(OWN)
    return handle


def test_a_handle_sees_only_its_user_and_closing_it_leaves_the_rest_open(store, home):
    with store.for_user("bo") as bo:
        id = bo.add(OWN).id
    cy = store.for_user("cy")
    assert (cy.search("parking"), cy.get(id), cy.forget(id), store.count()) == ([], None, False, 0)
    with pytest.raises(StoreError, match="closed"):
        bo.recall()
    with MemoryStore(home, user="bo") as apart:
        assert contents(apart.recall()) == contents(store.for_user("bo").recall()) == [OWN]
    store.close()
    with pytest.raises(StoreError, match="closed"):
        cy.recall()


@pytest.mark.parametrize("name", [None, "", 7, "a\nb"])
def test_a_missing_or_odd_name_never_falls_back_to_another_user(store, name):
    with pytest.raises((InputError, ConfigError), match="user"):
        store.for_user(name)


def test_a_handle_has_its_own_zone_and_passes_it_to_no_other(store, team):
    tokyo = store.for_user("bo", shared=["team"], timezone="Asia/Tokyo")
    tokyo.add(OWN, created_at="2025-03-04T20:00:00Z")
    assert contents(tokyo.recall(since="2025-03-05", until="2025-03-05")) == [OWN]
    assert {each.created_at.utcoffset() for each in tokyo.recall()} == {timedelta(hours=9)}
    assert tokyo.for_user("bo").recall()[0].created_at.day == 4


def test_each_users_memories_expire_on_time(home):
    now = [datetime(2025, 1, 1, tzinfo=UTC)]
    with MemoryStore(home, clock=lambda: now[0]) as store:
        id = store.for_user("team").add(TEAMS, expires_at=timedelta(days=1)).id
        now[0] += timedelta(days=2)
        bo = store.for_user("bo", shared=["team"])
        assert (bo.get(id), bo.search("parking"), bo.count()) == (None, [], 0)


def test_more_users_searching_by_meaning_take_no_more_threads_or_descriptors(semantic_store):
    def serve(numbers):
        for number in numbers:
            user = semantic_store.for_user(f"user {number}")
            user.add(f"My bicycle has the number {number}.")
            assert contents(user.search("bike")) == [f"My bicycle has the number {number}."]
        return threading.active_count(), psutil.Process().num_fds()

    few, many = serve(range(3)), serve(range(3, 40))
    # The one embedding thread comes and goes, with a connection and a lock.
    assert many[0] <= few[0] + 1
    assert many[1] <= few[1] + 4


def test_the_async_methods_do_what_the_plain_ones_do(store):
    async def live(name):
        user = store.for_user(name)
        first = await user.aadd(f"{name} cycles to work.")
        (second,) = await user.aadd_many([{"content": f"{name} keeps bees."}])
        await user.aupdate(first.id, f"{name} walks to work.")
        assert await user.aforget(second.id)
        assert await user.aget(second.id) is None
        return contents([*await user.asearch("work"), *await user.arecall()])

    async def everyone():
        return await asyncio.gather(*map(live, "ABCDEF"))

    assert asyncio.run(everyone()) == [[f"{name} walks to work."] * 2 for name in "ABCDEF"]


def test_cancelling_arun_rolls_its_cell_back_and_spares_another(store):
    async def scenario(repl):
        loop, started = asyncio.get_running_loop(), asyncio.Event()
        code = "memory_store('Never kept.')\nprint('going', flush=True)\nwhile True: pass"
        running = asyncio.create_task(
            repl.arun(code, on_output=lambda _: loop.call_soon_threadsafe(started.set))
        )
        await started.wait()
        waiting = asyncio.create_task(repl.arun("memory_store('Nor this.')"))
        await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.sleep(0)
        assert not running.done()
        running.cancel()
        await asyncio.wait([running, waiting])
        return await repl.arun("6 * 7")

    with Repl(store) as repl:
        assert "42" in asyncio.run(scenario(repl)).text()
    assert store.count() == 0


def test_shared_memories_come_with_their_owner_in_every_read(store, bo):
    store.for_user("cy").add("Cy's parking code is 9000.")
    owners = {OWN: "bo", TEAMS: "team"}
    assert {hit.content: hit.user_id for hit in bo.search("parking")} == owners
    assert {each.content: each.user_id for each in bo.recall()} == owners
    assert contents(bo.recall(1)) + contents(bo.recall(1, order="oldest")) == [OWN, TEAMS]
    assert contents(bo.search("when does the garage close?", 1)) == [TEAMS]
    assert contents(bo.search("my parking code", 1)) == [OWN]
    assert (bo.count(), contents(bo.recall(user_id="team"))) == (2, [TEAMS])
    with pytest.raises(PermissionDeniedError):
        bo.recall(user_id="cy")
    with Toolbox(bo) as tools:
        id = bo.recall(user_id="team")[0].id
        texts = [
            bo.context().text,
            bo.context("when does the parking garage close?", relevant_only=True).text,
            str(bo.search("parking", tokens=500)),
            tools.call("memory_search", {"query": "parking"}).text,
            tools.call("memory_recall").text,
            tools.call("memory_get", {"id": id}).text,
            tools.call("memory_repl", {"code": "grep('parking')"}).text,
            tools.call("memory_repl", {"code": "memory_search('parking')"}).text,
        ]
    assert [(TEAMS in text, text.count("shared by team")) for text in texts] == [(True, 1)] * 8


def test_the_table_follows_shared_memories_and_a_cell_cannot_change_them(bo, team):
    team.add_many({"content": f"Ticket {n} is closed.", "type": "episode"} for n in range(1100))
    assert bo.to_pandas().user_id.value_counts().to_dict() == {"team": 1101, "bo": 1}
    id = team.add("The lift is broken.", tags=["office"]).id
    with Repl(bo) as repl:
        assert "1103" in repl.run("len(memories)").text()
        for code in (f"memory_update({id!r}, 'x')", f"memory_forget({id!r})"):
            assert "belongs to 'team'" in repl.run(code).text()
        assert repl.run(f"memory_store('I take the stairs.', sources=[{id!r}])").ok
        team.forget(id)
        assert "(1103, False)" in repl.run(f"len(memories), {id!r} in set(memories.id)").text()
        assert "team" in repl.run("memories[memories.pinned]").text()


def test_a_function_that_another_user_saved_is_not_defined(bo, team):
    with Repl(team) as repl:
        assert repl.run("def tidy():\n    return 1\nsave_function(tidy)").ok
    with Repl(bo) as repl:
        assert "NameError" in repl.run("tidy()").text()


def test_writing_to_a_shared_memory_is_explicit_and_needs_the_right(store, bo, team):
    id = team.recall()[0].id
    editor = store.for_user("cy", writable=["team"])
    for refused in (
        lambda: bo.writing_to("team"),
        lambda: editor.writing_to("bo"),
        lambda: bo.forget(id),
        lambda: editor.update(id, "Changed in passing."),
    ):
        with pytest.raises(PermissionDeniedError):
            refused()
    share = {"content": "Standup is at ten."}
    assert not Toolbox(bo).call("memory_share", share).ok
    assert not Toolbox(editor, read_only=True).call("memory_share", share).ok
    assert not Toolbox(editor).call("memory_share", share | {"owner": "bo"}).ok
    assert Toolbox(editor).call("memory_share", share).ok
    editor.writing_to("team").update(id, "The garage closes at ten.")
    assert contents(team.recall()) == ["Standup is at ten.", "The garage closes at ten."]


def test_nothing_automatic_moves_between_a_user_and_a_shared_memory(store, team):
    team.add("We use PostgreSQL for billing.", type="decision", session_id="s")
    team.add("I will renew the lease by Friday.", type="commitment", session_id="s")
    before = team.recall(), team.changes()
    bo, talk = store.for_user("bo", writable=["team"]), Conversation("s")
    with Bridge(store, resident=False) as first:
        bridge = first.for_user(bo)
        assert TEAMS in asyncio.run(bridge.asession_start(talk))
        said = "We no longer use PostgreSQL for billing. From now on, always answer briefly."
        bridge.session_end(talk, [{"role": "user", "content": said}])
    bo.add(TEAMS)
    bo.search("parking")
    bo.maintain(full=True)
    bo.reflect()
    assert bo.recall(type="handoff")
    assert "lease" not in str(contents(bo.own.recall()))
    bo.forget_about("billing")
    bo.purge(everything=True)
    assert (team.recall(), team.changes()) == before


def test_a_purge_of_a_shared_memory_reaches_its_readers(bo, team, home):
    id = team.add("The vault code is quixotry.").id
    with Repl(bo, model=lambda messages: messages[-1]["content"]) as repl:
        assert (
            "quixotry" in repl.run("kept = llm_query(grep('vault').content.iloc[0]); kept").text()
        )
        RLM(lambda _: "```python\nFINAL(grep('vault').content.iloc[0])\n```").ask("?", bo)
        team.purge(id)
        assert "NameError" in repl.run("kept").text()
        assert "quixotry" not in repl.run("memories.content.tolist()").text()
    files = [path for path in home.glob("*.users/**/*") if path.is_file()]
    assert [path for path in files if b"quixotry" in path.read_bytes()] == []


def test_another_users_repl_is_closed_when_idle(home):
    with MemoryStore(home, settings={"repl.idle_timeout": 0.1}) as store, Toolbox(store) as tools:
        assert tools.call("memory_repl", {"code": "x = 1"}).ok
        assert tools.for_user("bo").call("memory_repl", {"code": "x = 2"}).ok
        time.sleep(0.1)
        assert "NameError" in tools.for_user("bo").call("memory_repl", {"code": "x"}).text
        assert tools.call("memory_repl", {"code": "x"}).text == "1"


def test_one_bridge_maintains_each_user_once_they_are_quiet(home):
    with (
        MemoryStore(home, settings={"bridges.idle_seconds": 0.05}) as store,
        Bridge(store) as first,
    ):
        said = [{"role": "user", "content": "From now on, always answer in Norwegian."}]
        assert first.for_user("bo").turn_end(Conversation("s"), said)
        for _ in range(600):
            if found := store.for_user("bo").recall(type="preference"):
                break
            time.sleep(0.05)
        assert "Norwegian" in found[0].content
        with pytest.raises(InputError, match="no user"):
            first.for_user(None)
