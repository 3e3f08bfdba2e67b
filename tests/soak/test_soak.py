from tests.soak.run import growth, soak
from tests.soak.server import Sample


def test_a_moment_of_the_long_load_finds_no_fault(tmp_path):
    assert soak(tmp_path, seconds=1.5, tick_seconds=0.75) == []


def test_the_verdict_allows_warming_up_and_a_sawtooth_but_not_a_slope():
    def samples(memory_mib_per_second):
        return [Sample(s, 200 + s * memory_mib_per_second, min(s, 500), 90, 100 + s % 300) for s in range(0, 1800, 5)]

    assert growth(samples(0)) == []
    assert growth(samples(0.03)) == ["memory_mib grew from 227 to 245."]
