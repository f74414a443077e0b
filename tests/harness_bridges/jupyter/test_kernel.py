import base64
import json
import os
import signal
import subprocess
import sys
from typing import ClassVar

import jupyter_kernel_test
import pandas as pd
import pytest
from jupyter_client.manager import start_new_kernel

from rlm_memory import MemoryStore
from rlm_memory.harness_bridges.cli.main import main

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jupyter")
    with MemoryStore(folder / "home") as store:
        store.add(HOSTILE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_DATA_DIR", str(folder / "data"))
        assert main(["--home", str(folder / "home"), "install", "jupyter"]) == 0
        yield folder


@pytest.fixture(scope="module")
def kernel(installed):
    manager, client = start_new_kernel(kernel_name="rlm-memory")
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel()


@pytest.fixture
def client(kernel):
    return kernel[1]


def execute(client, code, watch=lambda kind: None, **options):
    """The reply, and the outputs as (kind, content)."""
    seen = []

    def note(message):
        if message["msg_type"] not in ("status", "execute_input"):
            seen.append((message["msg_type"], message["content"]))
            watch(message["msg_type"])

    return client.execute_interactive(code, output_hook=note, timeout=60, **options)[
        "content"
    ], seen


def shown(client, code):
    return dict(execute(client, code)[1])["execute_result"]["data"]


class TestProtocol(jupyter_kernel_test.KernelTests):
    kernel_name = "rlm-memory"
    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_page_something = "grep?"
    code_generate_error = "1 / 0"
    code_inspect_sample = "memory_search"
    code_history_pattern = "1?2*"
    supported_history_operations = ("tail", "range", "search")
    completion_samples: ClassVar = [{"text": "memory_sea", "matches": {"memory_search"}}]
    complete_code_samples: ClassVar = ["1", "def f(x):\n  return x\n\n"]
    incomplete_code_samples: ClassVar = ["print('''hello", "def f(x):\n  x * 2"]
    invalid_code_samples: ClassVar = ["import = 7q"]
    code_execute_result: ClassVar = [
        {"code": "1+2+3", "result": "6"},
        {"code": "memories", "mime": "text/html"},
    ]
    code_display_data: ClassVar = [{"code": "pd.Series([1, 2]).plot()", "mime": "image/png"}]
    # A cell has one stream, as a model reads it, and no way to clear it.
    test_execute_stderr = test_clear_output = None


def test_tables_are_drawn_on_the_host_with_their_text_escaped(client):
    html = shown(client, "memories[['content']].rename(columns={'content': '<b>'})")["text/html"]
    assert "&lt;img src=x" in html
    assert "<img" not in html
    assert "<b>" not in html


def test_a_long_table_shows_its_ends_and_its_size(client):
    html = shown(client, "pd.DataFrame({'n': range(5000)})")["text/html"]
    assert "5,000 rows" in html
    assert ">4999<" in html
    assert html.count("<tr>") == 12


def test_html_that_a_cell_offers_is_never_shown(client):
    code = f"type('Page', (), {{'_repr_html_': lambda self: {HOSTILE!r}}})()"
    assert list(shown(client, code)) == ["text/plain"]


def test_figures_come_out_as_images(client):
    code = "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
    ((kind, content),) = execute(client, code)[1]
    assert kind == "display_data"
    assert base64.b64decode(content["data"]["image/png"]).startswith(b"\x89PNG")


@pytest.mark.parametrize("by", ["message", "signal"])
def test_output_streams_and_an_interrupt_keeps_the_variables(kernel, by):
    manager, client = kernel

    def interrupt(kind):
        if kind == "stream" and by == "message":
            manager.interrupt_kernel()
        elif kind == "stream":
            os.kill(manager.provisioner.pid, signal.SIGINT)

    execute(client, "x = 5")
    reply, _ = execute(client, "print('began')\nwhile True: pass", interrupt)
    assert reply["ename"] == "KeyboardInterrupt"
    assert shown(client, "x")["text/plain"] == "5"


def test_an_error_drops_the_rest_of_a_run_all(client):
    ids = [client.execute(code) for code in ("sum(range(10**6)) / 0", "y = 1")]
    replies = [client.get_shell_msg(timeout=60) for _ in ids]
    assert [each["content"]["status"] for each in replies] == ["error", "aborted"]
    assert replies[0]["content"]["ename"] == "ZeroDivisionError"
    assert execute(client, "y")[0]["ename"] == "NameError"


def test_user_expressions_run_only_in_the_sandbox(client, tmp_path):
    canary = tmp_path / "canary.csv"
    canary.write_text("canary-text\n")
    asked = {"sum": "1 + 1", "file": f"pd.read_csv({str(canary)!r})"}
    answers = execute(client, "", user_expressions=asked)[0]["user_expressions"]
    assert answers["sum"]["data"] == {"text/plain": "2"}
    assert answers["file"]["status"] == "error"
    assert "canary-text" not in json.dumps(answers)


@pytest.mark.parametrize("kind", ["debug_request", "create_subshell_request", "usage_request"])
def test_requests_off_the_list_are_refused(client, kind):
    client.control_channel.send(client.session.msg(kind, {}))
    assert client.get_control_msg(timeout=60)["content"]["ename"] == "PermissionDeniedError"


def test_a_comm_is_closed_at_once(client):
    client.shell_channel.send(client.session.msg("comm_open", {"comm_id": "c", "target_name": "t"}))
    while (message := client.get_iopub_msg(timeout=60))["msg_type"] != "comm_close":
        pass
    assert message["content"]["comm_id"] == "c"


def test_a_message_without_the_key_is_not_run(client):
    forged = type(client.session)(key=b"another key")
    forged.send(client.shell_channel.socket, "execute_request", {"code": "forged = 1"})
    client.shell_channel.socket.send_multipart([b"no", b"message"])
    assert execute(client, "forged")[0]["ename"] == "NameError"


@pytest.mark.slow
def test_a_restart_drops_the_variables_and_a_bad_setting_is_an_error_in_the_cell(kernel, installed):
    manager, client = kernel
    execute(client, "x = 5")
    config = installed / "home" / "config.toml"
    config.write_text("modle = 'x'")
    manager.restart_kernel()
    client.wait_for_ready(60)
    assert "Did you mean 'model'" in execute(client, "1")[0]["evalue"]
    config.unlink()
    assert execute(client, "x")[0]["ename"] == "NameError"


def test_each_user_gets_a_kernel_and_uninstall_removes_only_that_one(cli, installed):
    kernels = installed / "data" / "kernels"
    assert cli("install", "jupyter", "--user", "Ada/../x").status == 0
    (own,) = kernels.glob("rlm-memory-*")
    assert "--user=Ada/../x" in json.loads((own / "kernel.json").read_text())["argv"]
    assert cli("install", "jupyter", "--user", "Ada/../x", "--uninstall").status == 0
    assert [each.name for each in kernels.iterdir()] == ["rlm-memory"]


def test_a_kernel_spec_that_the_first_release_installed_still_starts(installed):
    module = "rlm_memory.harness_bridges.assembly.kernel"
    scope = [f"--home={installed / 'home'}", "--agent=default", "--user=default"]
    argv = [sys.executable, "-P", "-m", module, *scope, "-f", "{connection_file}"]
    folder = installed / "data" / "kernels" / "released"
    folder.mkdir()
    spec = {"argv": argv, "display_name": "released", "language": "python"}
    (folder / "kernel.json").write_text(json.dumps(spec))
    manager, client = start_new_kernel(kernel_name="released")
    try:
        _, outputs = execute(client, "print(memories.content.iloc[0] == " + repr(HOSTILE) + ")")
        assert "".join(content["text"] for _, content in outputs) == "True\n"
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def test_a_script_that_the_first_release_installed_still_runs(installed):
    script = "import sys; from rlm_memory.harness_bridges.cli.main import main; sys.exit(main())"
    words = [sys.executable, "-c", script, "--home", installed / "home", "recall", "--json"]
    assert HOSTILE in [each["content"] for each in json.loads(subprocess.check_output(words))]


def test_a_stopped_loop_keeps_what_it_found(kernel):
    manager, client = kernel
    code = "found = [1]\nprint('a')\nwhile True: found = found[:1]"
    reply, _ = execute(client, code, lambda kind: kind == "stream" and manager.interrupt_kernel())
    assert (reply["ename"], shown(client, "found")["text/plain"]) == ("KeyboardInterrupt", "[1]")


def test_text_tables_and_figures_come_in_the_order_that_they_were_made(client):
    code = """import matplotlib.pyplot as plt
for n in range(2): print(n); plt.plot([n]); plt.show()
display(pd.DataFrame({'n': [1]})); 1 / 0"""
    seen = [next(iter(sorted(each.get("data", [kind])))) for kind, each in execute(client, code)[1]]
    assert seen == ["stream", "image/png", "stream", "image/png", "text/html", "error"]


@pytest.mark.parametrize(
    ("options", "rows", "drawn"),
    [
        ("max_rows=60", 45, 45),
        ("max_rows=200", 150, 150),
        ("max_rows=None", 900, 900),
        ("max_rows=4", 9, 5),
    ],
)
def test_a_table_shows_as_many_rows_as_pandas_would(client, options, rows, drawn):
    name, value = options.split("=")
    code = f"with pd.option_context('display.{name}', {value}): display(pd.Series(range({rows})))"
    [(_, content)] = execute(client, code)[1]
    assert content["data"]["text/html"].count("<tr>") == drawn + 1


def test_numbers_keep_their_digits_and_times_their_zone(client):
    at = "pd.to_datetime(['2025-07-01T04:00Z']).tz_convert('America/New_York')"
    html = shown(client, f"pd.DataFrame({{'n': [99999.99], 'p': 1e-9, 'at': {at}}})")["text/html"]
    assert all(f">{text}<" in html for text in ("99999.99", "1e-09", "2025-07-01 00:00 EDT"))


def test_an_underscore_is_the_last_value(client):
    execute(client, "6")
    execute(client, "7")
    assert shown(client, "_ * __")["text/plain"] == "42"


@pytest.mark.parametrize("source", ["def own(x):\n    return x + 1", "class own:\n    x = 1"])
def test_two_question_marks_show_the_source(client, source):
    execute(client, source)
    assert execute(client, "own??")[0]["payload"][0]["data"]["text/plain"] == source


def test_long_help_is_whole(client):
    last = pd.read_csv.__doc__.strip().splitlines()[-1].strip()
    assert last in execute(client, "pd.read_csv?")[0]["payload"][0]["data"]["text/plain"]
    assert last in "".join(each["text"] for _, each in execute(client, "help(pd.read_csv)")[1])


@pytest.mark.parametrize(
    ("typed", "match"),
    [
        ("import json, collec", "collections"),
        ("from collections import Counter, Ord", "OrderedDict"),
        ("memory_search('a (', top", "top_k="),
        ("pd.concat([pd.Series()], ign", "ignore_index="),
    ],
)
def test_imports_and_keyword_arguments_complete(client, typed, match):
    assert match in client.complete(typed, reply=True)["content"]["matches"]


def test_a_traceback_names_cells_by_their_prompts(client):
    execute(client, "1", silent=True)
    made = execute(client, "def fail(): 1 / 0", user_expressions={"a": "1"})[0]["execution_count"]
    places = [line.partition(",")[0] for line in execute(client, "fail()")[0]["traceback"][:2]]
    assert places == [f"Cell {made + 1}", f"Cell {made}"]


def test_a_second_home_gets_a_kernel_of_its_own(tmp_path):
    def install(home, *more):
        assert (
            main(
                [
                    "--home",
                    str(tmp_path / home),
                    "install",
                    "jupyter",
                    "--config",
                    str(tmp_path),
                    *more,
                ]
            )
            == 0
        )
        specs = (json.loads(path.read_text()) for path in tmp_path.glob("kernels/*/kernel.json"))
        return sorted(word[-1] for spec in specs for word in spec["argv"] if "--home=" in word)

    assert [install("a"), install("b"), install("b")] == [["a"], ["a", "b"], ["a", "b"]]
    assert [install("a", "--uninstall"), install("b", "--uninstall")] == [["b"], []]
