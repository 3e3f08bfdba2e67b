"""One table on all the clusters of its instance: the replicas, a link from each to every other, and their upkeep.

A point in the table's history is a position in each replica's log. Once every link has passed its source's position,
every cluster has all that was written before that point. A consistency token is such a point.

Folding waits for two points in a row. After the first, every cluster has every edit up to the horizon, and its
idempotency token. After the second, each also has any attempt of the same write that another cluster took before it
knew of that token. From then on nothing that arrives needs a mark up to the horizon.
"""

from collections.abc import Callable, Iterator
from functools import partial

from placemat.bigtable.edits import CommitClock, last_stamp
from placemat.bigtable.instances import Instance
from placemat.bigtable.replica import Replica
from placemat.bigtable.replication.copying import copy_table, is_copied
from placemat.bigtable.replication.link import FOLLOWER_PREFIX, Link, follower_name
from placemat.bigtable.rows.layout import Span
from placemat.bigtable.schema import Cluster, TableSchema
from placemat.bigtable.writes.mutations import TOKEN_LIFETIME_MICROS
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import Unavailable
from placemat.storage.persistence import persist, retried
from placemat.storage.stores import Stores

Point = dict[int, int]

_FOLD_EVERY_SECONDS = 1.0
_LOOK_AGAIN_SECONDS = 60.0  # A link may move while the marks are being looked for.


class Replicas:
    """Nothing moves by itself until `start`."""

    def __init__(self, instance: Instance, schema: TableSchema, stores: Stores, clock: Clock) -> None:
        self.commit_clock = CommitClock()
        self.commit_clock.observe(max(schema.emptied_micros.values(), default=0))
        self._instance = instance
        self._stores = stores
        self._clock = clock
        self.all = [
            self._open(schema, cluster)
            for cluster in instance.record.clusters
            if not cluster.creation or is_copied(stores.open(cluster.store), schema.id)
        ]
        """Those that hold the table's rows. The list is changed in place."""
        self.links: list[Link] = []
        self.moved = fibers.Signal()
        """Notified whenever a link has taken a step."""
        self._jobs: dict[Link | None, tuple[fibers.Fiber, fibers.Future[None]]] = {}
        self._is_started = False
        self._fold: Iterator[bool] | None = None
        self._folding = fibers.Lock()
        self._rewire()

    def start(self) -> None:
        self._is_started = True
        self._start_jobs()

    def stop(self) -> None:
        self._is_started = False
        for owner in list(self._jobs):
            self._stop_job(owner)

    def wake(self) -> None:
        """Have the links and change streams look again at whether they are cut off, and at what is due."""
        for replica in self.all:
            replica.log.changed.notify_all()

    def on(self, cluster: Cluster) -> Replica | None:
        return next((replica for replica in self.all if replica.cluster.number == cluster.number), None)

    def point(self) -> Point:
        """The point that follows every write acknowledged so far."""
        return {replica.cluster.number: replica.log.end for replica in self.all}

    def has_passed(self, point: Point) -> bool:
        return self._is_complete() and all(
            link.has_passed(point.get(link.source.cluster.number, 0)) for link in self.links
        )

    def watermark_micros(self, replica: Replica) -> int:
        """A time such that the replica's log now holds every earlier write, wherever it was made."""
        now_micros = self.commit_clock.next(self._clock.now_micros())
        for other in list(self.all):
            other.writer.wait_for_earlier_writes()
        inbound = [link for link in self.links if link.target is replica]
        return min((link.unsent_since_micros(now_micros) for link in inbound), default=now_micros)

    def adopt(self, schema: TableSchema) -> None:
        """Switch to a new schema, and return once no write that was checked against the old one is under way."""
        # All at once: a cluster must not be sent a write to a family that it has yet to hear of.
        for replica in self.all:
            replica.adopt(schema)
        for replica in list(self.all):
            replica.writer.wait_for_earlier_writes()
            self._switch_stream(replica, schema)

    def drop(self, span: Span) -> None:
        """Delete a span of rows, and return once it is gone from every cluster that is not cut off."""
        instance = self._instance
        serving = [
            replica
            for cluster in instance.record.clusters
            if not cluster.creation and cluster.number not in instance.down
            if (replica := self.on(cluster)) is not None and replica.writer.refusal is None
        ]
        if not serving:
            raise Unavailable(f"No cluster of {instance.name} is available.")
        first = self._best_connected(serving)
        first.writer.drop(span)
        fibers.gather([link.catch_up for link in self.links if link.source is first])

    def has_caught_up(self, cluster: Cluster) -> bool:
        """Whether a new cluster has been sent what its copy missed."""
        return all(link.has_passed(0) for link in self.links if link.target.cluster.number == cluster.number)

    def settle(self) -> None:
        """Bring every link that is not cut up to date, with the garbage collection that this sets off, and fold."""
        self._catch_up()
        with self._folding:
            self._fold = None  # One that is part of the way through has an earlier horizon.
        if self._have_marks():
            while self.fold_step() and not any(link.is_cut for link in self.links) and self._is_complete():
                self._catch_up()
        self.reclaim_tokens()

    def fold_step(self) -> bool:
        """Take folding as far as the links allow. Return whether it is waiting for them."""
        with self._folding:
            fold = self._fold or self._wait_and_fold()
            self._fold = None
            if next(fold, False):
                self._fold = fold
            return self._fold is not None

    def reclaim_tokens(self) -> None:
        """A token outlives its adds' marks on every cluster, so that a late reuse counts on all of them alike."""
        through = last_stamp(max(self._clock.now_micros() - TOKEN_LIFETIME_MICROS, 0))
        if self._have_marks():
            through = min([through, *(marks.folded for replica in self.all if (marks := replica.writer.marks))])
        for replica in list(self.all):
            replica.reclaim_tokens(through)

    def add(self, schema: TableSchema, cluster: Cluster) -> Replica:
        """Copy the table to a new cluster of the instance. The schema must not change meanwhile."""
        self._rewire()
        copy_table(self._best_connected(self.all), self._stores.open(cluster.store))
        replica = self._open(schema, cluster)
        self.all.append(replica)
        self._rewire()
        return replica

    def drain(self, replica: Replica) -> None:
        """Close a replica to writes, and send its last ones to the others, whatever faults are in force."""
        replica.writer.refusal = Unavailable(f"Cluster {replica.cluster.id} is being deleted.")
        for link in self.links:
            with link.shipping:
                pass
        replica.writer.wait_for_earlier_writes()
        for link in self.links:
            if link.source is replica:
                link.catch_up(even_if_cut=True)

    def remove(self, cluster: Cluster) -> None:
        """Forget a cluster that has left the instance. Its replica, if it got one, has been drained."""
        replica = self.on(cluster)
        self.all[:] = [other for other in self.all if other is not replica]
        persist(f"The deletion of cluster {cluster.id}", self._rewire)
        if replica is not None:
            replica.rows.gone = replica.writer.refusal
            replica.log.changed.notify_all()  # For readers of the change stream.

    def _open(self, schema: TableSchema, cluster: Cluster) -> Replica:
        is_replicated = len(self._instance.record.clusters) > 1
        store = self._stores.open(cluster.store)
        replica = Replica(schema, cluster, store, self._clock, self.commit_clock)
        replica.switch_marks(is_replicated)
        replica.writer.resume_drop()
        self._switch_stream(replica, schema)
        return replica

    def _switch_stream(self, replica: Replica, schema: TableSchema) -> None:
        log = replica.log
        if schema.stream_retention_micros and log.window is None:
            replica.writer.exclusively(lambda: log.open_stream(self.commit_clock.next(self._clock.now_micros())))
        elif not schema.stream_retention_micros and log.window is not None:
            replica.writer.exclusively(log.close_stream)

    def _best_connected(self, replicas: list[Replica]) -> Replica:
        return min(replicas, key=lambda replica: self._instance.is_cut_off(replica.cluster))

    def _have_marks(self) -> bool:
        return any(replica.has_marks() for replica in self.all)

    def _is_complete(self) -> bool:
        return all(self.on(cluster) for cluster in self._instance.record.clusters)

    def _rewire(self) -> None:
        """Bring links, cursors and marks into line with the replicas and the instance."""
        with self._folding:
            self._fold = None
            existing = {(link.source, link.target): link for link in self.links}
            self.links = [
                existing.get((source, target)) or Link(self._instance, source, target, self.moved)
                for source in self.all
                for target in self.all
                if source is not target
            ]
            for link in [link for link in existing.values() if link not in self.links]:
                self._stop_job(link)
            wanted = {follower_name(replica.cluster.number) for replica in self.all}
            for replica in self.all:
                for follower in replica.log.followers():
                    if follower.startswith(FOLLOWER_PREFIX) and follower not in wanted:
                        replica.log.unfollow(follower)
                replica.set_replicated(len(self._instance.record.clusters) > 1)
            if self._is_started:
                self._start_jobs()

    def _catch_up(self) -> None:
        # Arriving versions can push others out, and those deletes are new edits to send.
        for _ in self.all:
            fibers.gather([link.catch_up for link in self.links])

    def _wait_and_fold(self) -> Iterator[bool]:
        horizon = last_stamp(self.commit_clock.last_micros)
        for _ in range(2):
            for replica in list(self.all):
                replica.writer.wait_for_earlier_writes()
            point = self.point()
            while not self.has_passed(point):
                yield True
        for replica in list(self.all):
            replica.fold(horizon)

    def _fold_forever(self) -> None:
        while True:
            with retried("Folding replicated writes"):
                while not self._have_marks():
                    self.moved.wait(_LOOK_AGAIN_SECONDS)
                fibers.sleep(_FOLD_EVERY_SECONDS)
                self.fold_step()

    def _start_jobs(self) -> None:
        tasks: dict[Link | None, Callable[[], None]] = {link: link.run for link in self.links}
        if self.links:
            tasks[None] = self._fold_forever
        for owner in [owner for owner in tasks if owner not in self._jobs]:
            ended: fibers.Future[None] = fibers.Future()
            self._jobs[owner] = fibers.spawn(partial(_run, tasks[owner], ended)), ended

    def _stop_job(self, owner: Link | None) -> None:
        if job := self._jobs.pop(owner, None):
            fiber, ended = job
            fiber.cancel()
            ended.wait_uninterrupted()


def _run(task: Callable[[], None], ended: fibers.Future[None]) -> None:
    try:
        task()
    finally:
        ended.set_result(None)
