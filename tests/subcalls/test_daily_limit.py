"""Each user's spend on models, and their daily limit."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from rlm_memory import RLM, MemoryStore, Repl, clock
from rlm_memory.errors import BudgetExceededError, ConfigError
from rlm_memory.home import user_folder
from rlm_memory.subcalls.completer import make_completer
from rlm_memory.subcalls.storage import total_spend

LIMITED = {"calls.daily_max_tokens": 3000, "calls.max_output_tokens": 300, "calls.cache": False}
PROMPT = "word " * 150


def model(messages):
    time.sleep(0.01)  # So that calls overlap.
    return "Fine."


def spend_all(store):
    """Calls until it is refused, each time under a fresh budget, and says how often it could."""
    for count in range(200):
        try:
            make_completer(store.settings, model).complete([{"role": "user", "content": PROMPT}])
        except BudgetExceededError as error:
            assert "daily limit" in str(error)  # noqa: PT017
            return count
    raise AssertionError("the limit never held")


def test_stores_that_share_nothing_but_the_database_keep_to_one_limit(home):
    def machine(_):
        with MemoryStore(home, user="bo", settings=LIMITED) as store:
            return spend_all(store)

    with MemoryStore(home, settings=LIMITED) as store:
        with ThreadPoolExecutor(4) as pool:
            calls = sum(pool.map(machine, range(4)))
        spent = total_spend(store.for_user("bo").settings)
        assert (spent.calls, 2500 < spent.tokens <= 3000) == (calls, True)
        assert spend_all(store.for_user("cy")) >= calls - 1


def test_the_limit_outlasts_a_purge_and_starts_over_the_next_day(home, monkeypatch):
    with MemoryStore(home, settings=LIMITED) as store:
        assert spend_all(store)
        store.purge(store.add("A passing note.").id)
        assert spend_all(store) == 0
        assert RLM(model).ask("Anything?", store).stop_reason == "max_tokens"
        with Repl(store, model=model) as repl:
            assert "daily limit" in repl.run("llm_query('word ' * 150)").text()
        tomorrow = clock.now() + timedelta(days=1)
        monkeypatch.setattr(clock, "now", lambda: tomorrow)
        assert spend_all(store)


def test_a_limit_in_dollars_can_differ_by_user_and_needs_prices(home):
    settings = {"calls.daily_max_cost": 0.001, "calls.user_daily_max_cost": {"bo": 0.003}}
    with MemoryStore(home, settings=settings) as store, pytest.raises(ConfigError, match="price"):
        Repl(store, model=model)
    settings |= {"calls.prices": {"model": [1, 2]}, "calls.cache": False}
    with MemoryStore(home, settings=settings) as store:
        for name, limit in (("bo", 0.003), ("cy", 0.001)):
            spend_all(user := store.for_user(name))
            assert limit - 0.0007 < total_spend(user.settings).cost <= limit


DIES_IN_A_CALL = """
import os
from rlm_memory.settings import load_settings
from rlm_memory.subcalls.completer import make_completer
limits = {"calls.daily_max_tokens": 3000, "calls.max_output_tokens": 2900, "calls.timeout": 1}
completer = make_completer(load_settings(None, limits), lambda messages: os._exit(9))
completer.complete([{"role": "user", "content": "Hi"}])
"""


def test_what_a_process_held_when_it_died_stays_spent(home):
    assert subprocess.run([sys.executable, "-c", DIES_IN_A_CALL], check=False).returncode == 9
    with MemoryStore(home, settings=LIMITED) as store:
        assert spend_all(store) <= 1


def test_users_lists_sizes_activity_and_spend_with_that_of_the_first_release(store, cli):
    assert cli("users").out.strip() == "No users yet."
    store.add("Ada keeps bees.")
    bill = {"at": 1, "model": "old", "input": 7, "output": 3, "cost": 0.5, "estimated": False}
    (user_folder(store.settings, "spend") / "1970-01.jsonl").write_text(json.dumps(bill))
    for user in (store, store.for_user("bo")):
        make_completer(user.settings, model).complete([{"role": "user", "content": "Hi"}])
    bo, ada = json.loads(cli("users", "--json").out)
    assert (bo["user"], bo["memories"], bo["today"]["calls"]) == ("bo", 0, 1)
    assert (ada["memories"], ada["characters"], ada["today"]["calls"]) == (1, 15, 1)
    stats = json.loads(cli("stats", "--user", "ada", "--json").out)["spend"]
    assert (ada["spend"]["calls"], stats["calls"], stats["cost"]) == (2, 2, 0.5)
    store.for_user("bo").purge(everything=True)
    assert [line.split()[0] for line in cli("users").out.splitlines()] == ["user", "ada"]
