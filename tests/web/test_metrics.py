import sys

from prometheus_client.parser import text_string_to_metric_families

from tests.web.site import FREIGHT, PARCELS


def scrape(site):
    """Return a function that sums the samples of one name that have the given labels."""
    samples = [
        sample for family in text_string_to_metric_families(site.get("/metrics").text) for sample in family.samples
    ]
    return lambda name, **labels: sum(
        sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
    )


def test_calls_lag_and_sizes_are_reported(site, server):
    site.add_freight()
    for table in ("parcels", "parcels", "absent"):
        site.get(f"/v2/{FREIGHT}/tables/{table}")
    server.isolate("freight-eu")
    server.pause("weights")
    site.set_cells([("late", "grams", "1", 1000)])
    server.advance_clock(60)

    total = scrape(site)
    assert total("placemat_calls_total", method="GetTable", status="OK") == 2
    assert total("placemat_calls_total", method="GetTable", status="NOT_FOUND") == 1
    assert total("placemat_calls_total", method="CreateTable", status="OK") == 1  # This one came over gRPC.
    assert total("placemat_call_duration_seconds_bucket", method="GetTable", le="+Inf") == 3
    assert total("placemat_call_duration_seconds_sum", method="GetTable") > 0
    assert total("placemat_view_rows", view=f"{FREIGHT}/materializedViews/weights") == 2
    assert total("placemat_view_lag_seconds") >= 60
    assert total("placemat_replication_lag_seconds", table=PARCELS) >= 60
    assert total("placemat_store_size_bytes") > 0
    assert total("process_resident_memory_bytes") > 0 or sys.platform != "linux"

    server.clear_faults()
    server.settle()
    assert scrape(site)("placemat_replication_lag_seconds") == 0
