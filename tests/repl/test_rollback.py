"""After a timeout, an interrupt, a crash or an overrun, the variables are as they were."""

import contextlib
import os
import signal
import sys
import threading

import psutil
import pytest

from rlm_memory.errors import SandboxError

AT_ONCE = pytest.mark.skipif(sys.platform != "linux", reason="only Linux refuses the allocation")
CHANGE = "kept.append(2); fresh = 1; print('so far')\n"


def assert_rolled_back(sandbox, result, status, value):
    assert (result.status, result.output) == (status, "so far\n"), result.text()
    assert "as they were before the cell" in result.error
    assert value(sandbox, "kept, 'fresh' in globals()") == ([1], False)


@pytest.mark.parametrize(
    "code", ["while True: pass", "10**10**8", "re.match('(a+)+$', 'a' * 60 + 'b')"]
)
def test_a_timeout_stops_python_and_c_alike(start, value, time_out, code):
    sandbox = start()
    sandbox.run("kept = [1]")
    assert_rolled_back(sandbox, time_out(sandbox, CHANGE + code), "timeout", value)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("import ctypes; ctypes.string_at(0)", "crash"),
        ("import os; os._exit(0)", "crash"),
        pytest.param("bytearray(1 << 30)", "memory", marks=AT_ONCE),
        pytest.param("np.ones(1 << 28)", "memory", marks=AT_ONCE),
        ("rows = []\nwhile True: rows.append('x' * 9999 + str(len(rows)))", "memory"),
    ],
)
def test_a_crash_or_an_overrun_rolls_back_again_and_again(start, value, code, status):
    sandbox = start(restricted_python=False, memory_mb=48)
    sandbox.run("kept = [1]")
    for _ in range(2):
        assert_rolled_back(sandbox, sandbox.run(CHANGE + code), status, value)


def test_a_first_cell_rolls_back_to_its_context(start, value, time_out):
    sandbox = start(context=[1])
    result = time_out(sandbox, "context.append(2); print(context)\nwhile True: pass")
    assert result.output == "[1, 2]\n"
    assert ("as they were" in result.error, value(sandbox, "context")) == (True, [1])


def test_a_caller_can_interrupt(start, value):
    sandbox = start()
    sandbox.interrupt()
    sandbox.run("kept = [1]")
    result = sandbox.run(CHANGE + "while True: pass", on_output=lambda _: sandbox.interrupt())
    assert_rolled_back(sandbox, result, "interrupted", value)


def test_an_interrupt_that_comes_as_the_cell_ends_loses_nothing(start, value, wait_until):
    earlier = set()

    def note_children(call):
        earlier.update(worker.children())

    def too_late(_):
        # A worker forks its next standby only once the cell has ended and the reply is sent.
        wait_until(lambda: set(worker.children()) - earlier)
        sandbox.interrupt()

    sandbox = start(restricted_python=False, functions=[note_children])
    worker = psutil.Process(value(sandbox, "import os; kept = [1]; os.getpid()"))
    result = sandbox.run("note_children(); " + CHANGE, on_output=too_late)
    assert_rolled_back(sandbox, result, "interrupted", value)


def test_ctrl_c_in_the_host_leaves_a_working_repl(start, value):
    def ctrl_c(_):
        raise KeyboardInterrupt

    sandbox = start()
    sandbox.run("kept = [1]")
    with pytest.raises(KeyboardInterrupt):
        sandbox.run(CHANGE + "while True: pass", on_output=ctrl_c)
    assert value(sandbox, "kept") == [1]


def test_a_seeded_generator_and_an_open_iterator_are_rolled_back_too(start, value):
    sandbox = start(restricted_python=False)
    sandbox.run("import random; random.seed(1); numbers = (n for n in range(9))")
    sandbox.run("next(numbers); random.random(); import os; os._exit(1)")
    assert value(sandbox, "next(numbers), random.random() == random.Random(1).random()") == (
        0,
        True,
    )


def test_waiting_has_a_limit_of_its_own(start, value):
    cancelled = threading.Event()

    def slow(call, seconds):
        if call.cancelled.wait(seconds) and seconds == 600:
            cancelled.set()

    # Each wait is longer than its cell's limit. The later tries are for a busy machine.
    patient = start(functions=[slow])
    assert any(patient.run(f"slow({limit * 1.2})", timeout=limit).ok for limit in (0.5, 4, 32))
    sandbox = start(functions=[slow], wait_timeout=0.2)
    sandbox.run("kept = [1]")
    result = sandbox.run(CHANGE + "slow(600)")
    assert "repl.wait_timeout" in result.error
    assert_rolled_back(sandbox, result, "timeout", value)
    assert cancelled.wait()


def test_reading_the_store_in_a_loop_still_times_out(start, store):
    assert start(store).run("while True: memory_search('tea')", timeout=0.3).status == "timeout"


def test_closing_from_another_thread_ends_the_cell(start):
    sandbox = start()
    closer = threading.Thread(target=sandbox.close)
    result = sandbox.run("print(1)\nwhile True: pass", on_output=lambda _: closer.start())
    closer.join()
    assert result.status == "interrupted"
    with pytest.raises(SandboxError):
        sandbox.run("1")


def test_a_worker_that_is_killed_between_cells_loses_nothing(start, value, wait_until):
    sandbox = start(restricted_python=False)
    pid = value(sandbox, "import os; kept = [1]; os.getpid()")
    sandbox.run("pass")
    sandbox._worker.ready()
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(pid))
    assert value(sandbox, "kept") == [1]


@pytest.mark.slow
def test_a_lost_supervisor_costs_the_variables_and_says_so(start, value, wait_until, alive):
    sandbox = start(restricted_python=False, context="still here")
    worker, supervisor = map(psutil.Process, value(sandbox, "import os; os.getpid(), os.getppid()"))
    assert supervisor.ppid() == os.getpid()
    supervisor.kill()
    wait_until(lambda: not alive(supervisor))
    result = sandbox.run("print(context)")
    assert result.text() == "still here\n[the sandbox died, and restarted without its variables]"
    wait_until(lambda: not alive(worker))


def test_closed_and_dropped_sandboxes_leave_nothing_behind(start, store, wait_until):
    def held():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return len(processes), sum(each.num_fds() for each in processes)

    def use():
        with start(store, context="x") as sandbox:
            sandbox.run("len(memories)")
            sandbox.run("while True: pass", timeout=0.02)

    use()
    before = held()
    for _ in range(5):
        use()
    # The supervisor closes its last descriptor for a jail just after `close` returns.
    wait_until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


def stopped(sandbox, code):
    """The result of a cell that is stopped, as a notebook does it, once it has printed."""
    return sandbox.run(code, on_output=lambda _: sandbox.interrupt(keep_variables=True))


@pytest.mark.parametrize("step", ["pass", "time.sleep(600)", "memory_search('a')", "wait()"])
def test_a_stopped_loop_keeps_its_work_and_drops_its_writes(start, store, value, step):
    def wait(call):
        call.cancelled.wait()

    sandbox = start(store, functions=[wait])
    code = "import time; found = [1]; memory_store('x'); print('a\\n', end='')\nwhile True:"
    result = stopped(sandbox, f"{code}\n    try: {step}\n    except Exception: pass")
    assert (result.status, "1 memory write dropped" in result.text()) == ("interrupted", True)
    assert value(sandbox, "found, len(memories)") == ([1], 0)


def test_a_cell_that_ignores_the_stop_is_rolled_back_and_loses_no_output(start, value):
    sandbox = start()
    sandbox.run("kept = [1]")
    loop = """for text in ('so far\\nand', ''):
    try:
        print(text, end='')
        while True: pass
    except BaseException: pass"""
    result = stopped(sandbox, f"kept.append(2)\n{loop}")
    assert (result.output, "rolled back" in result.error) == ("so far\nand", True)
    assert value(sandbox, "kept") == [1]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_spare_worker_that_was_killed_is_replaced(start, value, wait_until, alive):
    sandbox = start(restricted_python=False)
    supervisor = psutil.Process(value(sandbox, "import os; os.getppid()"))

    def spares():  # Only a worker that has been handed to a host prints into a pipe of its own.
        output = os.readlink(f"/proc/{supervisor.pid}/fd/1")
        found = []
        for each in supervisor.children():
            with contextlib.suppress(OSError):
                found += [each] * (os.readlink(f"/proc/{each.pid}/fd/1") == output)
        return found

    wait_until(spares)
    (spare,) = spares()
    spare.kill()
    wait_until(lambda: not alive(spare))
    assert value(start(), "1 + 1") == 2
