"""What the catalog records of instances and tables, and the rules for changing a table's families."""

import re
from collections.abc import Iterable
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from placemat.bigtable.rows.cells import MAX_TIMESTAMP
from placemat.bigtable.rows.garbage import Retention, Term
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, Unavailable

HOUR_MICROS = 3600 * 1_000_000
DAY_MICROS = 24 * HOUR_MICROS

_FAMILY_ID = re.compile(r"[-_.a-zA-Z0-9]{1,64}")


class FamilyNotReady(Unavailable):
    """Unlike a store's failure, it concerns one write alone."""


class Cluster(Struct, frozen=True):
    id: str
    region: str
    store: str
    number: int = 0
    """Names the cluster in stamps and cursors. Unlike its id, it is never used again."""
    description: bytes = b""
    """The Cluster message, for GetCluster to give back."""
    creation: str = ""
    """The operation that ends once the cluster holds the instance's data. Until then it serves no calls."""


class AppProfile(Struct, frozen=True):
    cluster_ids: tuple[str, ...] = ()
    """The clusters that may serve a call. With none listed, any may."""
    is_single_cluster: bool = False
    allows_transactions: bool = False
    has_row_affinity: bool = False
    description: bytes = b""
    """The AppProfile message, for GetAppProfile to give back."""


class InstanceRecord(Struct, frozen=True):
    clusters: tuple[Cluster, ...]
    profiles: dict[str, AppProfile] = {}
    is_strict: bool = False
    """CreateInstance made it, so calls may name only the app profiles that it has."""
    description: bytes = b""
    """The Instance message, for GetInstance to give back."""


class GcTerm(Struct, frozen=True, array_like=True):
    """The stored form of a `garbage.Term`."""

    newer_versions: int = 0
    age_micros: int = 0
    latest: int = MAX_TIMESTAMP

    def both(self, other: Self) -> "GcTerm":
        return GcTerm(max(self.newer_versions, other.newer_versions), max(self.age_micros, other.age_micros))

    def frozen_at(self, now_micros: int) -> "GcTerm":
        """The term that condemns, for good, the timestamps that this one condemns now."""
        return GcTerm(self.newer_versions, 0, now_micros - self.age_micros - 1) if self.age_micros else self


def simplified(terms: Iterable[GcTerm]) -> tuple[GcTerm, ...]:
    """Drop each term that a broader one covers, which keeps an intersection of unions from multiplying out."""
    kept: list[GcTerm] = []
    for term in sorted(terms, key=lambda term: (term.newer_versions, term.age_micros)):
        if not kept or term.age_micros < kept[-1].age_micros:
            kept.append(term)
    return tuple(kept)


class Family(Struct, frozen=True):
    description: bytes = b""
    """The ColumnFamily message as it was given, for GetTable to give back."""
    gc_terms: tuple[GcTerm, ...] = ()
    aggregate: Literal["sum", "min", "max", "hll"] | None = None
    input_type: Literal["int64", "bytes", "string"] = "int64"
    """What AddToCell takes, in an aggregate family."""


class TableSchema(Struct, frozen=True):
    id: int
    """Prefixes the table's keys in each cluster's store."""
    families: dict[str, Family] = {}
    granularity_micros: int = 1000
    deletion_protection: bool = False
    splits: tuple[bytes, ...] = ()
    retiring: dict[str, tuple[GcTerm, ...]] = {}
    """Former rules that stay in force until a sweep has removed what they hid, so that it never reappears."""
    row_key_schema: bytes = b""
    """A serialized Type.Struct, by which SQL splits row keys into columns."""
    emptied_micros: dict[str, int] = {}
    """When each dropped family was swept away. Earlier writes to it that are still between clusters are discarded."""
    stream_retention_micros: int = 0
    """How long the change stream keeps its records, or 0 if the table has none."""
    restore_info: bytes = b""
    """The RestoreInfo message of a table that was restored from a backup."""

    def with_family(self, name: str, family: Family) -> Self:
        if not _FAMILY_ID.fullmatch(name):
            raise InvalidArgument(f"Invalid column family id {name!r}: use 1 to 64 letters, digits, '-', '_' or '.'.")
        if name in self.families:
            raise AlreadyExists(f"Column family {name!r} already exists.")
        return replace(self, families={**self.families, name: family})

    def with_updated_family(self, name: str, family: Family, now_micros: int) -> Self:
        former = self.family(name).gc_terms
        updated = replace(self, families={**self.families, name: family})
        return (
            updated if former == family.gc_terms else updated._retire(name, [t.frozen_at(now_micros) for t in former])
        )

    def without_family(self, name: str) -> Self:
        self.family(name)
        if self.deletion_protection:
            raise FailedPrecondition(f"Column family {name!r} cannot be dropped: the table has deletion protection.")
        families = {other: family for other, family in self.families.items() if other != name}
        return replace(self, families=families)._retire(name, [_EVERYTHING])

    def family(self, name: str) -> Family:
        if name not in self.families:
            raise NotFound(f"Requested column family not found: {name!r}.")
        return self.families[name]

    def writable_families(self) -> dict[str, Family]:
        """A family that was dropped and made again takes no writes until its old cells are gone."""
        return {name: f for name, f in self.families.items() if _EVERYTHING not in self.retiring.get(name, ())}

    def incarnation_of(self, name: str) -> int | None:
        """Tells a family from any other that has had its name. None while there is none that takes writes."""
        return self.emptied_micros.get(name, 0) if name in self.writable_families() else None

    def swept(self, commit_micros: int) -> Self:
        """The schema once every cluster has removed what the retiring rules hid."""
        emptied = {name: commit_micros for name, terms in self.retiring.items() if _EVERYTHING in terms}
        return replace(self, retiring={}, emptied_micros=self.emptied_micros | emptied)

    def restored(self, backed_up_micros: int) -> "TableSchema":
        """What a table inherits from its backup. It has no GC rules, but what they hid by then stays hidden."""
        schema = TableSchema(0, self.families, self.granularity_micros, splits=self.splits, retiring=self.retiring)
        for name, family in self.families.items():
            schema = schema.with_updated_family(name, replace(family, gc_terms=()), backed_up_micros)
        retiring = schema.retiring if self.retention().hides_cells else {}
        return replace(schema, retiring=retiring, row_key_schema=self.row_key_schema)

    def retention(self) -> Retention:
        terms: dict[bytes, list[Term]] = {}
        for name, gc_terms in [*((name, f.gc_terms) for name, f in self.families.items()), *self.retiring.items()]:
            terms.setdefault(name.encode(), []).extend(Term(t.newer_versions, t.age_micros, t.latest) for t in gc_terms)
        return Retention(terms, swept=not self.retiring)

    def _retire(self, name: str, terms: list[GcTerm]) -> Self:
        return replace(self, retiring={**self.retiring, name: (*self.retiring.get(name, ()), *terms)})


_EVERYTHING = GcTerm()
