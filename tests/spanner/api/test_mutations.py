"""Reading mutations from their bytes gives what the message classes and `values.decoder` give."""

from hypothesis import given
from hypothesis import strategies as st

from placemat.runtime.errors import FailedPrecondition
from placemat.spanner.api.mutations import mutations_from
from placemat.spanner.api.values import UNPARSABLE, decoder, spanner
from tests.harness import on_fiber
from tests.spanner.rig import Rig

TYPES = ["INT64", "FLOAT64", "FLOAT32", "STRING(MAX)", "BYTES(MAX)", "BOOL", "DATE", "NUMERIC", "ARRAY<INT64>"]
TEXTS = st.text("0123456789-+. é\0", max_size=21) | st.integers(-(2**64), 2**64).map(str)
SCALARS = st.one_of(
    st.sampled_from([{}, {"null_value": 0}, {"string_value": "NaN"}, {"string_value": "2020-02-29"}]),
    st.fixed_dictionaries({"string_value": TEXTS | st.text(min_size=130, max_size=140)}),
    st.fixed_dictionaries({"number_value": st.floats()}),
    st.fixed_dictionaries({"bool_value": st.booleans()}),
)
UNKNOWN_FIELD = b"\xf8\x01\x07"


@on_fiber
def test_any_value_in_any_column():
    rig = Rig()
    rig.ddl(f"CREATE TABLE Mix ({', '.join(f'c{n} {type_}' for n, type_ in enumerate(TYPES))}) PRIMARY KEY (c0)")
    layout, table = rig.database.layout, rig.database.schema.find_table("Mix")

    def outcome(read, *refusals):
        try:
            return repr(read())
        except refusals:
            return "refused"

    @given(st.lists(SCALARS, min_size=1, max_size=2), st.booleans(), st.booleans())
    def check(scalars, is_list, has_unknown_fields):
        for column in table.columns:
            request = spanner.CommitRequest(session="s")
            for _ in range(2):
                write = request.mutations.add(insert={"table": "Mix", "columns": [column.name]}).insert
                value = write.values.add().values.add(**({} if is_list else scalars[0]))
                for scalar in scalars if is_list else ():
                    value.list_value.values.add(**scalar)
                for message in (value, write.values[0], write, request.mutations[-1]) if has_unknown_fields else ():
                    message.MergeFromString(UNKNOWN_FIELD)
            mutations = mutations_from(request.SerializeToString(), 0x22, layout, {})
            found = outcome(lambda mutations=mutations: [each.values for each in mutations], FailedPrecondition)
            assert found == outcome(lambda c=column, v=value: [[(decoder(c.type)(v),)] * 2], *UNPARSABLE)

    check()
