"""Spanner's part in the control service."""

from contextlib import suppress

from placemat.geo.regions import check_region
from placemat.rpc.control import Control, find_target
from placemat.rpc.control_requests import (
    Advice,
    Advise,
    AdviseOnWorkload,
    Check,
    Checked,
    ClearFaults,
    ClockMoved,
    Departure,
    EndGuard,
    Fault,
    Residency,
    StartGuard,
)
from placemat.runtime.errors import FailedPrecondition, NotFound
from placemat.spanner.admin.registry import Registry
from placemat.spanner.advice.guard import Guard
from placemat.spanner.advice.traffic import Traffic
from placemat.spanner.audit import audit
from placemat.spanner.faults import Faults, FirstAttempts
from placemat.spanner.residency import report_residency


def add_controls(control: Control, registry: Registry, faults: Faults, traffic: Traffic) -> None:
    def start_fault(fault: Fault) -> str | None:
        name = None
        if fault.kind == "abort" and (name := find_target(fault.target, registry.databases.names())):
            faults.aborting.setdefault(name, FirstAttempts())
        if fault.kind == "down" and (name := find_target(fault.target, registry.instances.partition_names())):
            instance, _, partition_id = name.partition("/instancePartitions/")
            faults.down.setdefault(instance, set()).add(partition_id)
        return name

    def check(_: Check) -> list[Checked]:
        reports = []
        for name in registry.databases.names():
            with suppress(NotFound):  # It has been dropped meanwhile.
                reports += audit(registry.databases.open(name))
        return reports

    def notice_clock(_: ClockMoved) -> None:
        for database in registry.databases.opened():
            database.transactions.notice_clock()

    def advise(target: str, workload_text: str | None = None) -> list[Advice] | None:
        name = find_target(target, registry.databases.names())
        if name is None:
            return None
        # These need the SQL engine, which is too slow to load while the server starts.
        from placemat.spanner.advice.adviser import Adviser
        from placemat.spanner.advice.workload_file import parse_workload

        database = registry.databases.open(name)
        adviser = Adviser(database)
        if workload_text is None:
            return adviser.advise(traffic.record_of(database).workload(), is_recorded=True)
        return adviser.advise(parse_workload(workload_text, adviser.schema), is_recorded=False)

    def start_guard(request: StartGuard) -> None:
        if traffic.guard is not None:
            raise FailedPrecondition(f"Calls are already expected to stay in {traffic.guard.region}.")
        traffic.guard = Guard(check_region(request.region))

    def end_guard(_: EndGuard) -> list[Departure]:
        guard, traffic.guard = traffic.guard, None
        return [] if guard is None else guard.departures

    control.on(Advise, lambda request: advise(request.target))
    control.on(AdviseOnWorkload, lambda request: advise(request.database, request.workload))
    control.on(StartGuard, start_guard)
    control.on(EndGuard, end_guard)
    control.on(Fault, start_fault)
    control.on(ClearFaults, lambda _: faults.clear())
    control.on(Check, check)
    control.on(Residency, lambda request: report_residency(registry.databases, request))
    control.on(ClockMoved, notice_clock)
