"""The requests and responses of writes, as bytes: message objects would cost more than the write."""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64

from placemat.bigtable.api.read_requests import read_text
from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.writes.mutations import (
    ADD_TO_CELL,
    DELETE_FROM_COLUMN,
    DELETE_FROM_ROW,
    MAX_MUTATIONS,
    MERGE_TO_CELL,
    SET_CELL,
    Modification,
    Mutate,
    Mutation,
    RowWrite,
    too_many_mutations,
)
from placemat.rpc.call import TARGET_RESPONSE_BYTES
from placemat.rpc.messages import status_of
from placemat.runtime import fibers
from placemat.runtime.errors import InvalidArgument
from placemat.runtime.wire import LENGTH_DELIMITED, Reader, blob_size, varint_size, write_blob, write_varint

# A tag is a field's number and its wire type. These are named for the number.
_BYTES_1: Final = 0x0A
_BYTES_2: Final = 0x12
_BYTES_3: Final = 0x1A
_BYTES_4: Final = 0x22
_BYTES_5: Final = 0x2A
_BYTES_6: Final = 0x32
_BYTES_7: Final = 0x3A
_BYTES_8: Final = 0x42
_BYTES_9: Final = 0x4A
_NUMBER_1: Final = 0x08
_NUMBER_2: Final = 0x10
_NUMBER_3: Final = 0x18
_NUMBER_4: Final = 0x20
_NUMBER_6: Final = 0x30
_NUMBER_7: Final = 0x38
_NUMBER_9: Final = 0x48

# For the bytes_value, string_value and int_value of a Value, the tag of the kind that its Type must have.
_TYPE_TAGS: Final = {2: _BYTES_1, 3: _BYTES_2, 6: _BYTES_5}
_LAST_TYPE_FIELD: Final = 14
# A Value's array, bool, float, timestamp and date, which no aggregation takes.
_OTHER_VALUE_TAGS: Final = (_BYTES_4, 0x50, 0x59, 0x62, 0x6A)
_UNACCEPTED_FIELD: Final = -1
# Too short to be accepted, so that the write which lacks one fails by itself.
_MISSING_TOKEN: Final = b"-"
_CLIENT_AUTO_GENERATED: Final = 2
_MAX_MUTATION_BYTES: Final = 200 << 20
_ITEMS_PER_CHECKPOINT: Final = 4096
_NO_MUTATION: Final = Mutation()


@final
class WriteRequest:
    def __init__(self, data: bytes) -> None:
        self.table_name = ""
        self.authorized_view_name = ""
        self.app_profile_id = ""
        self.writes: list[RowWrite] = []
        self._reader = Reader(data)
        self._mutation_count: i64 = 0
        # Rows mostly have the columns of the row before, whose names then need no copies.
        self._row_before: list[Mutation] = []

    def read_mutate_row(self) -> None:
        reader = self._reader
        end: i64 = len(reader.data)
        write = Mutate(b"", [])
        while reader.position < end:
            tag = reader.varint(end)
            if tag == _BYTES_3:
                self._add_mutation(write.mutations, reader.span(end))
            elif tag == _BYTES_2:
                write.row_key = reader.blob(end)
            elif tag == _BYTES_8:
                _read_idempotency(reader, reader.span(end), write)
            else:
                self._read_target(tag, _BYTES_4, _BYTES_6, end)
        self.writes.append(write)

    def read_mutate_rows(self) -> None:
        reader = self._reader
        end: i64 = len(reader.data)
        while reader.position < end:
            tag = reader.varint(end)
            if tag == _BYTES_2:
                self.writes.append(self._read_entry(reader.span(end)))
                if len(self.writes) > MAX_MUTATIONS:
                    raise too_many_mutations()
            else:
                self._read_target(tag, _BYTES_3, _BYTES_5, end)
        if not self.writes:
            raise InvalidArgument("No mutations provided.")

    def read_check_and_mutate_row(self) -> tuple[bytes, bytes, list[Mutation], list[Mutation]]:
        """Return the row key, the serialized predicate, and the mutations for a match and for none."""
        reader = self._reader
        end: i64 = len(reader.data)
        row_key = b""
        predicate: list[bytes] = []  # The pieces of a field that is sent twice merge, as they do when joined.
        if_true: list[Mutation] = []
        if_false: list[Mutation] = []
        while reader.position < end:
            tag = reader.varint(end)
            if tag in (_BYTES_4, _BYTES_5):
                mutations = if_true if tag == _BYTES_4 else if_false
                _pace(len(mutations) + 1)
                mutations.append(read_mutation(reader, reader.span(end)))
            elif tag == _BYTES_2:
                row_key = reader.blob(end)
            elif tag == _BYTES_6:
                predicate.append(reader.blob(end))
            else:
                self._read_target(tag, _BYTES_7, _BYTES_9, end)
        return row_key, b"".join(predicate), if_true, if_false

    def read_read_modify_write_row(self) -> tuple[bytes, list[Modification]]:
        """Return the row key and the rules."""
        reader = self._reader
        end: i64 = len(reader.data)
        row_key = b""
        modifications: list[Modification] = []
        while reader.position < end:
            tag = reader.varint(end)
            if tag == _BYTES_3:
                _pace(len(modifications) + 1)
                modifications.append(_read_modification(reader, reader.span(end)))
            elif tag == _BYTES_2:
                row_key = reader.blob(end)
            else:
                self._read_target(tag, _BYTES_4, _BYTES_6, end)
        return row_key, modifications

    def _read_target(self, tag: i64, app_profile_tag: i64, authorized_view_tag: i64, end: i64) -> None:
        if tag == _BYTES_1:
            self.table_name = read_text(self._reader, end)
        elif tag == app_profile_tag:
            self.app_profile_id = read_text(self._reader, end)
        elif tag == authorized_view_tag:
            self.authorized_view_name = read_text(self._reader, end)
        else:
            self._reader.skip(tag, end)

    def _read_entry(self, end: i64) -> Mutate:
        reader = self._reader
        write = Mutate(b"", [])
        while reader.position < end:
            tag = reader.varint(end)
            if tag == _BYTES_2:
                self._add_mutation(write.mutations, reader.span(end))
            elif tag == _BYTES_1:
                write.row_key = reader.blob(end)
            elif tag == _BYTES_3:
                _read_idempotency(reader, reader.span(end), write)
            else:
                reader.skip(tag, end)
        self._row_before = write.mutations
        return write

    def _add_mutation(self, mutations: list[Mutation], end: i64) -> None:
        self._mutation_count += 1
        _pace(self._mutation_count)
        index = len(mutations)
        like = self._row_before[index] if index < len(self._row_before) else mutations[-1] if index else _NO_MUTATION
        mutations.append(read_mutation(self._reader, end, like))


def _pace(count: i64) -> None:
    """Call before reading each mutation, with how many there will then be."""
    if count > MAX_MUTATIONS:
        raise too_many_mutations()
    if count % _ITEMS_PER_CHECKPOINT == 0:
        fibers.checkpoint()


def read_mutation(reader: Reader, end: i64, like: Mutation = _NO_MUTATION) -> Mutation:
    if end - reader.position > _MAX_MUTATION_BYTES:
        raise InvalidArgument(f"A mutation exceeds the limit of {_MAX_MUTATION_BYTES >> 20} MiB.")
    mutation = Mutation()
    is_automatic = False
    while reader.position < end:
        tag = reader.varint(end)
        kind = tag >> 3  # The kinds are numbered as their fields are.
        if tag & 7 == LENGTH_DELIMITED and SET_CELL <= kind <= MERGE_TO_CELL:
            if mutation.kind and mutation.kind != kind:  # Of several fields in a oneof, the last counts.
                mutation = Mutation()
            mutation.kind = kind
            _read_fields(reader, reader.span(end), mutation, like)
        elif tag == _NUMBER_7:
            is_automatic = reader.varint(end) & 0xFFFF_FFFF == _CLIENT_AUTO_GENERATED
        else:
            reader.skip(tag, end)
    mutation.timestamp_is_automatic = is_automatic
    type_tag = mutation.input_type_tag
    if type_tag and type_tag != _TYPE_TAGS.get(mutation.input_field, type_tag):
        mutation.input_field = _UNACCEPTED_FIELD
    return mutation


def _read_fields(reader: Reader, end: i64, mutation: Mutation, like: Mutation) -> None:
    kind = mutation.kind
    while reader.position < end:
        tag = reader.varint(end)
        if tag == _BYTES_1 and kind != DELETE_FROM_ROW:
            mutation.family = reader.blob_like(like.family, end)
        elif tag == _BYTES_2 and kind <= DELETE_FROM_COLUMN:
            mutation.qualifier = reader.blob_like(like.qualifier, end)
        elif tag == _NUMBER_3 and kind == SET_CELL:
            mutation.timestamp = reader.varint(end)
        elif tag == _BYTES_4 and kind == SET_CELL:
            mutation.value = reader.blob(end)
        elif tag == _BYTES_3 and kind == DELETE_FROM_COLUMN:
            _read_time_range(reader, reader.span(end), mutation)
        elif kind >= ADD_TO_CELL and tag in (_BYTES_2, _BYTES_3, _BYTES_4):
            _read_value(reader, reader.span(end), tag, mutation)
        else:
            reader.skip(tag, end)


def _read_value(reader: Reader, end: i64, role: i64, mutation: Mutation) -> None:
    """Read the Value that is an aggregation's qualifier, timestamp or input, as the tag of its `role` says."""
    while reader.position < end:
        tag = reader.varint(end)
        number: i64 = 0
        data = b""
        if tag in (_NUMBER_6, _NUMBER_9):
            number = reader.varint(end)
        elif tag in (_BYTES_2, _BYTES_3, _BYTES_8):
            data = reader.blob(end)
        elif tag == _BYTES_7:
            type_end = reader.span(end)
            while reader.position < type_end:
                type_tag = reader.varint(type_end)
                reader.skip(type_tag, type_end)
                if role == _BYTES_4 and type_tag & 7 == LENGTH_DELIMITED and type_tag >> 3 <= _LAST_TYPE_FIELD:
                    mutation.input_type_tag = type_tag
            continue
        else:
            reader.skip(tag, end)
            if tag not in _OTHER_VALUE_TAGS:
                continue
            tag = _UNACCEPTED_FIELD << 3
        if role == _BYTES_2:
            mutation.qualifier, mutation.has_raw_qualifier = data, tag == _BYTES_8
        elif role == _BYTES_3:
            mutation.timestamp, mutation.has_raw_timestamp = number, tag == _NUMBER_9
        else:
            mutation.input_field = tag >> 3
            mutation.value = int(number).to_bytes(8, "big", signed=True) if tag == _NUMBER_6 else data


def _read_modification(reader: Reader, end: i64) -> Modification:
    family = qualifier = b""
    change: bytes | int | None = None
    while reader.position < end:
        tag = reader.varint(end)
        if tag == _BYTES_1:
            family = reader.blob(end)
        elif tag == _BYTES_2:
            qualifier = reader.blob(end)
        elif tag == _BYTES_3:
            change = reader.blob(end)
        elif tag == _NUMBER_4:
            change = int(reader.varint(end))
        else:
            reader.skip(tag, end)
    if change is None:
        raise InvalidArgument("A read-modify-write rule must set append_value or increment_amount.")
    return Modification(family, qualifier, change)


def _read_idempotency(reader: Reader, end: i64, write: Mutate) -> None:
    while reader.position < end:
        tag = reader.varint(end)
        if tag == _BYTES_1:
            write.token = reader.blob(end)
        elif tag == _BYTES_2:
            start_time_end = reader.span(end)
            while reader.position < start_time_end:
                tag = reader.varint(start_time_end)
                if tag == _NUMBER_1:
                    write.first_sent_micros = int(reader.varint(start_time_end)) * 1_000_000
                else:
                    reader.skip(tag, start_time_end)
        else:
            reader.skip(tag, end)
    if write.first_sent_micros and not write.token:
        write.token = _MISSING_TOKEN


def _read_time_range(reader: Reader, end: i64, mutation: Mutation) -> None:
    while reader.position < end:
        tag = reader.varint(end)
        if tag == _NUMBER_1:
            mutation.timestamp = reader.varint(end)
        elif tag == _NUMBER_2:
            mutation.end_timestamp = reader.varint(end)
        else:
            reader.skip(tag, end)


def entry_statuses(writes: list[RowWrite]) -> list[bytes]:
    """The MutateRowsResponse messages that give each entry its status."""
    messages: list[bytes] = []
    out = BytesWriter()
    for index, write in enumerate(writes):
        status: bytes = b"" if write.error is None else status_of(write.error).SerializeToString()
        if len(out) >= TARGET_RESPONSE_BYTES:
            messages.append(out.getvalue())
            out = BytesWriter()
            fibers.share_time()
        out.append(_BYTES_1)
        write_varint(out, 1 + varint_size(index) + blob_size(len(status)))
        out.append(_NUMBER_1)
        write_varint(out, index)
        write_blob(out, _BYTES_2, status)
    messages.append(out.getvalue())
    return messages


def predicate_outcome(matched: bool) -> bytes:
    """A CheckAndMutateRowResponse."""
    return b"\x08\x01" if matched else b""


def modified_row(row_key: bytes, cells: list[Cell]) -> bytes:
    """A ReadModifyWriteRowResponse. The cells are sorted, and each has a column of its own."""
    row = BytesWriter()
    write_blob(row, _BYTES_1, row_key)
    family = BytesWriter()
    for index, cell in enumerate(cells):
        if len(family) == 0:
            write_blob(family, _BYTES_1, cell.family)
        cell_bytes = 1 + varint_size(cell.timestamp) + blob_size(len(cell.value))
        family.append(_BYTES_2)
        write_varint(family, blob_size(len(cell.qualifier)) + blob_size(cell_bytes))
        write_blob(family, _BYTES_1, cell.qualifier)
        family.append(_BYTES_2)
        write_varint(family, cell_bytes)
        family.append(_NUMBER_1)
        write_varint(family, cell.timestamp)
        write_blob(family, _BYTES_2, cell.value)
        if index == len(cells) - 1 or cells[index + 1].family != cell.family:
            write_blob(row, _BYTES_2, family.getvalue())
            family = BytesWriter()
    response = BytesWriter()
    write_blob(response, _BYTES_1, row.getvalue())
    return response.getvalue()
