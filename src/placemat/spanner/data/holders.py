"""Who among many holders of keys, such as transactions, may hold one of some keys."""

from typing import Any, Final, Generic, TypeVar, final

T = TypeVar("T")

Keys = dict[bytes, Any]

_FEW_KEYS: Final = 16
_MAX_LISTED_KEYS: Final = 1024


@final
class Holders(Generic[T]):
    """Keys that come a few at a time are listed, so a search need not ask every holder.

    Listing very many would cost more than it saves. Their holder is *broad*, as is one that holds a range, for which
    the keys are given as None. Every search finds the broad holders, and a broad search finds all.
    """

    def __init__(self) -> None:
        self._listed: dict[T, list[bytes]] = {}
        self._broad: dict[T, None] = {}
        self._by_key: dict[bytes, dict[T, None]] = {}

    def is_empty(self) -> bool:
        return len(self._listed) == 0

    def all(self) -> list[T]:
        return list(self._listed)

    def add(self, holder: T, keys: Keys | None) -> None:
        listed = self._listed.get(holder)
        if listed is None:
            listed = self._listed[holder] = []
        if keys is None or len(keys) > _FEW_KEYS or len(listed) > _MAX_LISTED_KEYS:
            self._broad[holder] = None
            return
        for key in keys:
            holders = self._by_key.get(key)
            if holders is None:
                self._by_key[key] = {holder: None}
                listed.append(key)
            elif holder not in holders:
                holders[holder] = None
                listed.append(key)

    def remove(self, holder: T) -> None:
        for key in self._listed[holder]:
            holders = self._by_key[key]
            if len(holders) == 1:
                del self._by_key[key]
            else:
                del holders[holder]
        del self._listed[holder]
        if holder in self._broad:
            del self._broad[holder]

    def of(self, keys: list[bytes] | None) -> list[T]:
        """Return at least those that hold one of the keys. A holder may come more than once."""
        if keys is None or len(keys) > _FEW_KEYS:
            return self.all()
        found = list(self._broad) if self._broad else []
        for key in keys:
            holders = self._by_key.get(key)
            if holders is not None:
                found += list(holders)
        return found
