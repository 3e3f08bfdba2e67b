import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random
from time import monotonic

import pytest

from placemat.runtime import fibers
from placemat.runtime.errors import Cancelled, DeadlineExceeded
from tests.harness import on_fiber
from tests.simulation.virtual import VirtualLoop


def spawn_watched(task, deadline=fibers.NEVER):
    outcome = fibers.Future()

    def run():
        try:
            outcome.set_result(task())
        except Exception as error:
            outcome.set_error(error)

    return fibers.current().scheduler.spawn(run, deadline), outcome


def let_others_run():
    fibers.start(lambda: None).wait()


@on_fiber
def test_cancelling_interrupts_a_wait():
    fiber, outcome = spawn_watched(fibers.Signal().wait)
    let_others_run()
    fiber.cancel()
    with pytest.raises(Cancelled):
        outcome.wait()


@on_fiber
def test_a_deadline_interrupts_a_wait():
    _, outcome = spawn_watched(fibers.Signal().wait, deadline=monotonic() + 0.005)
    with pytest.raises(DeadlineExceeded):
        outcome.wait()


@on_fiber
def test_a_wait_can_time_out():
    assert fibers.Signal().wait(0.001) is False


@on_fiber
def test_cancelling_takes_effect_only_after_an_uninterrupted_wait():
    commit, steps = fibers.Future(), []

    def task():
        steps.append(commit.wait_uninterrupted())
        fibers.checkpoint()
        steps.append("went on")

    fiber, outcome = spawn_watched(task)
    let_others_run()
    fiber.cancel()
    let_others_run()
    assert not outcome.done
    commit.set_result("committed")
    with pytest.raises(Cancelled):
        outcome.wait()
    assert steps == ["committed"]


@on_fiber
def test_a_busy_fiber_lets_the_loop_turn_at_checkpoints():
    turned = []
    fibers.current().scheduler.loop.call_soon(turned.append, True)
    while not turned:
        fibers.checkpoint()
    assert turned


@on_fiber
def test_blocking_work_on_a_thread_holds_up_no_other_fiber():
    released = threading.Event()
    blocked = fibers.start(lambda: fibers.in_thread(released.wait))
    let_others_run()
    released.set()
    assert blocked.wait() is True


def test_a_busy_fiber_gives_way_to_a_thread_that_needs_the_interpreter():
    class Starved(VirtualLoop):
        def submit(self, work, unfinished):
            self.waiting = [work]

        def give_way(self):
            while self.waiting:
                self.waiting.pop()()

    def keep_busy():
        working = fibers.start(lambda: fibers.in_thread(lambda: "done"))
        while not working.done:
            fibers.checkpoint()
        return working.wait()

    assert Starved(Random(0)).run(keep_busy) == "done"


def test_a_busy_fiber_gives_way_to_the_threads_of_a_program_that_hosts_the_server():
    class Hosted(VirtualLoop):
        turns_given = 0

        def give_way(self):
            self.turns_given += 1

    def keep_busy():
        for _ in range(1000):
            fibers.checkpoint()

    alone, hosted = Hosted(Random(0)), Hosted(Random(0))
    alone.run(keep_busy)
    with ThreadPoolExecutor() as threads:
        threads.submit(hosted.run, keep_busy).result()
    assert hosted.turns_given > 0
    assert alone.turns_given == 0 or threading.current_thread() is not threading.main_thread()


@on_fiber
def test_a_lock_is_held_across_waits():
    lock, steps = fibers.Lock(), []

    def task(name):
        with lock:
            steps.append(f"{name} in")
            let_others_run()
            steps.append(f"{name} out")

    fibers.gather([lambda: task("a"), lambda: task("b")])
    assert steps == ["a in", "a out", "b in", "b out"]


@on_fiber
def test_gather_waits_for_all_before_raising():
    finished = []

    def slow():
        let_others_run()
        finished.append(True)

    with pytest.raises(ZeroDivisionError):
        fibers.gather([lambda: 1 / 0, slow])
    assert finished
