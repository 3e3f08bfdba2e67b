"""What a test or a command can do to a server. The requests are the same whether it is embedded or elsewhere."""

import os
from abc import ABC, abstractmethod
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, convert

from placemat.rpc import control_requests as requests
from placemat.rpc.control import find_target
from placemat.rpc.control_requests import Advice, Checked, ViewStatus
from placemat.rpc.status_requests import EndFault
from placemat.runtime.errors import InvalidArgument, NotFound

T = TypeVar("T")

_TARGETS = {"isolate": "cluster", "down": "cluster or partition", "pause": "materialized view", "abort": "database"}


class Controls(ABC):
    """A target is a full resource name, or an unambiguous end of one, such as its id."""

    @abstractmethod
    def _ask(self, request: Struct, answer_type: type[T]) -> list[T]: ...

    def settle(self) -> None:
        """Return once replicas and views reflect every earlier write, and the present time."""
        self._ask(requests.Settle(), object)

    def targets(self) -> list[requests.Target]:
        """List every Bigtable instance and Spanner database, in every project."""
        return self._ask_for_list(requests.ListTargets(), requests.Target)

    def isolate(self, cluster: str) -> str:
        """Cut a Bigtable cluster's replication, while it goes on serving calls."""
        return self._fault("isolate", cluster)

    def down(self, cluster_or_partition: str) -> str:
        """Make a Bigtable cluster or a Spanner partition UNAVAILABLE."""
        return self._fault("down", cluster_or_partition)

    def pause(self, view: str) -> str:
        """Hold a materialized view back, so that it goes stale."""
        return self._fault("pause", view)

    def abort(self, database: str) -> str:
        """Abort the first attempt of each read-write transaction in a Spanner database."""
        return self._fault("abort", database)

    def inject(
        self, method: str, *, code: str | Enum | None = None, delay_seconds: float = 0.0, rate: float = 1.0
    ) -> str:
        """Delay a share of the calls to a method, such as "ReadRows", or fail them with `code` before they run."""
        status = None if code is None else _status_name(code)
        return self._ask(requests.InjectFault(method, rate, status, delay_seconds), str)[0]

    def fail_entries(self, rate: float, code: str | Enum = "UNAVAILABLE") -> None:
        """Fail a share of the entries of every MutateRows call, and apply the rest."""
        self._ask(requests.FailEntries(rate, _status_name(code)), object)

    def clear_faults(self) -> None:
        self._ask(requests.ClearFaults(), object)

    def check(self) -> list[Checked]:
        """Recompute every view and index from its source, and report on each."""
        return self._ask_for_list(requests.Check(), Checked)

    def advise(self, target: str, workload: str | os.PathLike[str] | None = None) -> list[Advice]:
        """Name the indexes that would serve the recorded calls of a Spanner database or a Bigtable instance.

        `workload` is the path of a TOML file that stands in for a database's recorded calls.
        """
        if workload is None:
            answers = self._ask(requests.Advise(target), list[Advice])
        else:
            try:
                text = Path(workload).read_text("utf-8-sig")
            except UnicodeDecodeError:
                raise InvalidArgument("Invalid workload file: it is not UTF-8 text.") from None
            answers = self._ask(requests.AdviseOnWorkload(target, text), list[Advice])
        if not answers:
            raise NotFound(f"There is no Spanner database {'' if workload else 'or Bigtable instance '}{target!r}.")
        if len(answers) > 1:
            raise InvalidArgument(f"{target!r} is ambiguous. Name databases/{target} or instances/{target}.")
        return answers[0]

    def residency(self, database: str) -> list[requests.ColumnResidency]:
        """Report which partitions hold copies of each column of a Spanner database, and through what."""
        name = find_target(database, (target.name for target in self.targets() if target.dialect != "bigtable"))
        answers = self._ask(requests.Residency(name or database), list[requests.ColumnResidency])
        if not answers:
            raise NotFound(f"There is no Spanner database {database!r}.")
        return answers[0]

    def views(self) -> list[ViewStatus]:
        """Report on each cluster's copy of each materialized view."""
        return self._ask_for_list(requests.ListViews(), ViewStatus)

    def _ask_for_list(self, request: Struct, item_type: type[T]) -> list[T]:
        return [convert(item, item_type) for answer in self._ask(request, list) for item in answer]

    def _fault(self, kind: Any, target: str) -> str:
        names = self._ask(requests.Fault(kind, target), str)
        if not names:
            raise NotFound(f"There is no {_TARGETS[kind]} {target!r}.")
        # On a shared engine each instance answers by itself, so none has seen that another has a namesake.
        if len({tuple(name.split("/")[:4]) for name in names}) > 1:
            for name in names:
                self._ask(EndFault(kind, name), object)
            raise InvalidArgument(f"{target!r} is ambiguous. Name one of: {', '.join(sorted(names))}.")
        return " and ".join(names)


def _status_name(code: str | Enum) -> str:
    return code.name if isinstance(code, Enum) else str(code)
