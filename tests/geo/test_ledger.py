"""Every expected value is worked out by hand from the round-trip table."""

import pytest

from placemat.geo.ledger import Ledger, ReadMode
from placemat.geo.replicas import CONFIGS
from placemat.geo.trips import Site

NAM3 = Site("default", CONFIGS["nam3"])
NAM3_LED_FROM_CAROLINA = Site("default", CONFIGS["nam3"].with_options("us-east1", ()))
BELGIUM = Site("europe", CONFIGS["regional-europe-west1"])
TAIWAN = Site("asia", CONFIGS["regional-asia-east1"])
WORLD = Site("default", CONFIGS["nam-eur-asia1"])
LEASED = Site("default", CONFIGS["nam-eur-asia1"].with_options(None, ("europe-west1", "asia-east1")))


@pytest.mark.parametrize(
    ("caller", "site", "stale", "strong", "locking"),
    [
        ("europe-west1", BELGIUM, 0.3, 0.3, 0.3),
        ("europe-west1", NAM3, 80, 80, 80),
        ("europe-west1", NAM3_LED_FROM_CAROLINA, 80, 80 + 11, 91),
        ("us-east1", NAM3, 0.2, 0.2 + 11, 11),
        ("us-central1", NAM3, 23, 23, 23),  # The witness there serves no reads.
        ("europe-west1", WORLD, 0.3, 0.3 + 103, 103),
        ("europe-west3", LEASED, 7.5, 7.5, 109),
    ],
)
def test_reads(caller, site, stale, strong, locking):
    for mode, expected in zip(ReadMode, (stale, strong, locking), strict=True):
        ledger = Ledger(caller)
        ledger.read(mode, site)
        assert ledger.network_ms == pytest.approx(expected)


@pytest.mark.parametrize(
    ("caller", "sites", "expected"),
    [
        ("europe-west1", [], 0),
        ("europe-west1", [BELGIUM], 0.3 + 1),
        ("europe-west1", [BELGIUM, BELGIUM], 0.3 + 1),
        ("europe-west1", [NAM3], 80 + 11),
        ("us-central1", [WORLD], 0.4 + 8.9),
        ("us-central1", [LEASED], 0.4 + 8.9 + 155),
        ("europe-west1", [NAM3, BELGIUM], 0.3 + 1 + 80 + 11),
        ("europe-west1", [NAM3, BELGIUM, TAIWAN], 0.3 + 1 + 213 + 1),
        ("us-west1", [TAIWAN, BELGIUM, NAM3], 55 + 11 + 173 + 1),
    ],
)
def test_commits(caller, sites, expected):
    ledger = Ledger(caller)
    ledger.commit(sites)
    assert ledger.network_ms == pytest.approx(expected)
    assert ledger.partitions == sorted({site.partition for site in sites})


def test_steps_add_and_the_sites_of_one_step_count_the_slowest():
    ledger = Ledger("europe-west1")
    ledger.read(ReadMode.STRONG, BELGIUM)
    ledger.read(ReadMode.STRONG, NAM3, TAIWAN)
    assert ledger.trailers() == ((b"placemat-network-ms", b"213.3"), (b"placemat-partitions", b"asia,default,europe"))


def test_a_plain_trip_touches_no_partition():
    ledger = Ledger("asia-east1")
    ledger.trip("us-west1")
    assert (ledger.network_ms, ledger.partitions) == (119, [])
