import gc
import weakref

from placemat.spanner.access import rights_of
from placemat.spanner.query.tables import catalog_for
from tests.harness import on_fiber
from tests.spanner.rig import Rig


@on_fiber
def test_a_catalog_lasts_as_long_as_its_version_of_the_schema_and_no_longer():
    def catalog():
        layout = rig.database.layout
        return catalog_for(layout, "us-east4", rights=rights_of(layout, "Vet"))

    rig = Rig()
    rig.ddl("CREATE ROLE Vet")
    assert catalog() is catalog()
    first = weakref.ref(catalog())
    rig.ddl("CREATE INDEX ByName ON Pet (name)")
    gc.collect()
    assert first() is None
