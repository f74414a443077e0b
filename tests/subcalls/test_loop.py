import asyncio
import threading

import pandas as pd
import pydantic
import pytest

from rlm_memory import RLM, Budget, MemoryStore
from rlm_memory.errors import InputError, ModelError, SandboxError
from rlm_memory.evals.loopback import HttpFailure, rows_in
from rlm_memory.tokens import count_tokens


def fence(code):
    return f"```repl\n{code}\n```"


def test_the_model_sees_a_description_runs_code_and_gives_a_cited_answer(serve, scripted, store):
    moved = store.add("I moved to Oslo", type="episode", speaker="Ada")
    store.add("The cellar code is zebra-quartz")
    model = scripted([fence("rows = grep('Oslo'); keep(rows); len(rows)"), "FINAL(Once)"])
    server = serve(model)
    answer = RLM("openai/scripted", api_base=server.api_base).ask("How often?", store=store)
    assert (answer.value, answer.citations, answer.ok) == ("Once", [moved.id], True)
    assert (answer.usage.calls, answer.usage.tokens) == (2, server.tokens)
    assert "zebra" not in str(server.requests)
    assert "Oslo" not in str(server.requests[0])
    assert "Oslo" in model.told(1)


@pytest.mark.parametrize(
    ("replies", "value"),
    [
        ([fence("x = 42; FINAL(x)")], 42),
        ([fence("try:\n    FINAL(1)\nexcept Exception:\n    pass")], 1),
        ([fence("answer['ready'] = True; answer['content'] = 'late'")], "late"),
        ([fence("answer.update(content='both', ready=True)")], "both"),
        ([fence("answer = 5"), "FINAL_VAR(answer)"], 5),
        (["```python\nx = [1]\n```\nFINAL_VAR(x)"], [1]),
        ([fence("x = 6 * 7") + "\nFINAL(41)", "FINAL_VAR(x)"], 42),
        ([fence("x = 1; 1 / 0") + "\nFINAL_VAR(x)", "FINAL(fixed)"], "fixed"),
        (["FINAL_VAR(missing)", "FINAL(found)"], "found"),
        ([fence("total = 42"), "FINAL(total)"], 42),
        ([fence("total = 42") + "\nFINAL(`total`)"], 42),
        ([fence("total = 42"), 'FINAL("total")'], "total"),
        ([fence("rows = [4, 2]"), "FINAL(len(rows))"], 2),
        ([fence("n = 2"), "FINAL(There are {n} rows)"], "There are 2 rows"),
        ([fence("notes = 1"), "FINAL(notes.txt)"], "notes.txt"),
        ([fence("salt = 1"), "FINAL(salt and pepper)"], "salt and pepper"),
        ([fence("total = 1 / 0"), "FINAL(total)", "FINAL(max)"], "max"),
        ([fence("answer['content'] = 7"), "FINAL(answer)"], 7),
        (["total = 6 * 7\nFINAL(total)"], 42),
        (["FINAL(your answer)", "**FINAL ANSWER:** 42"], "42"),
        ([fence("x = 6") + "\nThen:\n" + fence("FINAL(x * 7)")], 42),
        ([fence("'Oslo'") + "\nBergen\n" + fence("FINAL('Bergen')"), "FINAL(Oslo)"], "Oslo"),
        ([fence("print(6 * 7)\n# Output: 13\nFINAL(13)"), fence("FINAL(42)")], 42),
        (['<tool_call>{"name": "FINAL", "arguments": {"value": 42}}</tool_call>'], 42),
        (
            [fence("print(42)") + "\nIt is thirteen.\n" + fence("FINAL(int('13'))"), "FINAL(42)"],
            "42",
        ),
        (
            [fence("print(42)") + "\nGood, 13.\n" + fence("n = 13") + "\nFINAL(n)", "FINAL(42)"],
            "42",
        ),
        ([fence("print(42)") + "\n" + fence("FINAL([13, 'a'])"), "FINAL(42)"], "42"),
        ([fence("x = 42; print(x)") + "\nNow finish:\n" + fence("FINAL(x)")], 42),
        (["", "Hmm.", "```repl\nx = (", "FINAL(at last)"], "at last"),
    ],
)
def test_every_way_to_finish(scripted, replies, value):
    answer = RLM(scripted(replies)).ask("Well?")
    assert (answer.value, answer.stop_reason) == (value, "answered")
    assert answer.usage.calls == len(replies)


def test_a_cut_off_reply_gets_a_nudge_and_a_variable_carries_a_longer_answer(serve, scripted):
    model = scripted(
        [f"FINAL({'(long) ' * 99})", fence("text = 'long ' * 9000"), "FINAL_VAR(text)"]
    )
    serve(model)
    answer = RLM(settings={"calls.max_output_tokens": 30}).ask("Well?")
    assert "cut off" in model.told(1)
    assert answer.value == "long " * 9000


class Job(pydantic.BaseModel):
    employer: str
    year: int


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (Job, Job(employer="Acme", year=2021)),
        (Job.model_json_schema(), {"employer": "Acme", "year": 2021}),
    ],
)
def test_a_typed_answer_is_asked_for_again_until_it_fits(scripted, schema, value):
    model = scripted(
        [fence("FINAL({'employer': 'Acme'})"), 'FINAL({"employer": "Acme", "year": 2021})']
    )
    answer = RLM(model).ask("Where?", schema=schema)
    assert answer.value == value
    assert answer.to_dict()["value"] == {"employer": "Acme", "year": 2021}
    assert "does not fit" in model.told(1)


def test_an_answer_that_never_fits_is_none(scripted):
    answer = RLM(scripted(["FINAL(many)"]), budget=Budget(max_turns=1)).ask("Count", schema=int)
    assert (answer.value, answer.stop_reason) == (None, "max_turns")


def test_citations_must_exist_in_this_users_scope(scripted, store, home):
    mine, gone = store.add("tea"), store.add("gone")
    store.forget(gone.id)
    with MemoryStore(home, user="bo") as other:
        theirs = other.add("coffee")
    text = f"FINAL(management [{mine.id}] [{theirs.id}] [{gone.id}] [m234567abc])"
    answer = RLM(scripted([text])).ask("What?", store)
    assert answer.citations == [mine.id]
    assert answer.rejected_citations == [theirs.id, gone.id, "m234567abc"]


def test_a_long_history_is_compacted_and_its_variables_live_on(scripted):
    turns = [fence(f"v{n} = {n}; print('line {n} ' * 300)") for n in range(15)]
    model = scripted([*turns, "FINAL_VAR(v1)"])
    answer = RLM(model, settings={"calls.history_tokens": 3000}).ask("The first question?")
    sizes = [sum(count_tokens(each["content"]) for each in turn) for turn in model.loops]
    assert answer.value == 1
    assert max(sizes) < sizes[0] + 3300
    assert "The first question?" in model.loops[-1][1]["content"]
    assert "v1" in model.loops[-1][1]["content"]
    assert "line 14" in model.told()


def test_a_follow_up_has_the_variables_and_is_not_ended_by_the_first_answer(scripted, open_repl):
    first = [fence("n = 20; answer.update(content='twenty', ready=True)")]
    model = scripted({"first": first, "second": [fence("n += 1"), "FINAL_VAR(n)"]})
    rlm, repl = RLM(model), open_repl()
    assert [rlm.ask(text, repl=repl).value for text in ("first", "second")] == ["twenty", 21]
    assert "twenty" in model.told(1)


def test_a_purge_takes_earlier_answers_out_of_the_prompt(scripted, open_repl, store):
    model, repl = scripted(["FINAL(zebra)"]), open_repl(store)
    RLM(model).ask("first", repl=repl)
    store.purge(store.add("zebra").id)
    RLM(model).ask("second", repl=repl)
    assert "zebra" not in model.told(1)


def test_a_sandbox_that_will_not_start_is_an_error_and_no_model_is_asked(scripted, monkeypatch):
    def refuse(*args, **options):
        raise SandboxError("no jail")

    monkeypatch.setattr("rlm_memory.subcalls.workspace.Sandbox", refuse)
    model = scripted(["FINAL(made up)"])
    with pytest.raises(SandboxError):
        RLM(model).ask("Well?")
    assert not model.loops


def test_a_model_that_fails_at_once_raises_and_one_that_fails_later_resumes(serve, scripted):
    down = HttpFailure(400, "down")
    model = scripted([down, fence("keep(llm_query('dear'))"), down, "FINAL(done)", "FINAL(anew)"])
    serve(model)
    with pytest.raises(ModelError, match="down"):
        RLM().ask("Well?")
    broken = RLM().ask("Well?")
    assert (broken.value, broken.stop_reason) == (None, "model_error")
    assert "DEAR" in broken.text()
    resumed = RLM().ask("Well?")
    assert (resumed.value, resumed.usage.calls, resumed.usage.cache_hits) == ("done", 1, 2)
    assert RLM().ask("Well?").value == "anew"


def test_bad_arguments_are_named(scripted):
    rlm = RLM(scripted())
    for said, call in [
        ("not empty", lambda: rlm.ask(" ")),
        ("context=", lambda: rlm.ask("Why?", "some text")),
        ("malformed", lambda: rlm.ask("Why?", schema={"type": "object", "required": 3})),
        ("as context", lambda: rlm.ask("word " * 130_000)),
        ("a Budget", lambda: RLM("x", budget=5)),
    ]:
        with pytest.raises(InputError, match=said):
            call()
    with pytest.raises(ModelError, match="no model is configured"):
        RLM().ask("Why?")


def test_cancelling_keeps_the_buffer_and_makes_no_further_call(scripted):
    cancel = threading.Event()
    model = scripted([fence("keep('found')"), fence("while True: pass")])

    def watch(event):
        if "while" in event.data.get("code", ""):
            cancel.set()

    answer = RLM(model).ask("Well?", on_event=watch, cancel=cancel)
    assert (answer.stop_reason, answer.usage.calls, len(answer.buffer)) == ("cancelled", 2, 1)


def test_aask_answers_and_stops_with_its_task(scripted):
    started, release, events = threading.Event(), threading.Event(), []

    def hang(prompt):
        started.set()
        release.wait(30)

    rlm = RLM(scripted({"quick": ["FINAL(yes)"], "slow": [fence("llm_query('a')")]}, sub=hang))

    async def main():
        task = asyncio.create_task(rlm.aask("slow", on_event=events.append))
        assert (await rlm.aask("quick")).value == "yes"
        await asyncio.to_thread(started.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    release.set()
    assert events[-1].data["stop_reason"] == "cancelled"


def test_a_child_has_its_context_reads_the_store_and_cannot_write(scripted, store):
    store.add("tea")
    child = [fence("memory_store('x')"), fence("FINAL([len(memories), list(context.n)])")]
    root = [fence("secret = 1; FINAL(rlm_query('child', pd.DataFrame({'n': [1, 2]})))")]
    model = scripted({"root": root, "child": child})
    answer = RLM(model).ask("root", store)
    assert answer.value == [1, [1, 2]]
    assert len(store.recall()) == 1
    assert "secret" not in str(model.loops[1])


def test_spending_at_every_depth_is_counted_and_the_deepest_child_is_a_plain_call(scripted):
    main = scripted([fence("FINAL(rlm_query('child'))")])
    sub = scripted([fence("FINAL(rlm_query('leaf', context='some text'))")])
    answer = RLM(main, sub).ask("root")
    assert "SOME TEXT" in answer.value
    assert {depth: usage.calls for depth, usage in answer.usage.by_depth.items()} == {
        0: 1,
        1: 1,
        2: 1,
    }
    assert sorted(usage.calls for usage in answer.usage.by_model.values()) == [1, 2]
    assert answer.tree.usage.tokens == answer.usage.tokens


def test_children_run_side_by_side(scripted):
    together = threading.Barrier(3, timeout=20)
    root = [fence("FINAL(rlm_query_batched(['c0', 'c1', 'c2', 'c0'], [0, 1, 2, 0]))")]
    child = [lambda messages: together.wait() * 0 or fence("FINAL(context)")]
    assert RLM(scripted({"root": root, "c": child})).ask("root").value == [0, 1, 2, 0]


def test_children_cannot_deadlock_on_a_single_slot(scripted):
    root = [fence("FINAL(rlm_query_batched(['c0', 'c1'], ['a', 'b']))")]
    child = [fence("FINAL(llm_query_batched([context, context * 2]))")]
    rlm = RLM(scripted({"root": root, "c": child}), settings={"calls.concurrency": 1})
    assert rlm.ask("root").value == [["A", "AA"], ["B", "BB"]]


def test_depth_zero_is_a_repl_with_no_sub_calls(scripted):
    model = scripted([fence("llm_query('a')"), "FINAL(alone)"])
    answer = RLM(model, budget=Budget(max_depth=0)).ask("Well?")
    assert (answer.stop_reason, model.subs) == ("answered", [])
    assert "llm_" not in model.loops[0][0]["content"]
    assert "max_depth" in model.told(1)


@pytest.mark.parametrize(
    ("context", "shown"),
    [
        ("first line\n" + "middle\n" * 9000 + "</sample> end", ["first line", "<\\/sample> end"]),
        ({"users": [{"name": "Ada"}] * 500, "n": 3}, ["'users': [{'name': 'Ada'}", "'n': 3"]),
        ([*range(9000)], ["[0] 0", "[8999] 8999"]),
        (pd.DataFrame({"city": ["Oslo"] * 9000, "n": 1}), ["n (int64)", "Oslo | 1"]),
    ],
    ids=["text", "dict", "list", "table"],
)
def test_the_first_prompt_has_a_short_sample_of_the_context(scripted, context, shown):
    model = scripted(["FINAL(done)"])
    RLM(model).ask("Well?", context=context)
    sample = model.told().partition("<sample>")[2].partition("</sample>")[0]
    assert all(part in sample for part in shown)
    assert len(sample) < 1100


def test_a_folder_is_shown_as_a_tree_with_sizes(scripted, tmp_path):
    (tmp_path / "code" / "src").mkdir(parents=True)
    for name in ("README.md", *(f"src/{number}.py" for number in range(50))):
        (tmp_path / "code" / name).write_text("pass")
    model = scripted(["FINAL(done)"])
    RLM(model).ask("Well?", context=tmp_path / "code")
    assert "204 characters; 50 .py, 1 .md\nREADME.md (4)\nsrc/ (50 files, 200)" in model.told()


def test_the_first_prompt_leaves_out_what_does_not_apply(scripted, store):
    model = scripted(["FINAL(done)"])
    RLM(model).ask("Well?", store)
    RLM(model, lambda messages: "").ask("Well?", context="text")
    of_store, of_text = ("\n".join(each["content"] for each in turn) for turn in model.loops)
    assert not [w for w in ("- context", "read_lines", "access_count", "model=") if w in of_store]
    assert not [word for word in ("memories", "**filters", "top-k") if word in of_text]
    assert "`model` may be" in of_text


def test_a_run_resumes_although_its_rows_are_cached_by_then(serve, scripted):
    turns = [fence("v = llm_map(['a'], 'copy')"), fence("n = 1"), HttpFailure(400), "FINAL(v)"]
    serve(scripted(turns, sub=lambda prompt: f"1: {rows_in([{'content': prompt}])[1]}"))
    assert RLM().ask("Well?").stop_reason == "model_error"
    resumed = RLM().ask("Well?")
    assert (resumed.value, resumed.usage.calls) == (["a"], 1)


@pytest.mark.slow
def test_the_first_prompt_the_cached_prefix_and_the_bill_keep_to_their_targets(cli):
    ran = cli("bench", "loop", "--limits", 0.05)
    assert "First prompt over a store" in ran.out
    assert "MISSED" not in ran.out
