import pytest

from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from placemat.sql.protos.bundle import Bundle
from placemat.sql.types import STRING, array_of, enum_named, proto_named
from tests.scripts import find_scripts, run_script
from tests.sql.engine.cases import run_case
from tests.sql.protos.shop import DESCRIPTORS, shop


@pytest.mark.parametrize("path", find_scripts(__file__), ids=lambda path: path.stem)
def test_script(path):
    engine, catalog = Engine(Dialect.SPANNER, Clock()), shop()
    run_script(path, lambda text: run_case(engine, catalog, text))


@pytest.mark.parametrize(
    ("descriptors", "name", "complaint"),
    [
        (b"\xff", "shop.Item", "not a valid FileDescriptorSet"),
        (DESCRIPTORS.replace(b"\n\nitem.proto", b"\n\nelse.proto"), "shop.Item", "not a valid FileDescriptorSet"),
        (DESCRIPTORS, "shop.item", "no message or enum named shop.item"),
        (DESCRIPTORS, "shop.Item.name", "no message or enum named shop.Item.name"),
    ],
    ids=["garbage", "missing import", "wrong case", "a field"],
)
def test_bundle_refuses(descriptors, name, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        Bundle(descriptors, [name])


def test_parameter_must_have_a_type_that_the_bundle_defines():
    engine = Engine(Dialect.SPANNER, Clock())
    query = engine.prepare("SELECT @p.width", shop(), {"p": proto_named("shop.Box")})
    assert list(query.run([b"\x08\x02"])) == [[(2,)]]
    with pytest.raises(InvalidArgument, match=r"Type not found: shop\.Box"):
        engine.prepare("SELECT @p", shop(), {"p": array_of(enum_named("shop.Box"))})


def test_stored_expression_reads_the_bundle_and_gives_braces_their_type():
    engine = Engine(Dialect.SPANNER, Clock())
    assert engine.prepare_scalar("{width: 2}", [], proto_named("shop.Box"), shop()).type == proto_named("shop.Box")
    assert engine.prepare_scalar("CAST(CAST(7 AS shop.Size) AS STRING)", [], None, shop()).type == STRING
