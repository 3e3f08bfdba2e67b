"""Seeing inside materialized views, and holding them back: the answers to control requests."""

from placemat.bigtable.views.check import check
from placemat.bigtable.views.copy import Copy
from placemat.bigtable.views.layout import SKIPPED, Totals, skipped_rows
from placemat.bigtable.views.registry import View, Views
from placemat.rpc.control import find_target
from placemat.rpc.control_requests import Checked, Fault, ViewStatus
from placemat.rpc.status_requests import ActiveFault, EndFault
from placemat.storage import keys
from placemat.storage.store import pages

_SKIPPED_ROWS_SHOWN = 10


def list_views(views: Views) -> list[ViewStatus]:
    return [_status(view, copy) for view in views.all() for copy in list(view.copies.values())]


def check_views(views: Views) -> list[Checked]:
    views.settle()
    return [
        check(f"{view.name} on {replica.cluster.id}", view.definition, copy)
        for view in views.all()
        for replica, copy in list(view.copies.items())
    ]


def pause(views: Views, fault: Fault) -> str | None:
    name = find_target(fault.target, [view.name for view in views.all()]) if fault.kind == "pause" else None
    if name is not None:
        view = views.get(name)
        for copy in list(view.copies.values()):
            copy.pause()
        view.is_paused = True
    return name


def list_pauses(views: Views) -> list[ActiveFault]:
    return [ActiveFault("pause", view.name) for view in views.all() if view.is_paused]


def resume_one(views: Views, fault: EndFault) -> None:
    for view in views.all():
        if (fault.kind, fault.target) == ("pause", view.name):
            _resume(view)


def resume_all(views: Views) -> None:
    for view in views.all():
        _resume(view)


def _resume(view: View) -> None:
    view.is_paused = False
    for copy in view.copies.values():
        copy.resume()


def _status(view: View, copy: Copy) -> ViewStatus:
    totals, lag_seconds = Totals(copy.buffer), copy.lag_seconds()
    first = next(pages(copy.buffer, SKIPPED, keys.prefix_end(SKIPPED), first_limit=_SKIPPED_ROWS_SHOWN), [])
    skipped = {repr(row_key)[2:-1]: cause for row_key, cause in skipped_rows(first[:_SKIPPED_ROWS_SHOWN])}
    state = _state(copy, lag_seconds)
    cluster_id = copy.replica.cluster.id
    return ViewStatus(
        view.name, cluster_id, state, lag_seconds, totals.rows, totals.size_bytes, totals.skipped_rows, skipped
    )


def _state(copy: Copy, lag_seconds: float) -> str:
    if copy.failure is not None:
        return f"failing: {copy.failure.message}"
    if copy.is_paused:
        return "paused"
    if not copy.is_filled:
        return f"filling, {copy.upkeep.progress.rows_filled:,} source rows read"
    return "rebuilding" if copy.upkeep.is_scanning else "catching up" if lag_seconds else "current"
