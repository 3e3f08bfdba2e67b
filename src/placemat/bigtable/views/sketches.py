"""The HLL_COUNT aggregates, with inputs that can be taken out again.

A sketch is a set of marks. Each hashed value marks one register with a rank, and a register shows its highest. A small
sketch is sparse: it lists a longer code for each mark. A sketch alone cannot forget, so every mark is counted among the
group's `Members`, in the order of register and rank. When a register's highest mark goes, the next is one seek away.

Only inputs of one form (type of value, precisions, sparse or not) can share marks. Each form in a group has a sketch of
its own, and those are merged when the result is read.
"""

from bisect import bisect_left
from typing import Any, Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from placemat.bigtable.views.accumulators import Accumulator, Changes, Members
from placemat.runtime import fibers
from placemat.runtime.errors import OutOfRange
from placemat.runtime.wire import Reader, write_blob, write_varint
from placemat.sql.types import INT64_MAX
from placemat.sql.values.sketches import Sketch, merged
from placemat.storage import keys

# The tags of ZetaSketch's outer message, and of the sketch within it.
_TYPE: Final = 0x08
_VALUE_COUNT: Final = 0x10
_VERSION: Final = 0x18
_VALUE_TYPE: Final = 0x20
_SKETCH: Final = 0x382
_CODE_COUNT: Final = 0x10
_PRECISION: Final = 0x18
_SPARSE_PRECISION: Final = 0x20
_REGISTERS: Final = 0x2A
_CODES: Final = 0x32

_HLL_PLUS_PLUS: Final = 112
_ENCODING_VERSION: Final = 2
_RANK_BITS: Final = 6
_MAX_PRECISION: Final = 25


class _Form:
    def __init__(self, value_type: int, precision: int, sparse_precision: int, is_sparse: bool) -> None:
        self.value_type = value_type
        self.precision = precision
        self.sparse_precision = sparse_precision
        self.is_sparse = is_sparse
        self.key = keys.encode([value_type, precision, sparse_precision, is_sparse])
        # Set in the codes that hold a register and a rank. The others are the leading bits of a hash.
        self.flag = 1 << max(sparse_precision, precision + _RANK_BITS)
        # About where the library's list of codes outgrows three quarters of the registers.
        self.max_codes = (11 << precision) // 16 if is_sparse else 0

    def mark_of(self, code: int) -> bytes:
        extra_bits = self.sparse_precision - self.precision
        if code & self.flag:
            register, rank = (code ^ self.flag) >> _RANK_BITS, code % (1 << _RANK_BITS) + extra_bits
        else:
            register, rank = code >> extra_bits, extra_bits + 1 - (code % (1 << extra_bits)).bit_length()
        if register >> self.precision:
            raise _invalid()
        return keys.encode([register, rank, code])


class _Input:
    def __init__(self, data: bytes) -> None:
        outer = _fields(data)
        inner = _fields(outer.get(_SKETCH, b""))
        registers: bytes = inner.get(_REGISTERS, b"")
        precision: int = inner.get(_PRECISION, 0)
        sparse_precision: int = inner.get(_SPARSE_PRECISION, 0)
        is_sparse = not registers and sparse_precision > 0
        if not 0 < precision <= (sparse_precision or precision) <= _MAX_PRECISION:
            raise _invalid()
        if registers and len(registers) != 1 << precision:
            raise _invalid()
        self.value_count: int = outer.get(_VALUE_COUNT, 0)
        self.form = _Form(outer.get(_VALUE_TYPE, 0), precision, sparse_precision, is_sparse)
        self.marks = [keys.encode([register, rank, 0]) for register, rank in enumerate(registers) if rank]
        if is_sparse:
            codes: bytes = inner.get(_CODES, b"")
            reader = Reader(codes)
            code = 0
            while reader.position < len(codes):
                code += int(reader.varint(len(codes)))
                self.marks.append(self.form.mark_of(code))


class _Part:
    """The sketch of a group's inputs of one form. It has either sorted `codes` or `registers`."""

    def __init__(self, form: _Form, state: list[Any] | None) -> None:
        input_count, value_count, mark_count, codes, registers = state or (0, b"0", 0, [], b"")
        self.form = form
        self.input_count: int = input_count
        self.value_count = int(value_count)
        self.mark_count: int = mark_count
        self.codes: list[int] = codes
        self.registers = bytearray(registers)
        self.changes: dict[bytes, int] = {}

    def state(self) -> list[Any]:
        return [self.input_count, b"%d" % self.value_count, self.mark_count, self.codes, bytes(self.registers)]

    def add(self, given: _Input, sign: int) -> None:
        self.input_count += sign
        self.value_count += sign * given.value_count
        for mark in given.marks:
            member = self.form.key + mark
            self.changes[member] = self.changes.get(member, 0) + sign

    def apply(self, members: Members) -> None:
        form = self.form
        new, gone = members.change(self.changes)
        self.mark_count += len(new) - len(gone)
        if self.mark_count <= form.max_codes:
            if self.registers:
                left = members.surviving(form.key, keys.prefix_end(form.key), False, form.max_codes)
                self.codes, self.registers = sorted([self._parts(member)[2] for member in left]), bytearray()
            else:
                for member in gone:
                    del self.codes[bisect_left(self.codes, self._parts(member)[2])]
            for member in new:
                code = self._parts(member)[2]
                self.codes.insert(bisect_left(self.codes, code), code)
            return
        if not self.registers:
            self.registers = bytearray(1 << form.precision)
            self._raise([form.key + form.mark_of(code) for code in self.codes])
            self.codes = []
        for member in gone:
            register, rank, _ = self._parts(member)
            if self.registers[register] == rank:
                self.registers[register] = 0
                start = form.key + keys.encode_part(register)
                self._raise(members.surviving(start, start + b"\xff", True, 1))
        self._raise(new)

    def serialized(self) -> bytes:
        form = self.form
        inner = BytesWriter()
        is_sparse = form.is_sparse and not self.registers
        codes = BytesWriter()
        if is_sparse:
            _write_number(inner, _CODE_COUNT, self._write_codes(codes))
        _write_number(inner, _PRECISION, form.precision)
        if form.sparse_precision:
            _write_number(inner, _SPARSE_PRECISION, form.sparse_precision)
        if is_sparse:
            write_blob(inner, _CODES, codes.getvalue())
        elif self.registers:
            write_blob(inner, _REGISTERS, bytes(self.registers))
        out = BytesWriter()
        _write_number(out, _TYPE, _HLL_PLUS_PLUS)
        _write_number(out, _VALUE_COUNT, max(0, min(self.value_count, INT64_MAX)))
        _write_number(out, _VERSION, _ENCODING_VERSION)
        if form.value_type:
            _write_number(out, _VALUE_TYPE, form.value_type)
        _write_number(out, _SKETCH, len(inner))
        out.write(inner.getvalue())
        return out.getvalue()

    def _write_codes(self, out: BytesWriter) -> int:
        """Write the differences between codes, and return their number. Of a register's ranks only the top counts."""
        codes, flag = self.codes, self.form.flag
        previous = count = 0
        for index, code in enumerate(codes):
            if code < flag or index + 1 == len(codes) or codes[index + 1] >> _RANK_BITS != code >> _RANK_BITS:
                write_varint(out, code - previous)
                previous = code
                count += 1
        return count

    def _raise(self, members: list[bytes]) -> None:
        for member in members:
            register, rank, _ = self._parts(member)
            self.registers[register] = max(self.registers[register], rank)

    def _parts(self, member: bytes) -> list[int]:
        return keys.decode(member, len(self.form.key))


class Sketches(Accumulator):
    """HLL_COUNT.MERGE if it `estimates`, and otherwise MERGE_PARTIAL. The state holds each form's part, by its key."""

    def __init__(self, estimates: bool) -> None:
        self._estimates = estimates

    def input_of(self, arguments: tuple[Any, ...]) -> Any:
        if arguments[0] is None:
            return None
        sketch = Sketch.from_bytes(arguments[0])
        sketch.estimate()
        state = sketch.to_bytes()
        _Input(state)  # So that a bad sketch costs its row, and not its group.
        return state

    def update(self, state: Any, changes: Changes, members: Members) -> Any:
        states: dict[bytes, list[Any]] = state or {}
        parts: dict[bytes, _Part] = {}
        for data, sign in changes:
            given = _Input(data)
            key = given.form.key
            if key not in parts:
                parts[key] = _Part(given.form, states.pop(key, None))
            parts[key].add(given, sign)
            if not given.form.is_sparse:
                fibers.checkpoint()
        for key, part in parts.items():
            part.apply(members)
            if part.input_count:
                states[key] = part.state()
        return states

    def result(self, state: Any) -> Any:
        if not state:
            return 0 if self._estimates else None
        sketches = [_Part(_Form(*keys.decode(key)), state[key]).serialized() for key in sorted(state)]
        if self._estimates:
            return merged(sketches).estimate()
        return sketches[0] if len(sketches) == 1 else merged(sketches).to_bytes()


class NewSketches(Sketches):
    """HLL_COUNT.INIT, which merges a sketch of each value."""

    def input_of(self, arguments: tuple[Any, ...]) -> Any:
        value = arguments[0]
        if value is None:
            return None
        sketch = Sketch.new(type(value), *arguments[1:])
        sketch.add(value)
        return sketch.to_bytes()


def _fields(data: bytes) -> dict[int, Any]:
    """The numbers and byte strings of a message that the library wrote, by tag."""
    fields: dict[int, Any] = {}
    reader = Reader(data)
    size: i64 = len(data)
    while reader.position < size:
        tag = int(reader.varint(size))
        fields[tag] = reader.blob(size) if tag & 2 else int(reader.varint(size))
    return fields


def _write_number(out: BytesWriter, tag: int, number: int) -> None:
    write_varint(out, tag)
    write_varint(out, number)


def _invalid() -> OutOfRange:
    return OutOfRange("Invalid HLL++ sketch")
