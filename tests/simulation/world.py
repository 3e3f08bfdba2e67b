"""A whole server on one thread, in which a seed decides everything: the work, the order, the faults and the crashes.

A run is a few lives of the server. Each starts on what the last one left, checks it, and then serves the workloads
while stores fail and the clock steps. At a chosen step of its disk, which may be one of recovery, the disk is copied
for the next life, and from then on no caller hears anything.
"""

import logging
import traceback
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from random import Random

from placemat.client.channel import Caller
from placemat.rpc.control import Control
from placemat.rpc.control_requests import Check, Checked, ClockMoved, Settle
from placemat.rpc.local import LocalChannel
from placemat.rpc.router import Router
from placemat.rpc.services import OPERATIONS, SPANNER
from placemat.runtime import fibers
from placemat.runtime.errors import Code, ResourceExhausted, StatusError, Unavailable
from placemat.server.init import apply_init
from placemat.server.products import add_products
from placemat.server.settings import Settings
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch
from tests.simulation import bigtable_work, spanner_work
from tests.simulation.stores import SimulatedDisk
from tests.simulation.virtual import START_MICROS, VirtualClock, VirtualLoop

CRASHES = 3
_PATIENCE_SECONDS = 600
_EXCUSED = {Code.UNAVAILABLE, Code.RESOURCE_EXHAUSTED, Code.ABORTED, Code.FAILED_PRECONDITION}


def set_up(caller, cluster_count, now_seconds=START_MICROS // 10**6):
    """Create what the workloads need, and return a function that makes them."""
    clusters = list(bigtable_work.REGIONS)[:cluster_count]
    bigtable_work.set_up(caller, clusters)
    session = spanner_work.set_up(caller)
    return lambda: [
        *(workload(clusters, now_seconds) for workload in bigtable_work.WORKLOADS),
        *(workload(session, now_seconds) for workload in spanner_work.WORKLOADS),
    ]


def finished_operations(caller, instance):
    listed = list(caller.listing(OPERATIONS, "ListOperations", "operations", name=instance))
    operations = [each if each.done else caller.call(OPERATIONS, "WaitOperation", name=each.name) for each in listed]
    for operation in operations:
        assert operation.done, f"Operation {operation.name} never ends."
    return operations


def verify(caller, workloads):
    for instance in (bigtable_work.INSTANCE, spanner_work.INSTANCE):
        finished_operations(caller, instance)
    caller.ask(Settle(), object)
    for workload in workloads:
        workload.verify(caller)
    for report in chain.from_iterable(caller.ask(Check(), list[Checked])):
        assert not report.difference_count, f"Derived data differs from its source: {report}"


def take_step(workload, caller, random):
    try:
        workload.step(caller, random)
    except StatusError as error:
        if error.code not in _EXCUSED:
            raise


def serve(stores, clock, init=None):
    router, catalog = Router(), Catalog(stores)
    add_products(Settings(data=None), clock, None, router, Control(router), catalog)
    if init:
        apply_init([init], router, catalog)
    return LocalChannel(router)


def stop(stores):
    scheduler = fibers.current().scheduler
    scheduler.stop_others(Unavailable("The server is stopping."))
    stores.close()
    scheduler.resume()


@cache
def beginning(cluster_count):
    """The contents of the stores once they are set up, and what makes the workloads."""
    loop = VirtualLoop(Random(0))
    disk = SimulatedDisk(loop, {})

    def run():
        caller = Caller(serve(disk, VirtualClock(loop)))
        new_workloads = set_up(caller, cluster_count)
        verify(caller, new_workloads())
        return new_workloads

    new_workloads = loop.run(run)
    return disk.contents, new_workloads


def fill(stores, contents):
    for name, entries in contents.items():
        batch = Batch()
        batch.writes = dict(entries)
        stores.create(name).commit(batch)
    stop(stores)


def _never_ended(scheduler):
    frames = [fiber.runner.gr_frame for fiber in scheduler._live if fiber.parked]
    stacks = [" > ".join(frame.name for frame in traceback.extract_stack(frame)) for frame in frames]
    return AssertionError("\n".join(["A call never ended. The fibers wait at:", *stacks]))


class _CrashedError(Exception):
    pass


class Simulation(logging.Handler):
    """`new_disk(loop, contents)` gives the first disk. `trace` lists all that happens, for comparing two runs."""

    def __init__(self, seed, new_disk=SimulatedDisk, disk_steps_per_life=150):
        super().__init__(logging.ERROR)
        self.trace = []
        self._random = Random(seed)
        self._contents, new_workloads = beginning(self._random.choice([1, 2]))
        self._workloads = new_workloads()
        self._loop = VirtualLoop(self._random)
        self._clock = VirtualClock(self._loop)
        self._clock.advance(60)
        self._new_disk = new_disk
        self._disk_steps_per_life = disk_steps_per_life
        self.next_disk = None
        self._failures = []

    def run(self):
        log = logging.getLogger("placemat")
        log.addHandler(self)
        log.propagate = False
        try:
            self._loop.run(self._run)
        finally:
            log.propagate = True
            log.removeHandler(self)
        return self

    def emit(self, record):
        """A call or a background job has failed in a way that nothing was ready for."""
        error = record.exc_info[1] if record.exc_info else AssertionError(record.getMessage())
        if self.next_disk is None:
            self._failures.append(error)

    def call(self, path, request, headers):
        """The channel that the workloads use. What the server says after its crash, it has never said."""
        try:
            responses = [] if self.next_disk else list(self._channel.call(path, request, headers))
        except StatusError as error:
            self._note(path, error.code)
            if not self.next_disk:
                raise
        if self.next_disk:
            raise _CrashedError
        self._note(path, len(responses))
        yield from responses
        return {}

    def _note(self, *event):
        self.trace.append((self._loop.seconds, *event))

    def take_next_disk(self, disk, stores):
        self.next_disk = disk.after_crash()
        self.life_ended.set_result(None)

    def _run(self):
        random, self.scheduler = self._random, fibers.current().scheduler
        disk = self._new_disk(self._loop, self._contents)
        for _ in range(CRASHES):
            focus = random.choice(["", "bigtable", "spanner", "catalog"])
            steps = random.randrange(self._disk_steps_per_life // (4 if focus else 1))
            disk = self._live(disk, focus, steps, self._work)
            self._clock.advance(random.choice([0, 0, 1, -20, 5000]))
        self._live(disk, "", -1, lambda _: None).close()

    def _live(self, disk, focus, steps_left, work):
        """Crash after some steps of the stores with `focus` in their names, or else when the work is done."""

        def on_step(step, name="", *details):
            nonlocal steps_left
            self._note(step, name, *details)
            steps_left -= focus in name
            if steps_left == -1:
                crash()

        def crash():
            nonlocal is_crashing
            if not is_crashing:
                is_crashing = True
                self._note("crash")
                self.take_next_disk(disk, stores)

        def live():
            self._channel = serve(stores, self._clock)
            verify(Caller(self), self._workloads)
            work(disk)

        is_crashing, stores = False, disk.stores()
        self.life_ended, self.next_disk, disk.on_step = fibers.Future(), None, on_step
        fibers.spawn(lambda: (self._watch(live), crash()))
        alarm = self._loop.call_later(
            _PATIENCE_SECONDS, lambda: self.life_ended.set_error(_never_ended(self.scheduler))
        )
        self.life_ended.wait()
        alarm.cancel()
        disk.trouble, disk.read_failure_rate = lambda _: None, 0
        stop(stores)
        disk.close()
        if self._failures:
            self.next_disk.close()
            raise self._failures[0]
        return self.next_disk

    def _watch(self, task):
        try:
            task()
        except Exception as error:
            if self.next_disk is None:
                self._failures.append(error)

    def _work(self, disk):
        """Each life has its own mix, as one workload can hide the faults of another."""
        random, caller = self._random, Caller(self)

        def keep_calling(workload):
            for _ in range(steps):
                fibers.sleep(random.random() * random.choice([0.005, 0.2]))
                take_step(workload, caller, random)

        share, steps = random.choice([(0.6, 6), (0.2, 16)])
        chosen = [workload for workload in self._workloads if random.random() < share]
        self._is_calm = False
        troubler = fibers.start(partial(self._watch, partial(self._make_trouble, disk, caller)))
        fibers.gather(
            [partial(self._watch, partial(keep_calling, each)) for each in chosen for _ in range(each.callers)]
        )
        self._is_calm = True
        troubler.wait()
        if random.random() < 0.5:
            # The server must heal without a restart. After one good write, no failed one may come back.
            caller.call(SPANNER, "CreateSession", database=spanner_work.DATABASE)
            fibers.sleep(3)
            verify(caller, self._workloads)

    def _make_trouble(self, disk, caller):
        random = self._random
        rate, part = random.choice([0, 0.05, 0.3, 0.3, 1]), random.choice(["", "catalog", "bigtable", "europe"])
        error = random.choice([Unavailable, ResourceExhausted])
        read_failure_rate = random.choice([0, 0, 0.02, 0.1])
        while not self._is_calm:
            fibers.sleep(random.random() * 0.3)
            disk.trouble = lambda name: (
                error(f"Store {name} failed.") if part in name and random.random() < rate else None
            )
            disk.read_failure_rate = 0 if self.next_disk else read_failure_rate
            fibers.sleep(random.random() * 0.3)
            disk.trouble, disk.read_failure_rate = lambda _: None, 0
            if random.random() < 0.1:
                self._clock.advance(random.choice([-30, -1, 1, 30]))
                with suppress(Unavailable, ResourceExhausted):
                    caller.ask(ClockMoved(), object)
