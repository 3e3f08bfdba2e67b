"""Who among many holders of keys, such as transactions, may hold one of some keys."""

from typing import Any, Final, Generic, TypeVar, final

T = TypeVar("T")

Keys = dict[bytes, Any]

_FEW_KEYS: Final = 16
_MAX_LISTED: Final = 1024


@final
class Holders(Generic[T]):
    """Holders are listed under what they hold, so a search need not ask each of them.

    A range is listed under its *stem*, the bytes that all its keys begin with. Listing very many keys or ranges would
    cost more than it saves, so their holder goes under the empty stem, where every search finds it.
    """

    def __init__(self) -> None:
        self._keys_of: dict[T, list[bytes]] = {}
        self._stems_of: dict[T, list[bytes]] = {}
        self._by_key: dict[bytes, dict[T, None]] = {}
        self._by_length_and_stem: dict[int, dict[bytes, dict[T, None]]] = {}

    def is_empty(self) -> bool:
        return len(self._keys_of) == 0

    def all(self) -> list[T]:
        return list(self._keys_of)

    def add(self, holder: T, keys: Keys) -> None:
        listed = self._keys_of.get(holder)
        if listed is None:
            listed = self._keys_of[holder] = []
        if len(keys) > _FEW_KEYS or len(listed) > _MAX_LISTED:
            self._add_stem(holder, b"")
            return
        for key in keys:
            if _enter(self._by_key, key, holder):
                listed.append(key)

    def add_range(self, holder: T, start: bytes, end: bytes) -> None:
        self._keys_of.setdefault(holder, [])
        shared, most = 0, min(len(start), len(end))
        while shared < most and start[shared] == end[shared]:
            shared += 1
        self._add_stem(holder, start[:shared])

    def remove(self, holder: T) -> None:
        for key in self._keys_of[holder]:
            _leave(self._by_key, key, holder)
        del self._keys_of[holder]
        if holder in self._stems_of:
            for stem in self._stems_of.pop(holder):
                by_stem = self._by_length_and_stem[len(stem)]
                _leave(by_stem, stem, holder)
                if not by_stem:
                    del self._by_length_and_stem[len(stem)]

    def of(self, keys: list[bytes]) -> list[T]:
        """Return at least those that hold one of the keys. A holder may come more than once."""
        if len(keys) * (1 + len(self._by_length_and_stem)) > len(self._keys_of) + _FEW_KEYS:
            return self.all()
        found: list[T] = []
        for key in keys:
            if key in self._by_key:
                found += list(self._by_key[key])
        for length, by_stem in self._by_length_and_stem.items():
            for stem in {key[:length]: None for key in keys}:
                if stem in by_stem:
                    found += list(by_stem[stem])
        return found

    def _add_stem(self, holder: T, stem: bytes) -> None:
        listed = self._stems_of.setdefault(holder, [])
        if len(listed) > _MAX_LISTED:
            stem = b""
        if _enter(self._by_length_and_stem.setdefault(len(stem), {}), stem, holder):
            listed.append(stem)


def _enter(listing: dict[bytes, dict[T, None]], heading: bytes, holder: T) -> bool:
    """Return whether the holder is new under this heading."""
    holders = listing.get(heading)
    if holders is None:
        listing[heading] = {holder: None}
        return True
    is_new = holder not in holders
    holders[holder] = None
    return is_new


def _leave(listing: dict[bytes, dict[T, None]], heading: bytes, holder: T) -> None:
    holders = listing[heading]
    if len(holders) == 1:
        del listing[heading]
    else:
        del holders[holder]
