"""Registers a handler for each control request."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from placemat.geo.regions import check_region
from placemat.rpc.control import Control, find_target
from placemat.rpc.control_requests import (
    Advice,
    Advise,
    AdviseOnWorkload,
    Check,
    ClearFaults,
    ClockMoved,
    Departure,
    EndGuard,
    Fault,
    ListTargets,
    Residency,
    Settle,
    StartGuard,
    Target,
)
from placemat.rpc.status_requests import ActiveFault, EndFault, ListFaults
from placemat.runtime.errors import FailedPrecondition, NotFound
from placemat.spanner.admin.registry import Registry
from placemat.spanner.advice.guard import Guard
from placemat.spanner.advice.traffic import Traffic
from placemat.spanner.control.audit import audit
from placemat.spanner.control.residency import report_residency
from placemat.spanner.control.whereabouts import add_whereabouts
from placemat.spanner.database import Database
from placemat.spanner.faults import Faults, FirstAttempts
from placemat.sql.dialect import Dialect

T = TypeVar("T")


def add_controls(control: Control, registry: Registry, faults: Faults, traffic: Traffic) -> None:
    def start_fault(fault: Fault) -> str | None:
        name = None
        if fault.kind == "abort" and (name := find_target(fault.target, registry.databases.names())):
            faults.aborting.setdefault(name, FirstAttempts())
        if fault.kind == "down" and (name := find_target(fault.target, registry.instances.partition_names())):
            instance, _, partition_id = name.partition("/instancePartitions/")
            faults.down.setdefault(instance, set()).add(partition_id)
        return name

    def list_faults(_: ListFaults) -> list[ActiveFault]:
        down = [f"{name}/instancePartitions/{each}" for name, ids in faults.down.items() for each in sorted(ids)]
        return [ActiveFault("down", name) for name in down] + [ActiveFault("abort", name) for name in faults.aborting]

    def end_fault(fault: EndFault) -> None:
        instance, _, partition_id = fault.target.partition("/instancePartitions/")
        if fault.kind == "abort":
            faults.aborting.pop(fault.target, None)
        if fault.kind == "down" and instance in faults.down:
            faults.down[instance].discard(partition_id)
            if not faults.down[instance]:
                del faults.down[instance]

    def of_each_database(describe: Callable[[Database], list[T]]) -> list[T]:
        described: list[T] = []
        for name in registry.databases.names():
            with suppress(NotFound):  # It has been dropped meanwhile.
                described += describe(registry.databases.open(name))
        return described

    def as_target(database: Database) -> list[Target]:
        return [Target(database.name, "postgresql" if database.schema.dialect is Dialect.POSTGRESQL else "googlesql")]

    def settle(_: Settle) -> None:
        for database in registry.databases.opened():
            database.expire_rows()
            database.statistics.settle()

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
            return adviser.advise(database.record.workload(), is_recorded=True)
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
    control.on(ListFaults, list_faults)
    control.on(EndFault, end_fault)
    control.on(Check, lambda _: of_each_database(audit))
    control.on(ListTargets, lambda _: of_each_database(as_target))
    control.on(Settle, settle)
    add_whereabouts(control, registry.databases)
    control.on(Residency, lambda request: report_residency(registry.databases, request))
    control.on(ClockMoved, notice_clock)
