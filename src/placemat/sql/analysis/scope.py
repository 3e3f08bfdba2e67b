"""What names mean at one place in a statement."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from placemat.runtime.errors import InvalidArgument
from placemat.sql.analysis import forms
from placemat.sql.analysis.typed import Aggregation, Expr, Slot, Slots, SortKey, WindowCall, is_volatile
from placemat.sql.syntax import tree


class Name(Struct, frozen=True):
    """A column. An empty name matches nothing."""

    name: str
    value: Expr
    hidden: bool = False
    """Left out of `*`."""


class Range(Struct, frozen=True):
    """What a table's alias stands for."""

    columns: Sequence[Name]
    value: Expr | None = None
    """The row, where it is one value, such as an array's element."""
    schema: tuple[str, ...] = ()
    """What may qualify the alias in PostgreSQL."""

    def as_value(self) -> Expr:
        shown = [column for column in self.columns if not column.hidden]
        return self.value or forms.struct([column.name for column in shown], [column.value for column in shown])


def fields_of(struct: Expr) -> list[Name]:
    return [Name(field.name, forms.field(struct, position)) for position, field in enumerate(struct.type.fields)]


def alias_of(item: tree.Aliased) -> str:
    """Return the name that is written, or else the one that a path implies."""
    match item.expression:
        case tree.Path(names=(*_, name)) | tree.Field(name=name):
            return item.alias or name
    return item.alias or ""


def find_column(columns: Sequence[Name], name: str) -> Name | None:
    """Match without regard to case. Of several, that very spelling wins, as families may differ only in case."""
    folded = name.lower()
    found = [column for column in columns if column.name.lower() == folded]
    found = [column for column in found if column.name == name] or found
    if any(column.value != found[0].value for column in found[1:]):
        raise InvalidArgument(f"Column name {name} is ambiguous")
    return found[0] if found else None


class Aggregates:
    """Collects the aggregate calls of one SELECT."""

    def __init__(self, scope: "Scope") -> None:
        self.scope = scope
        """For their arguments."""
        self.inputs: dict[Slot, Expr] = {}
        """What must be computed for each row before it is grouped."""
        self.calls: list[Aggregation] = []
        self.offsets: list[int] = []
        """Where each call is in the text."""


class Windows:
    """Collects the calls with OVER of one SELECT."""

    def __init__(self) -> None:
        self.named: dict[str, tree.Window] = {}
        self.inputs: dict[Slot, tuple[tree.Node, Expr]] = {}
        """What must be computed for each row, after any grouping."""
        self.calls: dict[tuple[tuple[Slot, ...], tuple[SortKey, ...]], list[WindowCall]] = {}
        """By partitioning and order."""

    @property
    def results(self) -> set[Slot]:
        return {call.result for calls in self.calls.values() for call in calls}

    def input(self, node: tree.Node, value: Expr, slots: Slots) -> Slot:
        for slot, (_, computed) in self.inputs.items():
            if computed == value and not is_volatile(value):
                return slot
        slot = slots.new(value.type, value.name if isinstance(value, Slot) else "")
        self.inputs[slot] = node, value
        return slot


class Scope(Struct, frozen=True):
    columns: Sequence[Name] = ()
    ranges: Mapping[str, Range] = {}
    """By lower-case alias. An alias hides a column of the same name."""
    outer: "Scope | None" = None
    aggregates: Aggregates | None = None
    """None where aggregate functions are not allowed."""
    clause: str = "this expression"
    """For messages."""
    windows: Windows | None = None
    """None where window functions are not allowed."""

    def find(self, name: str) -> Range | Name | None:
        found = self.ranges.get(name.lower()) or find_column(self.columns, name)
        return found or (self.outer.find(name) if self.outer else None)

    def within(self, clause: str, aggregates: Aggregates | None = None, windows: Windows | None = None) -> "Scope":
        return Scope(self.columns, self.ranges, self.outer, aggregates, clause, windows)

    def with_names(self, names: Sequence[Name]) -> "Scope":
        """Put more names in front of these."""
        return Scope(names, {}, self, self.aggregates, self.clause, self.windows)
