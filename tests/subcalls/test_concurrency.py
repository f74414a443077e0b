import threading
from concurrent.futures import Future

import pytest

from rlm_memory.errors import CancelledError
from rlm_memory.subcalls import concurrency
from rlm_memory.subcalls.concurrency import Stagger, Stop, Watcher, in_background


def test_a_stop_ends_only_its_own_wait():
    watcher, stopped, outcome = Watcher(), threading.Event(), Future()
    stopping = in_background(lambda: watcher.wait(Future(), Stop((stopped,)).check))
    patient = in_background(lambda: watcher.wait(outcome, Stop().check))
    stopped.set()
    with pytest.raises(CancelledError):
        stopping.result()
    assert not patient.done()
    outcome.set_result("reply")
    assert patient.result() is None


class Clock:
    """Stands still, but for the CPU time that a test adds."""

    def __init__(self):
        self.cpu, self.waits = 0.0, []
        self.monotonic, self.thread_time = lambda: 100.0, lambda: self.cpu
        self.sleep = self.waits.append


@pytest.mark.parametrize(("cpu", "gap"), [(0.004, 0.004), (3.0, 0.02)])
def test_requests_start_as_far_apart_as_their_cpu_time_up_to_a_limit(monkeypatch, cpu, gap):
    monkeypatch.setattr(concurrency, "time", clock := Clock())
    stagger = Stagger()
    for _ in range(4):
        with stagger.turn():
            clock.cpu += cpu
    assert clock.waits[0] == 0
    assert clock.waits[3] - clock.waits[2] == pytest.approx(gap)
