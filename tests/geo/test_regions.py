import itertools

import pytest

from placemat.geo.regions import REGIONS, check_region, is_estimated, round_trip_ms
from placemat.geo.replicas import CONFIGS, is_multi_region
from placemat.runtime.errors import InvalidArgument


def test_measured_times_keep_their_direction():
    assert round_trip_ms("us-east4", "europe-west1") == 80
    assert round_trip_ms("us-central1", "asia-southeast1") == 205
    assert round_trip_ms("asia-southeast1", "us-central1") == 227
    assert not is_estimated("us-east4", "me-west1")


def test_an_unmeasured_region_is_estimated_near_its_neighbours():
    assert is_estimated("europe-west2", "us-east4")
    assert 70 < round_trip_ms("europe-west2", "us-east4") < 90
    assert 4 < round_trip_ms("europe-west2", "europe-west1") < 10
    # The straight line from London to Osaka would give about 135.
    assert 200 < round_trip_ms("europe-west2", "asia-northeast2") < 240


def test_leaving_a_region_always_costs_more_than_staying():
    for origin, destination in itertools.product(REGIONS, REGIONS):
        assert (0 < round_trip_ms(origin, destination) < 1) == (origin == destination)


@pytest.mark.parametrize(("name", "hint"), [("europe-west", "Did you mean europe-west"), ("", "such as europe-west1")])
def test_an_unknown_region_is_refused(name, hint):
    with pytest.raises(InvalidArgument, match=hint):
        check_region(name)
    with pytest.raises(InvalidArgument, match="Unknown region"):
        round_trip_ms("us-east1", name)


def test_configs_use_known_regions_and_are_of_the_kind_that_their_names_say():
    for name, replicas in CONFIGS.items():
        assert {*replicas.readable, *replicas.witnesses} <= set(REGIONS)
        assert is_multi_region(replicas) == (not name.startswith(("regional-", "dual-region-")))
    assert CONFIGS["emulator-config"] == CONFIGS["nam3"]


def test_a_witness_can_neither_lead_nor_hold_a_lease():
    with pytest.raises(InvalidArgument, match="default_leader"):
        CONFIGS["nam3"].with_options("us-central1", ())
    with pytest.raises(InvalidArgument, match="read_lease_regions"):
        CONFIGS["nam3"].with_options(None, ("us-central1",))
