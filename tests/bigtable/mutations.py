"""One form for a write as it was sent and as the server read it, so that the two can be compared."""


def as_read(write):
    return write.row_key, [
        (m.kind, m.family, m.qualifier, m.timestamp, m.end_timestamp, m.value, m.timestamp_is_automatic)
        for m in write.mutations
    ]


def as_sent(entry):
    mutations = []
    for mutation in entry.mutations:
        kind = mutation.WhichOneof("mutation")
        fields, time_range = getattr(mutation, kind), mutation.delete_from_column.time_range
        mutations.append(
            (
                mutation.DESCRIPTOR.fields_by_name[kind].number,
                getattr(fields, "family_name", "").encode(),
                getattr(fields, "column_qualifier", b""),
                mutation.set_cell.timestamp_micros or time_range.start_timestamp_micros,
                time_range.end_timestamp_micros,
                mutation.set_cell.value,
                mutation.timestamp_origin == 2,
            )
        )
    return entry.row_key, mutations
