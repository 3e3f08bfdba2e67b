import pytest
from google.api_core import exceptions
from google.cloud import spanner

from tests.bigtable.clients import PROJECT, Clients

NAME = f"projects/{PROJECT}/instances/namesake"


def test_deleting_an_instance_leaves_the_operations_of_the_other_products_namesake(server):
    spanners = spanner.Client(PROJECT).instance("namesake", "emulator-config").create().operation
    with Clients() as bigtable:
        clusters = {"namesake-c1": {"location": f"projects/{PROJECT}/locations/us-east4-a", "serve_nodes": 1}}
        bigtables = bigtable.instances.create_instance(
            parent=f"projects/{PROJECT}", instance_id="namesake", instance={"display_name": "Same"}, clusters=clusters
        ).operation
        operations = bigtable.tables.transport.operations_client
        assert [each.name for each in operations.list_operations(NAME, "")] == [spanners.name, bigtables.name]

        bigtable.instances.delete_instance(name=NAME)
        assert operations.get_operation(spanners.name).done
        with pytest.raises(exceptions.NotFound):
            operations.get_operation(bigtables.name)
