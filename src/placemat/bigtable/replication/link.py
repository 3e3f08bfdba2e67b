"""One direction of one pair of clusters, for one table: the source's own writes, on their way to the target.

A link follows the source's change log. Its cursor moves once the target has committed, so after a crash an edit may
arrive twice, which changes nothing. A link without a cursor is new, or was stalled for so long that it let the log go.
It follows the log afresh, and first sends all the source's marks, which hold whatever the target can have missed.
"""

from collections.abc import Iterator

from placemat.bigtable.changelog import Change
from placemat.bigtable.edits import commit_of
from placemat.bigtable.instances import Instance
from placemat.bigtable.replica import Replica
from placemat.bigtable.trail import Trail
from placemat.geo.regions import round_trip_ms
from placemat.runtime import fibers
from placemat.runtime.errors import Unavailable
from placemat.storage.persistence import retried
from placemat.storage.store import Batch

MAX_BACKLOG_BYTES = 1 << 30
FOLLOWER_PREFIX = "cluster "

# Under load, writes that arrive within this time travel together.
_GATHER_SECONDS = 0.005


def follower_name(cluster_number: int) -> str:
    return f"{FOLLOWER_PREFIX}{cluster_number}"


class Link:
    def __init__(self, instance: Instance, source: Replica, target: Replica, moved: fibers.Signal) -> None:
        self.source = source
        self.target = target
        self.shipping = fibers.Lock()
        self._instance = instance
        self._moved = moved
        self._log = source.log
        self._trail = Trail(source.log, source.clock, instance.trail_micros)
        self._follower = follower_name(target.cluster.number)
        self._rebuild: Iterator[bool] | None = None
        self._appended_bytes_at_last_round = self._log.appended_bytes

    @property
    def is_cut(self) -> bool:
        return any(
            self._instance.is_cut_off(replica.cluster) or replica.writer.refusal is not None
            for replica in (self.source, self.target)
        )

    def has_passed(self, position: int) -> bool:
        cursor = self._log.cursor(self._follower)
        return self._rebuild is None and cursor is not None and cursor >= position

    def unsent_since_micros(self, now_micros: int) -> int:
        """A time up to now, before which every commit in the source's log has reached the target. It may be 0."""
        cursor = self._log.cursor(self._follower)
        if cursor is None or self._rebuild is not None:
            return 0
        return now_micros if cursor >= self._log.end else min(now_micros, self._log.commit_micros(cursor + 1) or 0)

    def run(self) -> None:
        while True:
            while not self._is_overdue() and (self.is_cut or self.has_passed(self._log.end)):
                self._log.changed.wait()
            with retried(f"Replication to {self.target.cluster.id}"):
                seconds = self._trail.seconds_until_due(self._log.cursor(self._follower))
                if seconds > 0 and not self._is_overdue():
                    self._log.changed.wait(seconds)
                    continue
                self.step()
            fibers.sleep(_GATHER_SECONDS)

    def catch_up(self, even_if_cut: bool = False) -> None:
        position = self._log.end
        self._trail.hurry()
        while not self.has_passed(position) and (even_if_cut or not self.is_cut):
            self.step(even_if_cut)

    def step(self, even_if_cut: bool = False) -> None:
        """Send the next few changes that are due."""
        with self.shipping:
            if self._is_overdue():
                self._log.unfollow(self._follower)
                self._rebuild = None
            if self.is_cut and not even_if_cut:
                return
            try:
                if self._rebuild is None and (cursor := self._log.cursor(self._follower)) is not None:
                    self._send(self._log.read_after(cursor, self._trail.last_due(cursor)), even_if_cut)
                else:
                    self._continue_rebuild()
            except Unavailable as error:
                if even_if_cut or error is not self.target.writer.refusal:  # Otherwise the link has just been cut.
                    raise
        self._moved.notify_all()

    def _is_overdue(self) -> bool:
        backlog_bytes = self._log.appended_bytes - self._appended_bytes_at_last_round
        return backlog_bytes > MAX_BACKLOG_BYTES and self._log.cursor(self._follower) is not None

    def _send(self, changes: list[Change], even_if_cut: bool) -> None:
        origin = self.source.cluster.number
        effects = [effect for change in changes for effect in change.effects() if commit_of(effect.stamp)[1] == origin]
        if effects:
            self._travel(commit_of(effects[-1].stamp)[0])
            if self.is_cut and not even_if_cut:
                return
            self.target.receive(effects)
        if changes:
            self._log.advance(self._follower, changes[-1].position, Batch())
        self._appended_bytes_at_last_round = self._log.appended_bytes

    def _continue_rebuild(self) -> None:
        self._appended_bytes_at_last_round = self._log.appended_bytes
        self._rebuild = self._rebuild or self._send_marks()
        try:
            if not next(self._rebuild, False):
                self._rebuild = None
        except Exception:
            self._rebuild = self._send_marks()
            raise

    def _send_marks(self) -> Iterator[bool]:
        position = self._log.follow(self._follower)
        for effects in self.source.unfolded():
            if effects:
                self._travel(self.source.clock.now_micros())
                self.target.receive(effects)
                yield True
        self._log.advance(self._follower, position, Batch())

    def _travel(self, sent_micros: int) -> None:
        """Under real latency, wait until what left the source at that time would reach the target."""
        if self._instance.real_latency:
            one_way_seconds = round_trip_ms(self.source.cluster.region, self.target.cluster.region) / 2000
            elapsed_seconds = max(self.source.clock.now_micros() - sent_micros, 0) / 1e6
            fibers.sleep(one_way_seconds - elapsed_seconds)
