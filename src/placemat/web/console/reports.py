"""The pages that show one report each: the adviser's, residency, and lag."""

from starlette.responses import Response

from placemat.rpc.control_requests import Advice, Advise, ColumnResidency, ListViews, Residency, ViewStatus
from placemat.rpc.status_requests import LinkStatus, ListLinks
from placemat.web.console.visit import Visit
from placemat.web.controls import gather


def adviser(visit: Visit) -> Response:
    return visit.render("adviser", advised=gather(visit.caller, Advise(visit.target.name), Advice))


def residency(visit: Visit) -> Response:
    columns = gather(visit.caller, Residency(visit.target.name), ColumnResidency)
    return visit.render("residency", columns=columns, leaving=[each.name for each in columns if each.leaves_placement])


def lag(visit: Visit) -> Response:
    views, links = gather(visit.caller, ListViews(), ViewStatus), gather(visit.caller, ListLinks(), LinkStatus)
    return visit.render("lag", views=views, links=links)
