"""Spanner's part in the control service."""

from contextlib import suppress

from placemat.rpc.control import Control, find_target
from placemat.rpc.control_requests import Check, Checked, ClearFaults, ClockMoved, Fault
from placemat.runtime.errors import NotFound
from placemat.spanner.admin.registry import Registry
from placemat.spanner.audit import audit
from placemat.spanner.faults import Faults, FirstAttempts


def add_controls(control: Control, registry: Registry, faults: Faults) -> None:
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

    control.on(Fault, start_fault)
    control.on(ClearFaults, lambda _: faults.clear())
    control.on(Check, check)
    control.on(ClockMoved, notice_clock)
