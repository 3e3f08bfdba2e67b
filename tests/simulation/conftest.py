import pytest

from placemat.storage.sqlite import folder
from tests.simulation import power


@pytest.fixture
def powered(tmp_path, monkeypatch):
    """The path for a `PoweredDisk`, which is also told when its folder is synced."""
    monkeypatch.setattr(folder, "sync_folder", power.sync_folder)
    return tmp_path / "data"
