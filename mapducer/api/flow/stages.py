"""A flow as each rank runs it: rows → aggregate or plugin → shuffle → results → sink."""

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

from mapducer.api.flow import transforms
from mapducer.api.flow.plan import Recipe
from mapducer.base import tally
from mapducer.base.errors import blame, brief
from mapducer.base.units import MIB
from mapducer.io.databases.interfaces import RowSink, RowSource
from mapducer.runtime.job import Job
from mapducer.runtime.journal import Journal
from mapducer.runtime.schedule import Task
from mapducer.runtime.shuffle import Router, Shuffle
from mapducer.runtime.worker import Worker
from mapducer.shuffle.aggregate import Combiner, Distinct
from mapducer.shuffle.group import groups
from mapducer.storage import columns
from mapducer.storage.drain import drain, pairs_from
from mapducer.storage.pairs import Pairs, rechunk
from mapducer.storage.spool import Pile

_ASSUMED_SIZE = 16 * MIB  # a bucket that turns out too big is split again


class Plan(NamedTuple):
    source: RowSource
    recipe: Recipe


def run(worker: Worker, _: Journal, job: Job[Plan]) -> None:
    assert isinstance(job.sink, RowSink)
    stages = _Stages(worker, *job.plan)
    if job.plan.recipe.name == "plugin":
        with transforms.plugin(job.plan.recipe) as module:
            stages.apply_plugin(module.mapfunc, module.reducefunc)
        example = Pairs(columns.encode([""]), columns.encode([""]))
    else:
        example = stages.apply_builtin()
    job.sink.load(worker, stages.results, example)


class _Stages:
    def __init__(self, worker: Worker, source: RowSource, recipe: Recipe) -> None:
        self._worker, self._source, self._recipe = worker, source, recipe
        self._router = Router.for_grouping(worker.world.size, _ASSUMED_SIZE)
        self.results = Pile(worker.spool)

    def _shuffled(self, mapped: Callable[[Iterator[Pairs]], Iterable[Pairs]]) -> Shuffle:
        def rows(task: Task) -> Iterator[Pairs]:
            for pairs in self._source.read(self._worker, task):
                tally.current().stats["records_in"] += len(pairs)
                yield pairs

        shuffle = Shuffle(self._worker, self._router)
        shuffle.fill("source", self._source.tasks(self._worker), lambda task: mapped(rows(task)))
        self._source.finish(self._worker)
        return shuffle

    def _reduce(self, shuffle: Shuffle, reduced: Callable[[Task], Iterable[Pairs]]) -> None:
        def keep(task: Task) -> None:
            self.results.extend(rechunk(reduced(task), self._worker.budget.chunk))
            task.work.free()

        self._worker.run_tasks("transform", shuffle.bucket_tasks(), keep)

    def apply_plugin(self, mapfunc: Any, reducefunc: Any) -> None:
        def mapped(batches: Iterator[Pairs]) -> Iterator[Pairs]:
            key = None

            def calls() -> Iterator[Iterable[Any]]:
                nonlocal key
                for run in (run for pairs in batches for run in pairs.runs()):
                    for key, value in zip(columns.decode(run.keys), columns.decode(run.values)):
                        yield pairs_from(mapfunc(key, value))

            try:
                yield from drain(chain.from_iterable(calls()), self._worker.tick)
            except Exception as error:
                blame(error, f"at the row with key {brief(key)}")
                raise

        apply = Combiner(reducefunc).apply
        self._reduce(
            self._shuffled(mapped),
            lambda task: (apply(keys, lists) for keys, (lists,) in groups(self._worker, [task.work])),
        )

    def apply_builtin(self) -> Pairs:
        """As in SQL, NULL values are passed over, and a key with no others gets NULL. Gives an example result."""
        worker, recipe, scale = self._worker, self._recipe, self._source.scale
        aggregator = transforms.aggregator_for(recipe)
        valueless = Shuffle(worker, self._router)

        def with_values(batches: Iterator[Pairs]) -> Iterator[Pairs]:
            for pairs in batches:
                if recipe.name != "count" and (missing := columns.nones(pairs.values)).any():
                    valueless.write(0, [Distinct().merge(pairs.take(missing.nonzero()[0]))])
                    pairs = pairs.take((~missing).nonzero()[0])
                yield pairs

        def reduced(task: Task) -> Iterator[Pairs]:
            answered = Pile(worker.spool)
            unanswered = valueless.pile(task.number)
            for results in aggregator.results(worker, task.work):
                answered.extend([Pairs(results.keys)] if unanswered.entries else [])
                yield transforms.as_written(recipe, scale, results)
            for keys, (answers, _) in groups(worker, [answered, unanswered], counted=False):
                if rows := [row for row, found in enumerate(answers) if not found]:
                    tally.current().stats["keys"] += len(rows)
                    yield Pairs(keys.take(rows))
            answered.free()

        shuffle = self._shuffled(lambda batches: aggregator.combine(worker, with_values(batches)))
        valueless.exchange()
        self._reduce(shuffle, reduced)
        key, value = self._source.example
        if recipe.name == "mean" and isinstance(value, Decimal):
            value = transforms.SMALLEST_DECIMAL
        example = Pairs(columns.encode([key]), columns.encode([value]))
        return transforms.as_written(recipe, scale, aggregator.finish(aggregator.lift(example)))
