"""The pages that show one report each: the adviser's, residency, and lag."""

from starlette.responses import Response

from placemat.rpc.control_requests import Advice, Advise, ColumnResidency, ListViews, Residency, ViewStatus
from placemat.rpc.status_requests import LinkStatus, ListLinks
from placemat.web.console.visit import Visit


def adviser(visit: Visit) -> Response:
    return visit.render("adviser", advised=visit.caller.ask_for_list(Advise(visit.target.name), Advice))


def residency(visit: Visit) -> Response:
    columns = visit.caller.ask_for_list(Residency(visit.target.name), ColumnResidency)
    return visit.render("residency", columns=columns, leaving=[each.name for each in columns if each.leaves_placement])


def lag(visit: Visit) -> Response:
    views, links = (
        visit.caller.ask_for_list(ListViews(), ViewStatus),
        visit.caller.ask_for_list(ListLinks(), LinkStatus),
    )
    return visit.render("lag", views=views, links=links)
