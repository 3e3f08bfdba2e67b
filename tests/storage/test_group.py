from functools import partial
from random import Random

import pytest

from placemat.runtime import fibers
from placemat.storage.group import GroupCommit
from tests.simulation.virtual import VirtualLoop


def group_sizes(callers, away_seconds=0.0005):
    """Each caller comes back a moment after its release, and a write takes 5 ms."""
    loop, sizes = VirtualLoop(Random(1)), []

    def write(group):
        sizes.append(len(group))
        loop.pause(0.005)

    def call(commits, number):
        loop.pause(0.001 * (number % 2))
        for _ in range(20):
            commits.submit(number)
            loop.pause(away_seconds)

    def main():
        commits = GroupCommit(write, gathers=True)
        fibers.gather([partial(call, commits, number) for number in range(callers)])

    loop.run(main)
    return sizes


@pytest.mark.parametrize("callers", [4, 16])
def test_a_crowd_comes_to_share_each_write(callers):
    assert set(group_sizes(callers)[2:-2]) == {callers}


def test_a_slow_disk_waits_longer_for_a_crowd_to_come_back():
    assert set(group_sizes(16, away_seconds=0.004)[2:-2]) == {16}


def test_two_callers_do_not_wait_for_each_other():
    assert set(group_sizes(2)) == {1}
