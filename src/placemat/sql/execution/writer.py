"""Writes the Python module of one plan.

No text of the statement ever reaches the source. Every name in it is a letter and a number:

    x    the `Execution`       c1   a slot          p1   a parameter
    k1   a bound object: a constant, or something to call
    f1   a function            t1   a temporary

All functions are at the top level, and take `x` and the slots that they use from outside. So Python's limits on
nesting apply to each alone, and whatever grows too deep is simply moved to a function of its own.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from msgspec import Struct

from placemat.sql.analysis.typed import Pacer, Parameter, Slot

_CHARACTERS_PER_TERM = 20


class _Body(Struct):
    lines: list[str] = []
    parameters: set[int] = set()
    indent: int = 1
    depth: int = 0
    """Of the expression being written."""


class Writer:
    def __init__(self) -> None:
        self._namespace: dict[str, Any] = {}
        self._bound: dict[int, str] = {}
        self._functions: list[str] = []
        self._numbers = count(1)
        self.pace = Pacer().count
        self.body = _Body()
        self.building_calls = 0
        """How many calls have been written that may return a long value."""
        self.lets: dict[Slot, str] = {}
        """The temporaries that hold the slots of the enclosing `Let`s."""

    def bind(self, value: Any) -> str:
        name = self._bound.setdefault(id(value), f"k{len(self._bound)}")
        self._namespace[name] = value
        return name

    def call(self, function: Any, *arguments: str) -> str:
        return f"{self.bind(function)}({', '.join(arguments)})"

    def temporary(self) -> str:
        return f"t{next(self._numbers)}"

    def name(self, slot: Slot) -> str:
        return f"c{slot.number}" if slot.number > 0 else self.lets[slot]

    def parameter(self, parameter: Parameter) -> str:
        self.body.parameters.add(parameter.position)
        return f"p{parameter.position}"

    def row(self, slots: Iterable[Slot | None]) -> str:
        """A tuple, to build or to unpack. None is a value to ignore."""
        return tuple_of(self.name(slot) if slot else "_" for slot in slots)

    def line(self, text: str) -> None:
        self.body.lines.append("    " * self.body.indent + text)

    def open(self, header: str) -> None:
        """Start a block that lasts as long as the enclosing `block` or function."""
        self.line(f"{header}:")
        self.body.indent += 1

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        indent = self.body.indent
        self.open(header)
        yield
        self.body.indent = indent

    @contextmanager
    def function(self, free: Iterable[Slot] = ()) -> Iterator[str]:
        """Write a function, and yield the text of a call to it."""
        call = f"f{next(self._numbers)}({', '.join(['x', *sorted(map(self.name, free))])})"
        enclosing, self.body = self.body, _Body()
        yield call
        loads = [f"    p{position} = x.values[{position}]" for position in sorted(self.body.parameters)]
        self._functions.append("\n".join([f"def {call}:", *loads, *self.body.lines]))
        self.body = enclosing

    def load(self, call: str) -> Any:
        """Compile the module, and return the function of a call that takes only `x`."""
        for source in self._functions:
            exec(compile(source, "<plan>", "exec"), self._namespace)
            self.pace(len(source) // _CHARACTERS_PER_TERM)
        return self._namespace[function_of(call)]


def function_of(call: str) -> str:
    return call.removesuffix("(x)")


def tuple_of(values: Iterable[str]) -> str:
    return f"({''.join(f'{value}, ' for value in values)})"
