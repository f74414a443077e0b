"""The plugin and its Python process, under Node.js with a stand-in for OpenClaw's plugin API."""

import json
import shutil
import subprocess
import sys

import pytest

from rlm_memory.harness_bridges.installers import PLUGIN

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")

HOST = """
const [, file, command, steps] = process.argv;
const plugin = (await import(file)).default, hooks = {}, tools = {}, results = [];
plugin.register({
  pluginConfig: { command: JSON.parse(command) },
  logger: { warn: (line) => console.error(line) },
  on: (name, handler) => (hooks[name] = handler),
  registerTool: (make, { name }) => (tools[name] = make),
});
for (const [name, event, session] of JSON.parse(steps)) {
  const ctx = { sessionId: session, sessionKey: `agent:main:${session}` };
  const tool = tools[name]?.(ctx);
  results.push(await (name in hooks ? hooks[name](event, ctx) : tool?.execute("call", event)));
}
console.log(JSON.stringify(results));
"""
FACT = "The staging database listens on port 6543."
ASK = {"prompt": "Which port does the staging database use?"}


@pytest.fixture
def host(home):
    def run(*steps, command=(sys.executable, "-m", "rlm_memory", "--user=ada")):
        words = [(PLUGIN / "index.js").as_uri(), json.dumps(command), json.dumps(steps)]
        node = ["node", "--input-type=module", "-e", HOST, *words]
        return json.loads(subprocess.check_output(node))

    return run


def said(role, text, second, **more):
    return {"role": role, "content": text, "timestamp": 1_750_000_000_000 + 1000 * second, **more}


def test_a_prompt_is_stored_once_whatever_times_it_is_given(host, store):
    first, failed = said("assistant", "Noted.", 3), said("assistant", "", 12, errorMessage="long")
    second = [said("user", "yes", 10), said("assistant", "Fine.", 15)]
    histories = [
        [said("user", "yes", 2), first],
        [said("user", "yes", 1), first, said("user", "yes", 11), failed],
        [said("user", "yes", 14), second[1]],
        [*second, said("user", "never answered", 20), failed],
    ]
    host(
        *(["agent_end", {"messages": each}, "one"] for each in histories),
        ["session_end", {}, "one"],
    )
    turns = store.recall(type="episode", order="oldest")
    assert [turn.content for turn in turns] == ["yes", "Noted.", "yes", "Fine.", "never answered"]


def test_it_recalls_in_private_chats_and_stays_out_of_groups(host, store):
    store.add(FACT)
    search = {"query": "staging"}
    once, twice, found, *group = host(
        ["before_prompt_build", ASK, "one"],
        ["before_prompt_build", ASK, "one"],
        ["rlm_memory_search", search, "one"],
        ["before_prompt_build", ASK, "chat:group:7"],
        ["rlm_memory_search", search, "chat:group:7"],
    )
    assert once == twice
    assert once["appendSystemContext"].count(FACT) == 1
    assert FACT in found["content"][0]["text"]
    assert group == [None, None]


def test_a_store_that_cannot_be_opened_does_not_break_the_turn(host, home):
    home.mkdir()
    (home / "default.sqlite").write_text("not a database " * 100)
    assert host(["before_prompt_build", ASK, "one"], ["session_end", {}, "one"]) == [None, None]
