"""The pile of one bucket of an exchange, whose blocks come in any order and may each hold runs of many tasks."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from mapducer.shuffle.runs import Merger, Parcel, Runs
from mapducer.storage.pairs import Block, Pairs
from mapducer.storage.spool import Entry, Pile
from mapducer.storage.workspace import Workspace

T = TypeVar("T")

_MOST_RANGES = 64
_SAMPLED_BLOCKS = 32


class BucketPile(Pile):
    """A block of one run is read as it is. Mixed blocks, of several runs, are merged where their tags overlap."""

    def __init__(self, space: Workspace) -> None:
        super().__init__(space.spool)
        self._space = space

    def add_run(self, block: Block, tag: int) -> None:
        self.add_parcel(Parcel(block.schema, block.rows, 1, block.body), tag, tag)

    def add_parcel(self, parcel: Parcel, tag: int, last_tag: int) -> None:
        self.entries.append(self._store(parcel, tag, last_tag))

    def _store(self, parcel: Parcel, tag: int, last_tag: int) -> Entry:
        schema, rows, runs, body = parcel
        return Entry(self.spool.put(body), rows, len(body), schema, tag, last_tag, runs)

    def __iter__(self) -> Iterator[Pairs]:
        return self._in_order(consume=False)

    def consume(self) -> Iterator[Pairs]:
        return self._in_order(consume=True)

    def _in_order(self, consume: bool) -> Iterator[Pairs]:
        clusters = {cluster[0].tag: cluster for cluster in self._clusters_that_fit()}
        starts = {entry.tag: start for start, cluster in clusters.items() for entry in cluster}
        ahead = sorted(self.entries, key=lambda entry: starts.get(entry.tag, entry.tag), reverse=True)
        if consume:
            self.entries = ahead

        def take(read: Callable[[Entry], T]) -> T:
            value, entry = read(ahead[-1]), ahead.pop()
            if consume:
                self.spool.delete(entry.block_id)
            return value

        while ahead:
            if ahead[-1].runs == 1:
                yield take(self.read)
                continue
            runs = Runs.merged([take(self._runs) for _ in clusters[starts[ahead[-1].tag]]])
            tags, bounds, done = runs.table["tag"], runs.row_bounds(), 0
            while done < len(tags):
                while ahead and ahead[-1].tag < tags[done]:
                    yield take(self.read)
                end = int(tags.searchsorted(ahead[-1].tag)) if ahead else len(tags)
                yield from runs.pairs[bounds[done] : bounds[end]].slices(self._space.budget.chunk)
                done = end

    def _parcel(self, entry: Entry) -> Parcel:
        return Parcel(entry.schema, entry.rows, entry.runs, self.spool.get(entry.block_id))

    def _runs(self, entry: Entry) -> Runs:
        return self._parcel(entry).to_runs()

    def _clusters_that_fit(self) -> list[list[Entry]]:
        """The mixed blocks, in groups whose tags do not overlap. One too big for memory is first rewritten."""
        limit = self._space.budget.bucket // 3
        while True:
            clusters = _clusters([entry for entry in self.entries if entry.runs > 1])
            too_big = [cluster for cluster in clusters if len(cluster) > 1 and _size(cluster) > limit]
            if not too_big:
                return clusters
            for cluster in too_big:
                self._distribute(cluster, limit)

    def _distribute(self, cluster: list[Entry], limit: int) -> None:
        """Replace blocks by others that each stay within one range of tags."""
        cuts = self._sample_cuts(cluster, min(_MOST_RANGES, 2 + 2 * _size(cluster) // limit))
        merger, written = Merger(limit), []
        try:
            for entry in cluster:
                for runs in merger.add(self._runs(entry)) + (merger.flush() if entry is cluster[-1] else []):
                    tags = runs.table["tag"]
                    bounds = sorted({0, *tags.searchsorted(cuts).tolist(), len(tags)})
                    for first, last, parcel in zip(bounds, bounds[1:], runs.parcels(bounds)):
                        written.append(self._store(parcel, int(tags[first]), int(tags[last - 1])))
                self._space.tick()
        except BaseException:
            self._delete(written)
            raise
        replaced = set(cluster)
        self.entries = [entry for entry in self.entries if entry not in replaced] + written
        self._delete(cluster)

    def _sample_cuts(self, cluster: list[Entry], ranges: int) -> Any:
        """Tags that share the rows out evenly. At least one falls inside a block, so each pass makes progress."""
        tables = [self._parcel(entry).table().copy() for entry in cluster[:: 1 + len(cluster) // _SAMPLED_BLOCKS]]
        table = np.sort(np.concatenate(tables), order="tag")
        ends = np.cumsum(table["rows"])
        places = ends.searchsorted(np.arange(1, ranges) * ends[-1] // ranges)
        return np.unique(np.append(table["tag"][places], tables[0]["tag"][-1]))

    def _delete(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self.spool.delete(entry.block_id)


def _size(cluster: Sequence[Entry]) -> int:
    return sum(map(attrgetter("size"), cluster))


def _clusters(entries: list[Entry]) -> list[list[Entry]]:
    clusters: list[list[Entry]] = []
    reach = 0
    for entry in sorted(entries, key=attrgetter("tag")):
        if not clusters or entry.tag > reach:
            clusters.append([])
            reach = entry.last_tag
        clusters[-1].append(entry)
        reach = max(reach, entry.last_tag)
    return clusters
