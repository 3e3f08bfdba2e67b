"""Change streams, and the routines: their read functions, and the user's functions."""

from placemat.spanner.change_streams.function import PARAMETERS
from placemat.spanner.information_schema.declaration import Rows, option_rows, view
from placemat.spanner.information_schema.visibility import Visible
from placemat.spanner.schema.model import Column, options_set
from placemat.spanner.schema.spelling import spelling

STREAM = "CHANGE_STREAM_CATALOG CHANGE_STREAM_SCHEMA CHANGE_STREAM_NAME"
ROUTINE = "SPECIFIC_CATALOG SPECIFIC_SCHEMA SPECIFIC_NAME"


@view(f"{STREAM} ALL")
def _change_streams(visible: Visible) -> Rows:
    return ((stream.name, stream.watches_all) for stream in visible.streams())


@view(f"{STREAM} TABLE_CATALOG TABLE_SCHEMA TABLE_NAME ALL_COLUMNS")
def _change_stream_tables(visible: Visible) -> Rows:
    for stream in visible.streams():
        for each in stream.tables:
            yield stream.name, visible.schema.tables[each.table_id].name, each.column_ids is None


@view(f"{STREAM} TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME")
def _change_stream_columns(visible: Visible) -> Rows:
    for stream in visible.streams():
        for each in stream.tables:
            table = visible.schema.tables[each.table_id]
            yield from ((stream.name, table.name, table.column(id_).name) for id_ in each.column_ids or ())


@view(f"{STREAM} OPTION_NAME OPTION_TYPE OPTION_VALUE")
def _change_stream_options(visible: Visible) -> Rows:
    for stream in visible.streams():
        yield from option_rows(options_set(stream.options), stream.name)


@view(
    f"""{ROUTINE} ROUTINE_CATALOG ROUTINE_SCHEMA ROUTINE_NAME ROUTINE_TYPE DATA_TYPE ROUTINE_BODY ROUTINE_DEFINITION
    SECURITY_TYPE""",
    ROUTINE_TYPE="FUNCTION",
    SECURITY_TYPE="INVOKER",
)
def _routines(visible: Visible) -> Rows:
    for name in _function_names(visible):
        yield name, name, "TABLE", "EXTERNAL", None
    for function in visible.functions:
        yield function.name, function.name, str(function.result), "SQL", function.sql.body


@view(f"{ROUTINE} OPTION_NAME OPTION_TYPE OPTION_VALUE")
def _routine_options(visible: Visible) -> Rows:
    """No routine has any."""
    return iter(())


@view(f"{ROUTINE} ORDINAL_POSITION PARAMETER_NAME DATA_TYPE PARAMETER_DEFAULT")
def _parameters(visible: Visible) -> Rows:
    for function in _function_names(visible):
        for position, each in enumerate(PARAMETERS, 1):
            shown = spelling(visible.schema).column_type(Column(position, each.name, each.type)).replace("(MAX)", "")
            yield function, position, each.name, shown, None
    for defined in visible.functions:
        for position, parameter in enumerate(defined.sql.parameters, 1):
            yield defined.name, position, parameter.name, str(parameter.type), parameter.default


def _function_names(visible: Visible) -> list[str]:
    return list(map(visible.schema.read_function_name, visible.streams("EXECUTE")))
