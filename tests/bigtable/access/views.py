"""An authorized view for tests to start from."""

SUBSET = {
    "row_prefixes": [b"in"],
    "family_subsets": {"a": {"qualifiers": [b"q"], "qualifier_prefixes": [b"p"]}, "b": {"qualifier_prefixes": [b""]}},
}


def create_view(bigtable, table_name, view_id="view", subset=SUBSET, **fields):
    return bigtable.tables.create_authorized_view(
        parent=table_name, authorized_view_id=view_id, authorized_view={"subset_view": subset, **fields}
    ).result()
