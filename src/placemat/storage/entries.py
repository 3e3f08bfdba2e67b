"""Index upkeep, as the difference between a row's entries before and after a change."""

from placemat.storage.store import Batch


def write_difference(batch: Batch, before: dict[bytes, bytes], after: dict[bytes, bytes]) -> None:
    """Add the writes that turn `before` into `after`. An absent row has none; an unchanged entry is left alone."""
    for key in before:
        if key not in after:
            batch.delete(key)
    for key, value in after.items():
        if before.get(key) != value:
            batch.put(key, value)
