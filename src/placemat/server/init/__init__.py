"""`--init`: makes what a set of files describes, through the same calls as any client.

All the files are read and checked first. Then whatever is missing is made. What cannot be told by looking at the
server, such as whether a statement has run or a file has been loaded, is noted in a journal in the catalog. So a second
run changes nothing, and a run that was cut short is carried on.
"""

from collections.abc import Iterable
from pathlib import Path

from placemat.client.channel import Caller
from placemat.rpc.control_requests import Settle
from placemat.rpc.local import LocalChannel
from placemat.rpc.router import Router
from placemat.server.init.bigtable import apply_bigtable
from placemat.server.init.journal import Journal
from placemat.server.init.reading import read_init
from placemat.server.init.spanner import apply_database, apply_instance
from placemat.storage.catalog import Catalog


def apply_init(paths: Iterable[Path], router: Router, catalog: Catalog) -> None:
    init = read_init(paths)
    caller, journal = Caller(LocalChannel(router)), Journal(catalog)
    for instance in init.spanner:
        apply_instance(caller, journal, instance)
    for database in init.databases.values():
        apply_database(caller, journal, database)
    for bigtable in init.bigtable:
        apply_bigtable(caller, journal, bigtable)
    if journal.has_loaded:
        caller.ask(Settle(), object)
