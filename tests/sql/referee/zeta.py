"""ZetaSQL's reference evaluator, set up as Spanner's GoogleSQL, with answers in Placemat's own terms."""

from decimal import Decimal

from zetasql.core.exceptions import ServerError
from zetasql.core.wasm_client import WasmClient
from zetasql.wasi import get_wasm_path
from zetasql.wasi._pb2.zetasql.local_service import local_service_pb2 as service
from zetasql.wasi._pb2.zetasql.public import options_pb2, type_pb2

from placemat.sql.values.intervals import Interval

_FEATURES = """
    NUMERIC_TYPE JSON_TYPE INTERVAL_TYPE TIMESTAMP_NANOS NAMED_ARGUMENTS SAFE_FUNCTION_CALL IS_DISTINCT WITH_EXPRESSION
    INLINE_LAMBDA_ARGUMENT ARRAY_AGGREGATION_FUNCTIONS ADDITIONAL_STRING_FUNCTIONS JSON_ARRAY_FUNCTIONS
    JSON_VALUE_EXTRACTION_FUNCTIONS JSON_LAX_VALUE_EXTRACTION_FUNCTIONS JSON_CONSTRUCTOR_FUNCTIONS JSON_KEYS_FUNCTION
    JSON_MUTATOR_FUNCTIONS JSON_CONTAINS_FUNCTION JSON_ARRAY_VALUE_EXTRACTION_FUNCTIONS ENFORCE_CONDITIONAL_EVALUATION
    JSON_STRICT_NUMBER_PARSING
"""
_TYPE_NAMES = {"DOUBLE": "FLOAT64", "FLOAT": "FLOAT32"}


class Referee:
    def __init__(self):
        self._client = WasmClient(get_wasm_path())

    def evaluate(self, expression):
        """Return the name of the type and the value, or the name of a status code and its message."""
        request = service.EvaluateRequest(sql=expression)
        request.options.default_timezone = "America/Los_Angeles"
        language = request.options.language_options
        language.product_mode = options_pb2.PRODUCT_EXTERNAL
        language.enabled_language_features.extend(
            options_pb2.LanguageFeature.Value(f"FEATURE_{name}") for name in _FEATURES.split()
        )
        try:
            response = self._client.call_grpc_func("ZetaSqlLocalService_Evaluate", request, service.EvaluateResponse)
        except ServerError as error:
            return error.code.name, error.message
        done = service.UnprepareRequest(prepared_expression_id=response.prepared.prepared_expression_id)
        self._client.call_grpc_func("ZetaSqlLocalService_Unprepare", done)
        return _type_name(response.prepared.output_type), _value(response.value)


def _type_name(type_):
    name = type_pb2.TypeKind.Name(type_.type_kind).removeprefix("TYPE_")
    return f"ARRAY<{_type_name(type_.array_type.element_type)}>" if name == "ARRAY" else _TYPE_NAMES.get(name, name)


def _value(message):
    kind = message.WhichOneof("value")
    value = kind and getattr(message, kind)
    match kind:
        case "array_value":
            return list(map(_value, value.element))
        case "timestamp_value":
            return value.seconds * 10**9 + value.nanos
        case "numeric_value":
            return Decimal(f"{_signed(value)}e-9")
        case "interval_value":
            # Microseconds, days, and then a sign, 17 bits of months and 10 of nanoseconds among 32.
            rest = _signed(value[12:])
            months = (rest >> 13 & 0x3FFFF) * (-1 if rest < 0 else 1)
            return Interval(months, _signed(value[8:12]), _signed(value[:8]) * 1000 + (rest & 0x3FF))
    return value


def _signed(data):
    return int.from_bytes(data, "little", signed=True)
