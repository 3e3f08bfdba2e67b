"""Answers any call on any server: from a tenant here, as a guest of another server, or by passing it on.

Another server's calls come under a path of their own, and are never passed on again.
"""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from placemat.rpc.call import Call, Header
from placemat.rpc.control import Control
from placemat.rpc.control_requests import CONTROL_SERVICE, method_path
from placemat.rpc.peer import NotDelivered, Peer
from placemat.rpc.router import Method, Router
from placemat.rpc.sharing import GoHome, Others
from placemat.runtime import fibers
from placemat.runtime.errors import StatusError
from placemat.server.fleet import subjects
from placemat.server.fleet.homes import NO_INSTANCE, Homes, Tenant
from placemat.storage.catalog import Catalog
from placemat.storage.postgres.servers import Server
from placemat.storage.postgres.stores import PostgresStores

T = TypeVar("T")
Build = Callable[[Others, Router, Control, Catalog], None]
