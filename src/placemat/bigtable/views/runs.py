"""What a view has saved: a log-structured merge tree, laid over the store.

An index scatters its entries, and a B-tree rewrites a page for each scattered key. So a save changes nothing in place.
It adds a *run* to each section: sorted keys, packed in `parts`. A read consults the runs of one section, and the newest
that has a key decides. To keep them few, the newest runs are merged once they outweigh the one before them.
A long merge breaks off now and then for short ones, of the runs that have been saved meanwhile.

Parts are written over several commits, in which they belong to no run. One last commit puts them in theirs, and takes
out those that they replace. So a save or a merge is all or nothing, and whatever is in no run can be deleted.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final, final

from placemat.bigtable.views.layout import ENTRIES
from placemat.bigtable.views.merging import merged, overlaid, within
from placemat.bigtable.views.parts import NO_RUN, RECORDS, Block, Chunk, Packer, Part, read_blocks, recorded_part
from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss
from placemat.storage.keys import prefix_end, successor
from placemat.storage.store import Batch, Page, Store, page_of, pages

_COMMIT_BYTES: Final = 4 << 20
_KEYS_PER_BLOCK: Final = 64  # Roughly. A scan that reads too few blocks just gives a short page.
_MAX_BLOCKS_PER_SCAN: Final = 16

# A large run waits for three times its keys, so a key is rewritten once each time the view grows fourfold. Smaller ones
# are cheap to merge and cost a read as much, so they wait for less. Deleted keys weigh more, as merging frees space.
_TINY_RUN_KEYS: Final = 512
_LARGE_RUN_KEYS: Final = 32_768
_LARGE_RUN_RATIO: Final = 3
_DELETED_KEY_WEIGHT: Final = 6
# A merge gives way only to one that is this much smaller, so that they nest but a few deep.
_NESTED_MERGE_RATIO: Final = 4


@final
class _Run:
    """Its parts are in order, and separate. A newer run has a higher number."""

    def __init__(self, number: int, parts: list[Part]) -> None:
        self.number = number
        self.parts = sorted(parts, key=_start_of)
        self.key_count: int = sum([part.key_count for part in parts])
        self.weight: int = self.key_count + (_DELETED_KEY_WEIGHT - 1) * sum([part.deleted_count for part in parts])
        self._starts = [part.start for part in self.parts]
        self._ends = [part.end for part in self.parts]

    def places(self, start: bytes, end: bytes) -> range:
        """Those of the parts that reach into a range."""
        return range(bisect_right(self._ends, start), bisect_left(self._starts, end))

    def blocks(self, start: bytes, end: bytes, reverse: bool, limit: int) -> list[Block]:
        places = self.places(start, end)
        found: list[Block] = []
        for place in places[::-1] if reverse else places:
            found += self.parts[place].blocks(start, end, reverse, limit - len(found))
            if len(found) == limit:
                break
        return found


@final
class Runs:
    """The keys of one call share their first byte, which is their section. One `add` may run beside one `merge`."""

    def __init__(self, store: Store, prefix: bytes) -> None:
        self._store = store
        self._prefix = prefix
        self._merges_all = False
        self._has_added = False
        self._next_number: int = 0
        self._unused: list[Part] = []
        # Each list is oldest first, and is replaced rather than changed.
        self._sections: dict[int, list[_Run]] = {}
        found: dict[tuple[int, int], list[Part]] = {}
        for entries in pages(store, prefix + RECORDS, prefix_end(prefix + RECORDS)):
            for key, record in entries:
                part, run = recorded_part(store, prefix, key, record)
                self._next_number = part.number + 1
                if run == NO_RUN:
                    self._unused.append(part)
                else:
                    found.setdefault((part.start[0], run), []).append(part)
        for section, run in sorted(found):
            self._sections.setdefault(section, []).append(_Run(run, found[section, run]))

    def find(self, keys: list[bytes]) -> dict[bytes, bytes | None]:
        """Return the value of each key that some run has."""
        while True:
            runs = self._sections.get(keys[0][0])
            try:
                return _find(runs or [], sorted(keys))
            except DataLoss:
                if runs is self._sections.get(keys[0][0]):  # Otherwise a merge has overtaken the read.
                    raise

    def scan(self, start: bytes, end: bytes, reverse: bool, limit: int, max_bytes: int) -> Page:
        while True:
            runs = self._sections.get(start[0])
            try:
                return self._scan(runs or [], start, end, reverse, limit, max_bytes)
            except DataLoss:
                if runs is self._sections.get(start[0]):
                    raise

    def add(self, changes: dict[int, Iterator[Chunk]], commit: Callable[[Batch], None]) -> None:
        """Add a run to some sections. `commit` commits the batch on which they all hang."""
        output = _Output(self._store, self._new_part)
        added: dict[int, _Run] = {}
        try:
            for section, chunks in changes.items():
                runs = self._sections.get(section)
                added[section] = _Run(runs[-1].number + 1 if runs else 0, output.pack(chunks, not runs))
            commit(output.finish(list(added.values())))
        except BaseException:
            self._unused += output.written
            raise
        for section, run in added.items():
            self._replace(section, [], run)
        self._has_added = True

    @property
    def needs_merging(self) -> bool:
        return bool(self._unused) or any(_due(runs, self._merges_all) for runs in self._sections.values())

    def merge_all_next(self) -> None:
        """Have the next merge leave one run in each section."""
        self._merges_all = any(len(runs) > 1 for runs in self._sections.values())

    def merge(self) -> None:
        """Merge the runs that are due, and delete the parts that are in none."""
        due = {section: _due(runs, self._merges_all) for section, runs in self._sections.items()}
        self._merges_all = False
        self._carry_out(due, {})

    def forget(self) -> None:
        self._sections, self._unused = {}, []

    def _carry_out(self, due: dict[int, list[_Run]], busy: dict[int, int]) -> None:
        """`busy` has the number of the newest run, in each section, that a merge under way has taken."""
        taken = busy | {section: runs[-1].number for section, runs in due.items() if runs}
        key_count = sum([run.key_count for runs in due.values() for run in runs])
        give_way = partial(self._merge_newer, taken, key_count // _NESTED_MERGE_RATIO)
        output = _Output(self._store, self._new_part)
        made: dict[int, _Run] = {}
        replaced: list[Part] = []
        try:
            for section, runs in due.items():
                if runs:
                    made[section] = _merge(runs, runs[0] is self._sections[section][0], output, replaced, give_way)
            for part in replaced:  # Reads go on using them until a moment after this commit.
                part.record(output.batch, NO_RUN)
            self._store.commit(output.finish(list(made.values())))
        except BaseException:
            self._unused += output.written
            raise
        for section, run in made.items():
            self._replace(section, due[section], run)
        self._unused += replaced
        self._delete_unused()

    def _merge_newer(self, busy: dict[int, int], max_keys: int) -> None:
        if self._has_added:
            self._has_added = False
            share = max_keys // max(len(self._sections), 1)
            due = {
                section: _due(_newest(runs, busy.get(section, -1), share), False)
                for section, runs in self._sections.items()
            }
            if any(due.values()):
                self._carry_out(due, busy)

    def _scan(self, runs: list[_Run], start: bytes, end: bytes, reverse: bool, limit: int, max_bytes: int) -> Page:
        # Beyond the block in which each run meets the range, only the nearest few of all are read.
        further = min(limit // _KEYS_PER_BLOCK, _MAX_BLOCKS_PER_SCAN) + 1
        blocks: list[Block] = []
        for run in runs:
            blocks += run.blocks(start, end, reverse, further + 2)
        rest: bytes | None = None
        if len(blocks) > further:
            edges = [block[1] if reverse else block[0] for block in blocks]
            edges = sorted([edge for edge in edges if start < edge < end], reverse=reverse)
            if len(edges) > further:
                rest = edges[further]
                start, end = (rest, end) if reverse else (start, rest)
                blocks = [block for block in blocks if block[0] < end and start < block[1]]
        if not blocks:
            return Page([], rest)
        chunks = read_blocks(self._store, [block[2] for block in blocks])
        keys, values = overlaid([within(chunk, start, end) for chunk in chunks])
        if reverse:
            keys, values = keys[::-1], values[::-1]
        return page_of(keys, values, rest, reverse, limit, max_bytes)

    def _new_part(self) -> Part:
        self._next_number += 1
        return Part(self._store, self._prefix, self._next_number - 1)

    def _replace(self, section: int, old: list[_Run], new: _Run) -> None:
        runs = [run for run in self._sections.get(section, []) if run not in old]
        self._sections[section] = sorted([*runs, new] if new.parts else runs, key=_number_of)

    def _delete_unused(self) -> None:
        while self._unused:
            fibers.checkpoint()
            batch, count, size_bytes = Batch(), 0, 0
            while count < len(self._unused) and size_bytes < _COMMIT_BYTES:
                self._unused[count].delete(batch)
                size_bytes += self._unused[count].size_bytes
                count += 1
            self._store.commit(batch)
            del self._unused[:count]


@final
class _Output:
    """New parts on their way to the store. The last batch, which `finish` returns, is for the caller to commit."""

    def __init__(self, store: Store, new_part: Callable[[], Part]) -> None:
        self.batch = Batch()
        self.written: list[Part] = []
        self._store = store
        self._new_part = new_part
        self._batch_bytes: int = 0

    def pack(self, chunks: Iterator[Chunk], is_oldest: bool) -> list[Part]:
        """Nothing lies under a section's oldest run, so that has no need of deleted keys."""
        first = len(self.written)
        packer: Packer | None = None
        for keys, values in chunks:
            for index, key in enumerate(keys):
                value = values[index]
                if value is not None or not is_oldest:
                    if packer is None:
                        packer = self._start_part(key)
                    if packer.add(key, value):
                        self._end_part(packer)
                        packer = None
        if packer is not None:
            self._end_part(packer)
        return self.written[first:]

    def finish(self, runs: list[_Run]) -> Batch:
        for run in runs:
            for part in run.parts:
                part.record(self.batch, run.number)
        return self.batch

    def _start_part(self, key: bytes) -> Packer:
        if self._batch_bytes > _COMMIT_BYTES:
            self._store.commit(self.batch)
            self.batch, self._batch_bytes = Batch(), 0
        return Packer(self._new_part(), self.batch, not key.startswith(ENTRIES))

    def _end_part(self, packer: Packer) -> None:
        self.written.append(packer.finish())
        self._batch_bytes += packer.part.size_bytes


def _find(runs: list[_Run], keys: list[bytes]) -> dict[bytes, bytes | None]:
    found: dict[bytes, bytes | None] = {}
    for run in reversed(runs):
        count = len(found)
        for place in run.places(keys[0], successor(keys[-1])):
            part = run.parts[place]
            covered = keys[bisect_left(keys, part.start) : bisect_left(keys, part.end)]
            if covered:
                part.find(covered, found)
        if len(found) > count:
            keys = [key for key in keys if key not in found]
            if not keys:
                break
    return found


def _due(runs: list[_Run], merges_all: bool) -> list[_Run]:
    """The newest few runs of a section, if it is time to merge them."""
    if merges_all and len(runs) > 1:
        return runs
    first, weight = len(runs), 0
    for place in range(len(runs) - 2, -1, -1):
        weight += runs[place + 1].weight
        count = runs[place].key_count
        if count <= _TINY_RUN_KEYS or weight >= count * (_LARGE_RUN_RATIO if count >= _LARGE_RUN_KEYS else 1):
            first = place
    return runs[first:]


def _newest(runs: list[_Run], after_number: int, max_keys: int) -> list[_Run]:
    first = len(runs)
    while first and runs[first - 1].number > after_number and runs[first - 1].key_count <= max_keys:
        first -= 1
        max_keys -= runs[first].key_count
    return runs[first:]


def _merge(
    runs: list[_Run], is_oldest: bool, output: _Output, replaced: list[Part], give_way: Callable[[], None]
) -> _Run:
    """A part that no other overlaps is kept as it is, so keys that arrive in order are written only once."""
    parts = sorted([part for run in runs for part in run.parts], key=_start_of)
    kept: list[Part] = []
    stretches: list[set[Part]] = [set()]
    reach = b""
    for place, part in enumerate(parts):
        is_alone = reach <= part.start and (place == len(parts) - 1 or part.end <= parts[place + 1].start)
        reach = max(reach, part.end)
        if is_alone and not part.is_small and not (is_oldest and part.deleted_count):
            kept.append(part)
            stretches.append(set())
        else:
            stretches[-1].add(part)
            replaced.append(part)
    for stretch in stretches:
        if stretch:
            sources = [_chunks([part for part in run.parts if part in stretch], give_way) for run in runs]
            kept += output.pack(merged(sources), is_oldest)
    return _Run(runs[-1].number, kept)


def _chunks(parts: list[Part], give_way: Callable[[], None]) -> Iterator[Chunk]:
    for part in parts:
        for chunk in part.chunks():
            yield chunk
            give_way()


def _start_of(part: Part) -> bytes:
    return part.start


def _number_of(run: _Run) -> int:
    return run.number
