"""A `mapducer()` job as each rank runs it: files → mapfunc → shuffle → reducefunc → lines → part."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from mapducer.api.function.plan import Functions, Plan
from mapducer.base import tally
from mapducer.io import lines, part_files, splits
from mapducer.io.output_folder import OutputFolder
from mapducer.runtime.job import Job
from mapducer.runtime.journal import Journal, Produce
from mapducer.runtime.schedule import Task
from mapducer.runtime.shuffle import Router, Shuffle
from mapducer.runtime.worker import Worker
from mapducer.shuffle.aggregate import Aggregator, Combiner
from mapducer.shuffle.builtin_reducers import BUILTIN_REDUCERS
from mapducer.shuffle.group import groups
from mapducer.shuffle.sort import sorted_pairs
from mapducer.storage import columns
from mapducer.storage.drain import drain, pairs_from
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Pile


class Stages:
    def __init__(self, functions: Functions, worker: Worker, journal: Journal, job: Job[Plan]) -> None:
        assert isinstance(job.sink, OutputFolder)
        self._functions, self._worker, self._journal = functions, worker, journal
        self._plan, self._output, self._layout_ranks = job.plan, job.sink, job.layout_ranks
        self._form = job.plan.form or functions.outputformat
        self._aggregator: Aggregator | None = None
        if job.plan.builtin:
            self._aggregator = BUILTIN_REDUCERS[job.plan.builtin]()
        elif functions.combiner:
            self._aggregator = Combiner(functions.combiner)

    def run(self) -> None:
        worker, plan, size = self._worker, self._plan, self._worker.world.size
        part_files.check_reachable(worker, self._output)
        tasks = splits.bundle(splits.cut(plan.files, plan.split, plan.encoding), self._layout_ranks)
        mapper = self._journal.keeping("map", self._map)
        if plan.map_only:
            self._write_by_key("map", tasks, mapper)
            return
        shuffle = Shuffle(worker, Router.for_grouping(self._layout_ranks, splits.unpacked_size(plan.files)))
        shuffle.fill("map", tasks, mapper, rebalance=True)
        tasks = shuffle.bucket_tasks()
        reducer = self._journal.keeping("reduce", lambda task: self._reduce(task.work))
        if plan.sort or shuffle.is_rebalanced or self._layout_ranks != size:
            self._write_by_key("reduce", tasks, reducer)
        else:  # each rank's buckets are exactly its part's keys
            last = shuffle.buckets(worker.world.rank)[-1]
            worker.run_tasks("reduce", tasks, lambda task: self._write(reducer(task), task.number == last))

    def _map(self, task: Task) -> Iterator[Pairs]:
        batches = self._mapped_pairs(task)
        if self._plan.map_only:
            return (lines.results_to_lines(self._form, pairs) for pairs in batches)
        return self._aggregator.combine(self._worker, batches) if self._aggregator else batches

    def _mapped_pairs(self, task: Task) -> Iterator[Pairs]:
        reader = splits.SplitReader(self._plan.encoding)
        with reader.each(task.work) as handles:
            yielded = chain.from_iterable(pairs_from(self._functions.mapfunc(path, handle)) for path, handle in handles)
            for pairs in drain(yielded, lambda: self._worker.tick(reader.position)):
                tally.current().stats["records_in"] += len(pairs)
                yield pairs

    def _reduce(self, pile: Pile) -> Iterator[Pairs]:
        is_last_use = not self._worker.settings.retries
        if self._aggregator and self._plan.builtin:
            for results in self._aggregator.results(self._worker, pile):
                yield lines.results_to_lines(self._form, results)
        else:
            for keys, (values,) in groups(self._worker, [pile], consume=is_last_use):
                yield lines.to_lines(self._form, keys, values, self._functions.reducefunc)
        if is_last_use:
            pile.free()

    def _write_by_key(self, phase: str, tasks: list[Task], produce: Produce) -> None:
        """Move each line to its key's part, and write it there."""
        worker = self._worker
        shuffle = Shuffle(worker, Router(worker.world.size))
        shuffle.fill(phase, tasks, produce)
        pile = shuffle.pile(worker.world.rank)
        parts = [Task(rank, rank=rank) for rank in range(worker.world.size)]
        worker.run_tasks("write", parts, lambda _: self._write(sorted_pairs(worker, pile) if self._plan.sort else pile))

    def _write(self, batches: Iterable[Pairs], last: bool = True) -> None:
        def text() -> Iterator[Any]:
            for pairs in batches:
                tally.current().stats["records_out"] += len(pairs)
                yield columns.text_of(pairs.values)[0]

        part_files.append(self._output, f"part-{self._worker.world.rank:05}", text(), last)
