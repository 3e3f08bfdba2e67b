"""Changes to serialised protocol buffers: to their fields by the descriptor, and to their bytes by the format."""

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError

from tests.fuzz.fuzzer import mutate_bytes, mutate_list

INTEGERS = [0, 1, -1, 2, 3, 7, 2**31 - 1, -(2**31), 1000, 253402300800, 2**63 - 1, -(2**63), (2**63 - 1) // 1000 * 1000]
TEXTS = ["", "0", "-1", "1e400", "NaN", "9" * 30, "\0", "\U0001f600", "0000-01-01", "{", "a/b", "-", "*", "AAAA"]

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_MAX_DEPTH = 12
_SCALARS = {
    Field.TYPE_BOOL: [False, True],
    Field.TYPE_DOUBLE: [0.0, 0.5, -1.0, 1e308, float("nan"), float("inf")],
    Field.TYPE_INT64: INTEGERS,
    Field.TYPE_ENUM: range(-1, 20),
    Field.TYPE_UINT32: [0, 2**32 - 1],
    Field.TYPE_UINT64: [0, 2**64 - 1],
}


def mutate_message(message_class, names, data, random):
    """`names` are texts that mean something to the server."""
    try:
        message = message_class.FromString(data)
    except DecodeError:
        return mutate_wire(data, random)
    if random.random() < 0.25:
        message.DiscardUnknownFields()
        return respell(message.DESCRIPTOR, message.SerializeToString(deterministic=True), random)
    if random.random() < 0.4:
        return mutate_wire(data, random)
    _mutate_field(message, names, random, 0)
    return message.SerializeToString(deterministic=True)


def is_map(field):
    return bool(field and field.message_type and field.message_type.GetOptions().map_entry)


def _mutate_field(message, names, random, depth):
    present = [field for field, _ in message.ListFields() if depth or field.number > 1]  # The first names the target.
    fields = present if present and random.random() < 0.75 else message.DESCRIPTOR.fields
    if not fields or depth > _MAX_DEPTH:
        return
    field = random.choice(fields)
    value = getattr(message, field.name)
    if random.random() < 0.05:
        message.ClearField(field.name)
    elif is_map(field):
        key, entry = random.choice([*sorted(value), "p"]), field.message_type.fields_by_name["value"]
        if entry.message_type:
            _mutate_field(value[key], names, random, depth + 1)
        else:
            value[key] = _scalar_for(entry, value[key], names, random)
    elif field.message_type and field.is_repeated:
        element = random.choice(value) if value and random.random() < 0.8 else value.add()
        _mutate_field(element, names, random, depth + 1)
    elif field.message_type:
        value.SetInParent()
        _mutate_field(value, names, random, depth + 1)
    elif field.is_repeated:
        value.append(_scalar_for(field, value.pop() if value and random.random() < 0.5 else None, names, random))
    else:
        setattr(message, field.name, _scalar_for(field, value, names, random))


def _scalar_for(field, old, names, random):
    if field.type == Field.TYPE_STRING:
        return random.choice(
            [*TEXTS, *names, *[mutate_bytes((old or "").encode(), random).decode(errors="ignore")] * 30]
        )
    if field.type == Field.TYPE_BYTES:
        return random.choice([mutate_bytes, mutate_wire])(old or b"", random)
    return random.choice(_SCALARS.get(field.type, INTEGERS[:9]))


def mutate_wire(data, random):
    """Repeat, move, split, renumber or damage a field at any depth, and keep the lengths around it right."""

    def mutate(field):
        number, kind, content = field
        match random.randrange(12):
            case 0:
                return random.randrange(22), kind, content
            case 1:
                return number, random.randrange(8), content
            case 2:
                return number, kind, mutate_bytes(content, random)
        if kind == _VARINT:
            return number, kind, _varint(random.choice(INTEGERS), random.choice([1, 1, 2, 10]))
        return number, kind, mutate_wire(content, random) if kind == _DELIMITED else random.randbytes(len(content))

    def new():
        kind, size = random.choice([(_VARINT, 1), (_FIXED64, 8), (_DELIMITED, 0), (_DELIMITED, 2), (_FIXED32, 4)])
        return random.choice([*range(1, 12), 99, 2**29 - 1]), kind, bytes(random.choices(b"\x00\x01\x08\x0a", k=size))

    try:
        fields = mutate_list(_fields_of(data), random, mutate, new)
    except (IndexError, KeyError):
        return mutate_bytes(data, random)
    return _joined(fields, random.choice([1] * 9 + [3]))


def respell(descriptor, data, random):
    """Say much the same in ways that no library would: out of order, in pieces, twice over, and with long tags."""
    fields = []
    for number, kind, content in _fields_of(data):
        field, pieces = descriptor.fields_by_number.get(number), [content]
        if field and field.message_type and kind == _DELIMITED:
            pieces = [respell(field.message_type, content, random)]
            if not field.is_repeated and random.random() < 0.2:
                inner = _fields_of(pieces[0])
                cut = random.randint(0, len(inner))
                pieces = [_joined(inner[:cut], 1), _joined(inner[cut:], 1)]
        elif field and not field.is_repeated and random.random() < 0.2:
            pieces = [random.choice([content, b"\x01" * (len(content) if kind != _VARINT else 1)]), content]
        fields += [(number, kind, piece) for piece in pieces]
    if random.random() < 0.2:
        fields.insert(random.randint(0, len(fields)), (99, _DELIMITED, b"\x0a"))
    if random.random() < 0.2:
        fields.sort(key=lambda field: -field[0])
    return _joined(fields, random.choice([1, 1, 1, 2]))


def _joined(fields, width):
    return b"".join(
        _varint(number << 3 | kind, width) + (_varint(len(content), width) if kind == _DELIMITED else b"") + content
        for number, kind, content in fields
    )


def _fields_of(data):
    def varint():
        nonlocal at
        number, shift = 0, 0
        while True:
            number, shift, at = number | (data[at] & 0x7F) << shift, shift + 7, at + 1
            if data[at - 1] < 0x80:
                return number

    fields, at = [], 0
    while at < len(data):
        number, kind = divmod(varint(), 8)
        start = at
        if kind == _VARINT:
            varint()
        else:
            size = varint() if kind == _DELIMITED else {_FIXED64: 8, _FIXED32: 4}[kind]
            start, at = at, at + size
        if at > len(data):
            raise IndexError(at)
        fields.append((number, kind, data[start:at]))
    return fields


def _varint(number, min_bytes):
    number %= 1 << 64
    digits = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 7 * min_bytes), 7)]
    return bytes([digit | 0x80 for digit in digits[:-1]] + digits[-1:])
