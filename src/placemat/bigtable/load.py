"""A cluster's load against its modelled capacity, and the node count that autoscaling gives it.

Work is counted in units: one for a call, or for a bulk write, one for each row or KiB. No timer runs. A window of
measurement closes when a call or a look finds that its end has passed, so an idle spell is one long window.
"""

from math import ceil

from placemat.rpc.messages import Message, Package

admin = Package("google.bigtable.admin.v2")

UNIT_BYTES = 1024
# Far less than a real node manages, so that one machine can keep several busy.
NODE_UNITS_PER_SECOND = 1000
PERIOD_SECONDS = 1

_AUTOSCALING_SECONDS = 5
_SECONDS_TO_SHED_A_NODE = 30
_MICROS_PER_SECOND = 1_000_000


class _Meter:
    def __init__(self, now_micros: int) -> None:
        self.units_per_second = 0.0
        """In the last window that closed."""
        self.start_micros = now_micros
        self._units_before = 0

    def close(self, total_units: int, now_micros: int) -> None:
        if now_micros > self.start_micros:  # Else the clock has stepped back, and the window's length is unknown.
            units = total_units - self._units_before
            self.units_per_second = units * _MICROS_PER_SECOND / (now_micros - self.start_micros)
        self.start_micros, self._units_before = now_micros, total_units


class Load:
    """It is kept in memory, and starts afresh when the Cluster message in `description` changes."""

    def __init__(self, description: bytes, now_micros: int) -> None:
        cluster = admin.Cluster.FromString(description)
        self.description = description
        self.nodes: int = cluster.serve_nodes or 1
        self.units = 0
        """All the work so far."""
        self.period_start_micros = now_micros
        self.period_end_micros = now_micros + PERIOD_SECONDS * _MICROS_PER_SECOND
        self._autoscaling = cluster.cluster_config.cluster_autoscaling_config
        self._step = node_step(cluster)
        self._recent = _Meter(now_micros)
        self._sustained = _Meter(now_micros)
        self._all_needed_micros = now_micros

    @property
    def utilization(self) -> float:
        """Over the last period. Above 1, the cluster is overloaded."""
        return self._recent.units_per_second / (self.nodes * NODE_UNITS_PER_SECOND)

    def advance(self, now_micros: int) -> None:
        """Start the next period, as the time is outside the present one."""
        self.period_start_micros = now_micros
        self.period_end_micros = now_micros + PERIOD_SECONDS * _MICROS_PER_SECOND
        self._recent.close(self.units, now_micros)
        if not 0 <= now_micros - self._sustained.start_micros < _AUTOSCALING_SECONDS * _MICROS_PER_SECOND:
            self._sustained.close(self.units, now_micros)
            if self._autoscaling.HasField("autoscaling_limits"):
                self._scale(now_micros)

    def _scale(self, now_micros: int) -> None:
        limits = self._autoscaling.autoscaling_limits
        node_target = NODE_UNITS_PER_SECOND * self._autoscaling.autoscaling_targets.cpu_utilization_percent / 100
        wanted = self._step * ceil(self._sustained.units_per_second / (self._step * node_target))
        wanted = min(max(wanted, limits.min_serve_nodes), limits.max_serve_nodes)
        shed = (now_micros - self._all_needed_micros) // (_SECONDS_TO_SHED_A_NODE * _MICROS_PER_SECOND)
        if wanted >= self.nodes or shed > 0:
            self.nodes = max(wanted, self.nodes - self._step * max(shed, 0))
            self._all_needed_micros = now_micros


def node_step(cluster: Message) -> int:
    """How many nodes come and go together."""
    return 2 if cluster.node_scaling_factor == admin.Cluster.NODE_SCALING_FACTOR_2X else 1
