"""What a write needs to know of its table's schema."""

from typing import Final, final

from mypy_extensions import i64

from placemat.bigtable.rows.garbage import Retention
from placemat.bigtable.schema import FamilyNotReady
from placemat.bigtable.writes.aggregates import Aggregate
from placemat.runtime.errors import InvalidArgument, NotFound

MAX_QUALIFIER_BYTES: Final = 16 << 10

_MAX_FAMILY_BYTES: Final = 64


@final
class TableRules:
    def __init__(
        self,
        families: dict[bytes, Aggregate | None],
        granularity_micros: i64,
        retention: Retention,
        emptied: dict[bytes, bytes],
        remade: frozenset[bytes],
    ) -> None:
        # Those that can be written, each with its aggregate if it has one.
        self.families = families
        self.granularity_micros = granularity_micros
        self.retention = retention
        # For each family that was ever dropped, the stamp up to which its edits no longer count.
        self.emptied = emptied
        # Those that exist, but cannot be written until the cells of a dropped family of the same name are gone.
        self._remade = remade

    def check_column(self, family: bytes, qualifier: bytes) -> Aggregate | None:
        try:
            aggregate = self.families[family]
        except KeyError:
            if family in self._remade:
                raise FamilyNotReady(
                    f"Column family {_shown(family)} was dropped and made again, and its old cells are being deleted."
                ) from None
            raise NotFound(f"Requested column family not found: {_shown(family)}.") from None
        if len(qualifier) > MAX_QUALIFIER_BYTES:
            raise InvalidArgument(f"A column qualifier of {len(qualifier)} bytes exceeds {MAX_QUALIFIER_BYTES}.")
        return aggregate

    def check_plain_column(self, family: bytes, qualifier: bytes) -> None:
        if self.check_column(family, qualifier) is not None:
            raise InvalidArgument(
                f"Column family type mismatch: {_shown(family)} is an aggregate family. Use AddToCell or MergeToCell."
            )

    def check_aggregate_column(self, family: bytes, qualifier: bytes) -> Aggregate:
        aggregate = self.check_column(family, qualifier)
        if aggregate is None:
            raise InvalidArgument(f"Column family type mismatch: {_shown(family)} is not an aggregate family.")
        return aggregate

    def check_timestamp(self, timestamp: i64) -> None:
        if timestamp < 0:
            raise InvalidArgument(f"Invalid timestamp {timestamp}: it must not be negative.")
        if timestamp % self.granularity_micros:
            raise InvalidArgument(
                f"Timestamp granularity mismatch. {timestamp} is not a multiple of {self.granularity_micros}."
            )

    def rounded(self, timestamp: i64) -> i64:
        return timestamp - timestamp % self.granularity_micros


def _shown(family: bytes) -> str:
    return repr(family[:_MAX_FAMILY_BYTES].decode(errors="replace"))
