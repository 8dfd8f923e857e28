"""A streaming job as each rank runs it: lines → mapper → shuffle → sort → reducer → part."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from mapducer.api.streaming import records
from mapducer.api.streaming.call import Plan
from mapducer.base import tally
from mapducer.base.units import KIB, MIB
from mapducer.io import part_files, splits
from mapducer.io.child import Child, whole_lines
from mapducer.io.output_folder import OutputFolder
from mapducer.io.standard_output import StandardOutput
from mapducer.runtime.job import Job
from mapducer.runtime.journal import Journal
from mapducer.runtime.schedule import Task
from mapducer.runtime.shuffle import Router, Shuffle
from mapducer.runtime.worker import Worker
from mapducer.shuffle import ordering
from mapducer.shuffle.sort import sorted_pairs
from mapducer.storage import columns
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Pile

_SMALLEST_CHUNK = MIB
_CHUNKS_PER_MAPPER = 16
_READ_SIZE = 512 * KIB


class Stages:
    def __init__(self, worker: Worker, journal: Journal, job: Job[Plan]) -> None:
        self._worker, self._journal, self._plan, self._sink = worker, journal, job.plan, job.sink
        self._mappers = job.plan.mappers or job.layout_ranks
        self._reducers = job.plan.reducers or job.layout_ranks

    def run(self) -> None:
        if isinstance(self._sink, OutputFolder):
            part_files.check_reachable(self._worker, self._sink)
        if not self._plan.reducer:
            self._write_parts("map", self._mapper_tasks(), self._run_mapper)
            return
        shuffle = Shuffle(self._worker, Router(self._reducers, records.reducer_of))
        shuffle.fill("map", self._mapper_tasks(), self._journal.keeping("map", self._map))
        self._write_parts("reduce", shuffle.bucket_tasks(), self._run_reducer)

    def _mapper_tasks(self) -> list[Task]:
        """Each mapper gets a consecutive stretch of the input, of about the same size."""
        total = sum(file.size for file in self._plan.files)
        shares: list[list[splits.Split]] = [[] for _ in range(self._mappers)]
        before = 0
        for split in splits.cut(self._plan.files, max(_SMALLEST_CHUNK, total // self._mappers // _CHUNKS_PER_MAPPER)):
            shares[(before + split.size // 2) * self._mappers // (total + 1)].append(split)
            before += split.size
        return [Task(number, share, sum(split.size for split in share) or 1) for number, share in enumerate(shares)]

    def _child(self, role: str, number: int, command: str | None) -> Child:
        assert command
        variables = {"WORKER_ID": str(number), "MAPPERS": str(self._mappers), "REDUCERS": str(self._reducers)}
        return Child(f"{role} {number}", command, variables, self._plan.cwd, self._plan.key_fields is not None)

    def _run_mapper(self, task: Task) -> Iterator[bytes]:
        reader = splits.SplitReader(encoding=None)
        child = self._child("mapper", task.number, self._plan.mapper)
        return child.run(self._input(reader, task.work), lambda: self._worker.tick(reader.position))

    def _input(self, reader: splits.SplitReader, share: list[splits.Split]) -> Iterator[bytes]:
        with reader.each(share) as handles:
            for split, (_, handle) in zip(share, handles):
                for at, text in enumerate(whole_lines(iter(lambda: handle.read(_READ_SIZE), b""), 0)):  # noqa: B023
                    if self._plan.key_fields:  # Hadoop's scripts never see a BOM or a CRLF; XRT's get every byte
                        text = text if at or split.start else text.removeprefix(codecs.BOM_UTF8)
                        text = text.replace(b"\r\n", b"\n") if b"\r" in text else text
                    yield text

    def _map(self, task: Task) -> Iterator[Pairs]:
        budget = self._worker.budget
        for text in whole_lines(self._run_mapper(task), budget.window if self._plan.combiner else budget.chunk // 2):
            parsed = self._parse(text)
            tally.current().stats["records_in"] += len(parsed)
            if self._plan.combiner:
                in_order = records.as_text(parsed.take(ordering.order(parsed.keys)))
                combined = self._child("combiner", task.number, self._plan.combiner).run([in_order], self._worker.tick)
                yield from map(self._parse, whole_lines(combined, budget.chunk))
            else:
                yield parsed

    def _parse(self, text: bytes) -> Pairs:
        if self._plan.key_fields:
            return records.by_key(text, self._reducers, self._plan.key_fields)
        return records.by_id(text, self._reducers)

    def _run_reducer(self, task: Task) -> Iterator[bytes]:
        pile: Pile = task.work
        lines = map(records.as_text, sorted_pairs(self._worker, pile, consume=not self._worker.settings.retries))
        return self._child("reducer", task.number, self._plan.reducer).run(lines, self._worker.tick)

    def _write_parts(self, phase: str, tasks: list[Task], run: Callable[[Task], Iterator[bytes]]) -> None:
        """Each task's bytes become a part, or its stretch of the standard output."""
        worker, sink = self._worker, self._sink
        produce = self._journal.keeping(phase, lambda task: map(_wrap, run(task)))
        if isinstance(sink, OutputFolder):
            worker.run_tasks(
                phase, tasks, lambda task: part_files.write(sink, f"part-{task.number}", _unwrap(produce(task)))
            )
        elif isinstance(sink, StandardOutput):
            to_rank_0 = Shuffle(worker, Router(1, lambda pairs: np.zeros(len(pairs), int)))
            to_rank_0.fill(phase, tasks, produce)
            worker.run_tasks(
                "write", [Task(0, rank=0)], lambda _: part_files.write(sink, sink.PART, _unwrap(to_rank_0.pile(0)))
            )


def _wrap(text: bytes) -> Pairs:
    return Pairs(columns.cut_up(text, np.array([0, len(text)], np.int32)))


def _unwrap(batches: Iterable[Pairs]) -> Iterator[Any]:
    for pairs in batches:
        text = columns.text_of(pairs.keys)[0]
        tally.current().stats["records_out"] += int(np.count_nonzero(text == ord("\n")))
        yield text
