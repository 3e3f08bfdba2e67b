"""Metrics for Prometheus. Calls only add to plain counters; everything else is worked out when it is scraped."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, GCCollector, Metric, PlatformCollector, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import Response

from placemat.client.channel import Caller
from placemat.rpc.control_requests import CONTROL_SERVICE, ListViews, ViewStatus
from placemat.rpc.door import Door
from placemat.rpc.local import LocalChannel
from placemat.rpc.router import DURATION_BOUNDS_SECONDS, Router, only_administrators
from placemat.rpc.status_requests import LinkStatus, ListLinks, ListStores, StoreStatus
from placemat.runtime.errors import Code
from placemat.web.admission import identity_of

_VIEW_FIGURES = {
    "lag_seconds": "The age of the oldest write that a view's copy does not reflect.",
    "rows": "The rows in a view's copy.",
    "size_bytes": "The size of a view's copy.",
    "skipped_rows": "The source rows that a view's copy leaves out.",
}


class Metrics:
    def __init__(self, router: Router, door: Door) -> None:
        self._router = router
        self._door = door
        self._caller = Caller(LocalChannel(router))
        self._registry = CollectorRegistry()
        self._registry.register(self)
        for collector in (ProcessCollector, PlatformCollector, GCCollector):
            collector(registry=self._registry)

    def serve(self, request: Request, body: bytes) -> Response:
        identity = identity_of(request)
        if not (identity.is_administrator or identity.is_monitor):
            raise only_administrators("read the metrics, or one of its monitors")
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._registry), headers={"content-type": content_type})

    def collect(self) -> Iterator[Metric]:
        yield from self._calls()
        yield from self._load()
        yield from self._views()
        yield self._replication()
        yield self._stores()

    def _calls(self) -> Iterator[Metric]:
        labels = ["service", "method"]
        calls = CounterMetricFamily("placemat_calls", "Calls that have ended.", labels=[*labels, "status"])
        durations = HistogramMetricFamily("placemat_call_duration_seconds", "How long calls took.", labels=labels)
        bounds = [*map(str, DURATION_BOUNDS_SECONDS), "+Inf"]
        for path, method in self._router.methods.items():
            names = path.decode().lstrip("/").rsplit("/", 1)  # A call from another server has a prefix of its own.
            if not names[0].endswith(CONTROL_SERVICE) and any(method.calls_by_code):
                for code, count in zip(Code, method.calls_by_code, strict=True):
                    if count:
                        calls.add_metric([*names, code.name], count)
                buckets = list(zip(bounds, accumulate(method.calls_by_duration), strict=True))
                durations.add_metric(names, buckets, method.total_seconds)
        yield from (calls, durations)

    def _load(self) -> Iterator[Metric]:
        door = self._door
        yield GaugeMetricFamily("placemat_connections", "Open connections.", len(door.connections))
        yield GaugeMetricFamily("placemat_calls_in_flight", "Calls that have begun and not ended.", door.calls)
        yield GaugeMetricFamily("placemat_buffered_bytes", "Requests, and unsent responses.", door.buffered_bytes)

    def _views(self) -> Iterator[Metric]:
        views = self._caller.ask_for_list(ListViews(), ViewStatus)
        for figure, meaning in _VIEW_FIGURES.items():
            gauge = GaugeMetricFamily(f"placemat_view_{figure}", meaning, labels=["view", "cluster"])
            for view in views:
                gauge.add_metric([view.view, view.cluster], getattr(view, figure))
            yield gauge

    def _replication(self) -> Metric:
        meaning = "The age of the oldest write that has not reached another cluster."
        gauge = GaugeMetricFamily("placemat_replication_lag_seconds", meaning, labels=["table", "source", "target"])
        for link in self._caller.ask_for_list(ListLinks(), LinkStatus):
            if link.lag_seconds is not None:
                gauge.add_metric([link.table, link.source, link.target], link.lag_seconds)
        return gauge

    def _stores(self) -> Metric:
        gauge = GaugeMetricFamily("placemat_store_size_bytes", "The size of a store.", labels=["store"])
        for store in self._caller.ask_for_list(ListStores(), StoreStatus):
            gauge.add_metric([store.name], store.size_bytes)
        return gauge
