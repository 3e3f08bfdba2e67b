"""Instance configs: Google's, which every project has, and custom ones, which add read-only replicas to one of those.

A config's replicas never change, so an open partition has no need to watch its config.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from placemat.geo.replicas import CONFIGS, EMULATOR_CONFIG, ReplicaSet
from placemat.runtime.clock import Clock
from placemat.runtime.errors import Aborted, AlreadyExists, FailedPrecondition, InvalidArgument, NotFound
from placemat.spanner.admin import names
from placemat.spanner.admin.changes import Change
from placemat.spanner.admin.labels import check_labels
from placemat.storage.catalog import Catalog

MAX_CUSTOM_CONFIGS = 100
"""In a project."""


class Config(Struct, frozen=True):
    name: str
    base: str
    """A key of `CONFIGS`. Each of Google's configs is its own base."""
    display_name: str
    added_regions: tuple[str, ...] = ()
    """The region of each read-only replica that the base lacks."""
    labels: dict[str, str] = {}
    update_micros: int = 0
    uses: int = 0
    """Counts the instances and partitions made with it, so that making one conflicts with deleting the config."""

    @property
    def is_custom(self) -> bool:
        return self.base != names.short_id(self.name)

    @property
    def replicas(self) -> ReplicaSet:
        base = CONFIGS[self.base]
        return replace(base, read_only=base.read_only + self.added_regions)

    @property
    def etag(self) -> str:
        return f"{self.update_micros:x}" if self.is_custom else ""


class Configs:
    def __init__(self, catalog: Catalog, clock: Clock) -> None:
        self._clock = clock
        self._custom = catalog.records("spanner config", Config)

    def get(self, name: str) -> Config:
        short_id = names.short_id(names.check(name, names.CONFIG))
        if short_id in CONFIGS:
            return Config(name, short_id, short_id)
        if config := self._custom.get(name):
            return config
        raise NotFound(f"Instance config not found: {name}. Examples are nam3, eur3 and regional-europe-west1.")

    def use(self, change: Change, name: str) -> None:
        if (config := self._custom.hold(change.batch, name)) is not None:
            self._custom.put(change.batch, name, replace(config, uses=config.uses + 1))
        else:
            self.get(name)

    def get_custom(self, change: Change, name: str, etag: str) -> Config:
        """Return a config that is about to be updated or deleted. It is in no instance, so any server may do that."""
        self._custom.hold(change.batch, name)
        config = self.get(name)
        if not config.is_custom:
            raise InvalidArgument(f"{name} is managed by Google. Only a custom config can be updated or deleted.")
        if etag and etag != config.etag:
            raise Aborted(f"Instance config {name} has changed since that etag was read.")
        return config

    def under(self, project: str, after: str = "") -> Iterator[tuple[str, Config]]:
        """Yield Google's configs and then the project's own, each with a key that sorts in that order."""
        prefix = names.config(names.check(project, names.PROJECT), "")
        # Scripts written for Google's emulator take the first config, so that one leads.
        for rank, short_id in enumerate([EMULATOR_CONFIG, *sorted(CONFIGS.keys() - {EMULATOR_CONFIG})]):
            if (key := f"{rank:03d}") > after:
                yield key, self.get(prefix + short_id)
        yield from self._custom.items(prefix, after)

    def create(self, change: Change, config: Config) -> Config:
        if self._custom.hold(change.batch, config.name):
            raise AlreadyExists(f"Instance config already exists: {config.name}")
        if len(list(self._custom.items(names.config(names.project(config.name), "")))) >= MAX_CUSTOM_CONFIGS:
            raise FailedPrecondition(f"Too many custom instance configs: the limit is {MAX_CUSTOM_CONFIGS}.")
        return self._put(change, config)

    def update(self, change: Change, name: str, etag: str, fields: Mapping[str, Any]) -> Config:
        return self._put(change, replace(self.get_custom(change, name, etag), **fields))

    def delete(self, change: Change, config: Config) -> None:
        """No instance or partition may be using it."""
        self._custom.delete(change.batch, config.name)

    def _put(self, change: Change, config: Config) -> Config:
        check_labels(config.labels)
        # The time is also the etag, so it moves on even if the clock does not.
        config = replace(config, update_micros=max(self._clock.now_micros(), config.update_micros + 1))
        self._custom.put(change.batch, config.name, config)
        return config
