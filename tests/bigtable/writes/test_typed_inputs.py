"""An aggregate's input may carry a type, which must agree with its value."""

import pytest
from google.api_core import exceptions

from tests.bigtable.clients import add_to_cell, aggregate_family


def test_an_input_whose_type_contradicts_its_value_is_refused(bigtable):
    instance = bigtable.create_instance(us="us-east4")
    instance.create_table(total=aggregate_family("sum"))

    def add(kind):
        mutation = add_to_cell("total", int_value=1, type_={kind: {}})
        bigtable.raw.mutate_row(table_name=instance.table_name, row_key=b"row", mutations=[mutation])

    add("int64_type")
    with pytest.raises(exceptions.InvalidArgument, match=r"add_to_cell\.input"):
        add("string_type")
    assert int(instance.table().read_row("row")[0]) == 1
