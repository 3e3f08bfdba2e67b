"""SQL types and parameter values, to and from their messages."""

from collections.abc import Mapping
from typing import Any

from placemat.rpc.messages import Message
from placemat.runtime.errors import InvalidArgument, OutOfRange, Unimplemented
from placemat.sql.types import Kind, Type, array_of
from placemat.sql.values import numbers, times

# The field of a Type that names each scalar, and the field of a Value that holds it.
_SCALARS = {
    Kind.BYTES: ("bytes_type", "bytes_value"),
    Kind.STRING: ("string_type", "string_value"),
    Kind.INT64: ("int64_type", "int_value"),
    Kind.FLOAT32: ("float32_type", "float_value"),
    Kind.FLOAT64: ("float64_type", "float_value"),
    Kind.BOOL: ("bool_type", "bool_value"),
    Kind.TIMESTAMP: ("timestamp_type", "timestamp_value"),
    Kind.DATE: ("date_type", "date_value"),
}
_SCALAR_TYPES = {type_field: Type(kind) for kind, (type_field, _) in _SCALARS.items()}
PARAMETER_TYPES = frozenset({*_SCALAR_TYPES.values(), *map(array_of, _SCALAR_TYPES.values())})

# Clients refuse a message nested 100 deep, and a struct takes three levels.
_MAX_TYPE_DEPTH = 30


def describe_type(value_type: Type, message: Message, depth: int = 0) -> None:
    """Fill in a Type message."""
    if depth > _MAX_TYPE_DEPTH:
        raise InvalidArgument(f"A result's type may be nested at most {_MAX_TYPE_DEPTH} deep.")
    match value_type.kind:
        case Kind.ARRAY:
            describe_type(value_type.element, message.array_type.element_type, depth + 1)
        case Kind.MAP:
            describe_type(value_type.key, message.map_type.key_type, depth + 1)
            describe_type(value_type.value, message.map_type.value_type, depth + 1)
        case Kind.STRUCT:
            message.struct_type.SetInParent()
            for field in value_type.fields:
                describe_type(field.type, message.struct_type.fields.add(field_name=field.name).type, depth + 1)
        case kind if kind in _SCALARS:
            getattr(message, _SCALARS[kind][0]).SetInParent()
        case _:
            raise InvalidArgument(f"A query cannot return a value of type {value_type}.")


def parameter_type(name: str, message: Message) -> Type:
    is_array = message.HasField("array_type")
    field = (message.array_type.element_type if is_array else message).WhichOneof("kind")
    if field is None:
        raise InvalidArgument(f"The parameter @{name} has no type.")
    if field in ("proto_type", "enum_type"):
        raise Unimplemented(f"The parameter @{name} has a {field}, which is not implemented.")
    if field not in _SCALAR_TYPES:
        raise InvalidArgument(f"The parameter @{name} must be a scalar, or an array of scalars.")
    return array_of(_SCALAR_TYPES[field]) if is_array else _SCALAR_TYPES[field]


def parameter_values(declared: Mapping[str, Type], given: Mapping[str, Message]) -> dict[str, Any]:
    for name in given:
        if name not in declared:
            raise InvalidArgument(f"The parameter @{name} was not declared when the query was prepared.")
    values = {}
    for name, value_type in declared.items():
        if name not in given:
            raise InvalidArgument(f"The parameter @{name} has no value.")
        message = given[name]
        if message.HasField("type") and (stated := parameter_type(name, message.type)) != value_type:
            raise InvalidArgument(f"The parameter @{name} is {stated}, but was declared as {value_type}.")
        try:
            values[name] = _value(message, value_type)
        except (OutOfRange, ValueError, OverflowError) as error:
            raise InvalidArgument(f"The parameter @{name} is not a valid {value_type}: {error}.") from None
    return values


def view_parameter(key: str, given: Mapping[str, Message]) -> str:
    if key not in given:
        raise InvalidArgument(f"The query needs the view parameter {key!r}, which has no value.")
    if given[key].WhichOneof("kind") != "string_value":
        raise InvalidArgument(f"The view parameter {key!r} must be a string.")
    return str(given[key].string_value)


def _value(message: Message, value_type: Type) -> Any:
    field = message.WhichOneof("kind")
    if field is None:
        return None
    kind = value_type.kind
    if field != ("array_value" if kind is Kind.ARRAY else _SCALARS[kind][1]):
        raise ValueError(f"it holds {field}")
    value = getattr(message, field)
    match kind:
        case Kind.ARRAY:
            return [_value(element, value_type.element) for element in value.values]
        case Kind.TIMESTAMP:
            if not 0 <= value.nanos < times.SECOND_NANOS:
                raise ValueError("nanos is out of range")
            return times.to_timestamp(value.seconds * times.SECOND_NANOS + value.nanos)
        case Kind.DATE:
            return times.to_date(times.days_of(value.year, value.month, value.day))
        case Kind.FLOAT32:
            return numbers.to_float32(value)
    return value
