import sys

import pexpect

STEPS = """
import sys, threading
from rlm_memory.progress import drawing, progress, tracked

def unseen():
    with progress("Behind"):
        threading.Event().wait()

with drawing(True):
    threading.Thread(target=unseen, daemon=True).start()
    with progress("Outer"):
        for step in tracked("Inner", range(4)):
            if step == 3:
                sys.stdin.readline()
print("finished")
"""


def on_a_terminal(*words):
    environment = {"TERM": "xterm"}
    return pexpect.spawn(sys.executable, list(words), env=environment, encoding="utf-8", timeout=60)


def test_a_slow_step_is_drawn_with_the_step_around_it_but_not_those_of_other_threads():
    child = on_a_terminal("-c", STEPS)
    child.expect(r"Outer[^\n]*\n[^\n]*Inner[^\n]*75%")
    seen = child.before + child.after
    child.sendline()
    child.expect("finished")
    assert "Behind" not in seen + child.before
    child.expect(pexpect.EOF)


def test_a_command_that_has_to_wait_says_what_it_is_doing(store, home):
    store.add("A note")
    with store.transaction("a long import"):
        child = on_a_terminal("-m", "rlm_memory", f"--home={home}", "backup")
        child.expect("Backing up")
    child.expect(pexpect.EOF)
    assert list(home.glob("backups/*"))


def test_a_step_is_drawn_if_another_thread_takes_it_for_this_one():
    code = STEPS.replace("import drawing,", "import drawing, on_my_behalf,")
    child = on_a_terminal("-c", code.replace("target=unseen", "target=on_my_behalf(unseen)"))
    child.expect("Behind")
    child.close(force=True)
