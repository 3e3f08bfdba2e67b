"""The whole server under crashes, power cuts, failing stores and clock steps.

PLACEMAT_SEEDS=5000 runs more seeds, and PLACEMAT_SEEDS=4711:4712 replays one.
"""

import os
from functools import partial

import pytest

from placemat.runtime import fibers
from placemat.runtime.errors import StatusError
from placemat.storage.archive import from_frames, to_frames
from placemat.storage.moving import Source, copy_into, finish_copy
from placemat.storage.persistence import persist
from placemat.storage.two_phase import TwoPhaseCommit
from tests.simulation.power import PoweredDisk
from tests.simulation.world import Simulation, fill


def seeds(usual_count):
    return range(*map(int, os.environ.get("PLACEMAT_SEEDS", str(usual_count)).split(":")))


def with_power_cuts(seed, folder, disk_type=PoweredDisk, simulation_type=Simulation):
    def new_disk(loop, contents):
        disk = disk_type(folder, loop.random)
        fill(disk.stores(), contents)
        return disk

    return simulation_type(seed, new_disk, disk_steps_per_life=400)


def run_seeds(simulate):
    for seed in range(200):
        simulate(seed).run()


@pytest.mark.parametrize("seed", seeds(24))
def test_crashes_lose_no_acknowledged_write_and_halve_none(seed):
    Simulation(seed).run()


@pytest.mark.parametrize("seed", seeds(6))
def test_power_cuts_lose_no_acknowledged_write_and_halve_none(seed, powered):
    with_power_cuts(seed, powered).run()


class BackedUp(Simulation):
    """In place of each crash, a backup is taken amid the calls, and the next life starts on what is restored."""

    def take_next_disk(self, disk, stores):
        def back_up():
            with stores.frozen() as frozen:
                self.next_disk = self.next_disk or PoweredDisk(disk.new_folder(), disk.random)
                disk.read_failure_rate, restored = 0, self.next_disk.stores()
                fibers.sleep(0.2)  # The background jobs go on writing.
                frames = to_frames([Source(store.name, "", store.pages()) for store in frozen])
                copy_into(restored, from_frames(frames, "The backup"), lambda *_: None)
            finish_copy(restored)
            restored.close()

        def end_life():
            try:
                self.life_ended.set_result(persist("The backup", back_up))
            except Exception as error:
                self.life_ended.set_error(error)

        self.scheduler.spawn(end_life)


@pytest.mark.parametrize("seed", seeds(3))
def test_a_backup_holds_every_write_acknowledged_before_it_and_half_of_none(seed, powered):
    with_power_cuts(seed, powered, simulation_type=BackedUp).run()


def test_a_seed_replays_exactly():
    first, again, other = (Simulation(seed).run().trace for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("suffix", [".sqlite-wal", ".sqlite"])
def test_the_power_cuts_notice_a_sync_that_is_left_out(powered, suffix):
    class Careless(PoweredDisk):
        def syncs(self, file_name):
            return not file_name.endswith(suffix)

    with pytest.raises((AssertionError, StatusError)):
        run_seeds(partial(with_power_cuts, folder=powered, disk_type=Careless))


def test_the_crashes_notice_if_commits_across_stores_are_not_recovered(monkeypatch):
    monkeypatch.setattr(TwoPhaseCommit, "recover", lambda *_: None)
    with pytest.raises(AssertionError, match=r"Half of a transfer|differs|missing"):
        run_seeds(Simulation)
