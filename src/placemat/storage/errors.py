"""The ways in which a store refuses a commit."""

from placemat.runtime.errors import Aborted, Unavailable


class ConditionFailed(Aborted):
    """A batch expected a key to hold something else, so none of it was applied."""


class StoreClosed(Unavailable):
    """The store was removed, along with whatever it held."""
