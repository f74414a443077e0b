import re
from html.parser import HTMLParser

import nbformat
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from nbclient import NotebookClient

from rlm_memory import RLM, Repl
from rlm_memory.display.cell import value_html
from rlm_memory.display.markup import tag
from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.trajectory_export import to_html, to_notebook

HOSTILE = '"><script>alert(1)</script><img src=x onerror=alert(1)> ```!'


class Page(HTMLParser):
    """What a browser would make of some markup."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.texts = [], {}, []
        self.feed(markup)
        self.close()

    def handle_starttag(self, name, attributes):
        self.tags.append(name)
        self.attributes |= dict(attributes)

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def text(self):
        return "".join(self.texts)


def inert(markup):
    page = Page(markup)
    assert not {"script", "img", "a", "link", "iframe"} & set(page.tags)
    assert not {"onerror", "src", "href"} & set(page.attributes)
    return page


def scripted(*turns):
    replies = iter(turns)
    return RLM(lambda messages: next(replies), sub_model=lambda messages: f"sub {HOSTILE}")


@pytest.fixture
def answer(store):
    store.add(f"Ada prefers tea {HOSTILE}")
    found = scripted(
        f"Looking. {HOSTILE}\n```repl\nmissing\n```",
        "```repl\nsaid = llm_query_batched(['a', 'b'])\nkeep(memories)\nprint(said[0])\n```",
        "```repl\nFINAL(said[1])\n```",
    ).ask(f"What? {HOSTILE}", store)
    assert found.ok, [step.data.get("output") for step in found.tree.walk()]
    return found


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"])))
def test_any_text_stays_text_in_an_element_and_in_an_attribute(text):
    page = Page(tag("p", text, title=text))
    assert (page.tags, page.text, page.attributes) == (["p"], text, {"title": text})


def test_every_view_of_a_store_escapes_what_is_stored(store):
    fields = {"speaker": HOSTILE, "key": HOSTILE, "session_id": HOSTILE}
    memory = store.add(f"tea {HOSTILE}", **fields)
    store.update(memory.id, tags=[HOSTILE], metadata={HOSTILE: HOSTILE})
    for shown in (store, store.search(f"tea {HOSTILE}"), store.recall(), store.versions(memory.id)):
        assert HOSTILE in inert(shown._repr_html_()).text


def test_empty_things_have_views_too(store):
    assert "0 memories" in store._repr_html_()
    assert "0 hits" in store.search("tea")._repr_html_()
    assert "0 versions" in store.versions("none")._repr_html_()
    assert store.plot(ax=Figure().subplots()).get_ylabel() == "no memories"


def test_looking_at_a_store_does_not_count_as_use(store):
    memory = store.add("Ada prefers tea")
    assert "1 memory" in store._repr_html_()
    assert store.get(memory.id).access_count == 0


@pytest.mark.parametrize(
    ("content", "query", "marked"),
    [
        ("She ran to the Café and keeps running", "the cafe run", ["ran", "Café", "running"]),
        ("验证用户身份", "用户", ["用户"]),
        ("filler " * 500 + "the ferry", "ferry", ["ferry"]),
    ],
)
def test_hits_mark_the_words_that_matched(store, content, query, marked):
    store.add(content)
    assert re.findall("<mark>(.*?)</mark>", store.search(query)._repr_html_()) == marked


def test_hits_are_a_list_and_show_every_part_of_the_score(store):
    store.add("Ada prefers tea")
    hits = store.search("tea")
    assert isinstance(hits, list)
    assert hits[0].explanation
    for name, share in hits[0].explanation.items():
        assert re.search(
            rf"{name} [^+]*{re.escape(f'{share:+.2f}')}", Page(hits._repr_html_()).text
        )


def test_versions_show_what_changed(store):
    memory = store.add("Ada lives in Leeds", importance=0.5)
    store.update(memory.id, "Ada lives in Oslo", importance=0.9)
    markup = store.versions(memory.id)._repr_html_()
    assert "Ada lives in <del>Leeds</del><ins>Oslo</ins>" in markup
    assert "importance: 0.5 → 0.9" in markup


def test_the_plot_stacks_types_and_keeps_empty_periods(store):
    for month, kind in [(1, "fact"), (1, "lesson"), (3, "fact")]:
        store.add(f"{kind} of {month}", type=kind, created_at=f"2025-0{month}-15")
    axes = store.plot("month", Figure().subplots())
    heights = {bars.get_label(): list(bars.datavalues) for bars in axes.containers}
    assert heights == {"fact": [1, 0, 1], "lesson": [1, 0, 0]}
    with pytest.raises(InputError, match="Did you mean 'month'"):
        store.plot("monthly")


@pytest.mark.parametrize(
    "value",
    [
        pd.Series([HOSTILE, None], index=[HOSTILE, pd.NaT], name=HOSTILE),
        pd.DataFrame([[[HOSTILE], {}, float("inf")]], columns=["a", "a", "b"]),
        pd.DataFrame({"k": [HOSTILE], "j": [1], "v": [2]}).groupby(["k", "j"]).agg(["min", "max"]),
        pd.DataFrame(columns=[HOSTILE]),
    ],
)
def test_tables_of_any_shape_are_escaped(value):
    assert HOSTILE in inert(value_html(value)).text


@pytest.mark.parametrize("rich", [True, "table"])
def test_a_long_table_shows_its_two_ends_and_its_size(rich):
    with Repl() as repl:
        result = repl.run("pd.DataFrame({'a': [f'<{n}>' for n in range(100)]})", rich=rich)
    text = inert(value_html(result.value)).text
    assert re.findall(r"<(\d+)>|…", text) == [*"01234", "", "95", "96", "97", "98", "99"]
    assert "100 rows × 1 column" in text


def test_an_answer_is_a_tree_with_its_spending_and_citations(answer, store):
    store.close()
    page = inert(answer._repr_html_())
    assert page.tags.count("details") == 10  # Three turns and cells, a batch of two, citations.
    for text in (f"{answer.usage.tokens:,} tokens", "5 calls", "NameError", "Ada prefers tea"):
        assert text in page.text
    assert answer.citations[0] in page.text


def test_the_exported_page_holds_everything_and_loads_nothing(answer, cli, tmp_path):
    target = tmp_path / "run.html"
    assert cli("trajectory", "export", answer.trajectory, "-o", target).status == 0
    assert f"sub {HOSTILE}" in inert(target.read_text()).text
    assert "default-src 'none'" in target.read_text()
    assert ".ipynb or .html" in cli("trajectory", "export", answer.trajectory, "-o", "x.pdf").err


def test_a_run_that_crashed_exports_as_far_as_it_got(answer):
    lines = answer.trajectory.read_text().splitlines(keepends=True)
    for count in range(1, len(lines)):
        answer.trajectory.write_text("".join(lines[:count]))
        assert "unfinished" in inert(to_html(answer.trajectory)).text
        nbformat.validate(to_notebook(answer.trajectory))


def test_the_exported_notebook_keeps_the_models_code_in_the_sandbox_and_its_prose_fenced(answer):
    cells = to_notebook(answer.trajectory).cells
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    assert [source.partition("\n")[0] for source in code[1:]] == ["%%memory"] * 3
    for cell in cells:
        if cell.cell_type == "markdown":
            assert "<" not in re.sub(r"(?ms)^(`{3,})text\n.*?^\1$", "", cell.source)


def rerun(cli, answer, folder):
    cli("trajectory", "export", answer.trajectory, "--user", "ada", "-o", folder / "run.ipynb")
    notebook = NotebookClient(nbformat.read(folder / "run.ipynb", 4), timeout=120).execute()
    return [cell.outputs for cell in notebook.cells if cell.source.startswith("%%memory")]


@pytest.mark.slow
def test_the_exported_notebook_reruns_with_no_model(answer, cli, tmp_path):
    failed, _, last = rerun(cli, answer, tmp_path)
    assert failed[0].output_type == "error"
    assert last[-1].data["text/plain"] == repr(answer.value)


@pytest.mark.slow
def test_a_run_that_wrote_reruns_on_a_copy(store, cli, tmp_path):
    code = "memory_store(f'memory {len(memories)}')\nFINAL(len(memories))"
    (outputs,) = rerun(cli, scripted(f"```repl\n{code}\n```").ask("Write", store), tmp_path)
    assert outputs[-1].data["text/plain"] == "2"
    assert store.count() == 1


@pytest.mark.parametrize("edits", [{3000: "zebra"}, {2: "ant", 1500: "mole", 3900: "zebra"}])
def test_every_change_in_a_long_text_is_shown(store, edits):
    words = [f"w{n}" for n in range(4_000)]
    id = store.add(" ".join(words)).id
    store.update(id, " ".join(edits.get(n, word) for n, word in enumerate(words)))
    html = store.versions(id)._repr_html_()
    assert re.findall("<ins>(.*?)</ins>", html) == list(edits.values())


def test_only_the_last_version_is_shown_as_current(store):
    id = store.add("Ada drinks tea").id
    store.update(id, "Ada drinks coffee")
    assert store.versions(id)._repr_html_().count(">current<") == 1
    with Repl(store) as repl:
        assert repl.run(f"list(versions({id!r}).status)").echo == "['superseded', 'current']"
