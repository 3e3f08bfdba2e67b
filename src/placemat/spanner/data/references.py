"""Rows that must have a counterpart in another table, as under a foreign key.

One question covers every way to break a reference, and to cascade along one: among these values, which does the
referenced table lack, and who still refers to those? A write asks it about the values that its rows have begun to
refer to, and those that its rows no longer offer.

Both ends are seeks: on a table's own key if the columns lead it, and otherwise on a managed index. In a transaction
they take locks, so adding a row and deleting the one that it references conflict.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from placemat.runtime.errors import FailedPrecondition
from placemat.spanner.data import records, spans
from placemat.spanner.data.constraints import quoting_key
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.data.reader import Reader
from placemat.spanner.data.records import EXISTENCE
from placemat.spanner.data.spans import Span
from placemat.spanner.schema.model import ForeignKey, Table
from placemat.sql.catalog import Row


class End:
    """One side of a reference. Its `keyspace` has a key that begins with the columns, in some order."""

    def __init__(self, reference: "Reference", rows: Keyspace, keyspace: Keyspace, column_ids: Sequence[int]) -> None:
        self.reference = reference
        self.rows = rows
        self.keyspace = keyspace
        self.columns = records.column_set(column_ids) | EXISTENCE
        self.values_of = records.picker(column_ids)
        self._in_key_order = records.picker([column_ids.index(p.column_id) for p in keyspace.key[: len(column_ids)]])

    def span_of(self, values: Row) -> Span:
        return spans.under(self.keyspace, self._in_key_order(values))


class Reference:
    """A foreign key of `table`, or if that is None, the tie of an interleaved table to its parent."""

    def __init__(self, layout: Layout, table: Table, key: ForeignKey | None) -> None:
        self._key = key
        self.name = "" if key is None else key.name
        self.cascades = key is not None and key.cascades

        def end(table: Table, column_ids: Sequence[int], index_id: int | None = None) -> End:
            rows = layout.rows(table)
            keyspace = rows if index_id is None else layout.entries(layout.schema.indexes[index_id])
            return End(self, rows, keyspace, column_ids)

        if key is None:
            parent = layout.schema.tables[table.ancestor_ids[-1]]
            self.referring = end(table, [part.column_id for part in table.key[: len(parent.key)]])
            self.referenced = end(parent, [part.column_id for part in parent.key])
        else:
            self.referring = end(table, key.column_ids, key.index_id)
            self.referenced = end(
                layout.schema.tables[key.referenced_table_id], key.referenced_ids, key.unique_index_id
            )

    def orphans(self, reader: Reader, candidates: Iterable[Row]) -> Iterator[list[Row]]:
        """Yield the keys of the rows that refer to any of these values in vain, each within a row of its table."""
        # A foreign key with a NULL in it refers to nothing, whereas NULL in a parent's key is a value like any other.
        values = [each for each in candidates if self._key is None or None not in each]
        wanted = list(map(self.referenced.span_of, values))
        streams = reader.streams(self.referenced.keyspace, spans.in_order(wanted), EXISTENCE)
        found = {key for keys, _ in chain.from_iterable(streams.values()) for key in keys}
        missing = [self.referring.span_of(each) for each, s in zip(values, wanted, strict=True) if s.start not in found]
        for stream in reader.streams(self.referring.keyspace, spans.in_order(missing), EXISTENCE).values():
            yield from (rows for _, rows in stream)

    def check(self, reader: Reader, candidates: Iterable[Row]) -> None:
        for rows in self.orphans(reader, candidates):
            table, referenced = self.referring.rows, self.referenced.rows
            if self._key is None:
                raise quoting_key(
                    FailedPrecondition,
                    "Row ",
                    table,
                    rows[0],
                    f" of {table.name} has no parent row in {referenced.name}.",
                )
            columns = ", ".join(referenced.table.column(column_id).name for column_id in self._key.referenced_ids)
            violated = f"Foreign key constraint `{self._key.name}` is violated. Row "
            refers = f" of {table.name} refers to values that {referenced.name}({columns}) would not have."
            raise quoting_key(FailedPrecondition, violated, table, rows[0], refers)
