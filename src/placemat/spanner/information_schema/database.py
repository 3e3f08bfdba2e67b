"""The database's schemas, options, sequences, placements and locality groups."""

from base64 import b64encode

from placemat.spanner.information_schema.declaration import NAME, Rows, option_rows, view
from placemat.spanner.information_schema.visibility import Visible
from placemat.spanner.schema.bundles import descriptor_set
from placemat.spanner.schema.model import DEFAULT_PLACEMENT, options_set
from placemat.spanner.schema.spelling import API_NAMES


@view("CATALOG_NAME SCHEMA_NAME PROTO_BUNDLE")
def _schemata(visible: Visible) -> Rows:
    schema = visible.schema
    yield "", b64encode(descriptor_set(schema.proto_files.values())).decode() or None
    yield NAME, None
    yield from ((namespace.name, None) for namespace in schema.namespaces.values())


@view("CATALOG_NAME SCHEMA_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE", SCHEMA_NAME="")
def _database_options(visible: Visible) -> Rows:
    return option_rows({"database_dialect": API_NAMES[visible.schema.dialect], **options_set(visible.schema.options)})


@view("CATALOG SCHEMA NAME DATA_TYPE", DATA_TYPE="INT64")
def _sequences(visible: Visible) -> Rows:
    return ((sequence.name,) for sequence in visible.sequences)


@view("CATALOG SCHEMA NAME OPTION_NAME OPTION_TYPE OPTION_VALUE")
def _sequence_options(visible: Visible) -> Rows:
    for sequence in visible.sequences:
        yield from option_rows(sequence.options, sequence.name)


@view("PLACEMENT_NAME IS_DEFAULT")
def _placements(visible: Visible) -> Rows:
    return ((placement.name, placement.name == DEFAULT_PLACEMENT) for placement in visible.schema.placements)


@view("PLACEMENT_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE", OPTION_TYPE="STRING(MAX)")
def _placement_options(visible: Visible) -> Rows:
    for placement in visible.schema.placements[1:]:
        yield from ((placement.name, *option) for option in placement.options.items())


@view("LOCALITY_GROUP_NAME OPTION_NAME OPTION_VALUE")
def _locality_group_options(visible: Visible) -> Rows:
    for group in visible.schema.locality_groups.values():
        yield from ((group.name, *option) for option in group.options.items())
