"""The one runner: from a plan to the stages that it needs, each run or taken from the checkpoint, and the commit."""

import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from mapducer.base.errors import UsageError, notice
from mapducer.base.tally import Tally
from mapducer.cluster import randomness, signals
from mapducer.cluster.teams import Team, turn
from mapducer.plan.actions import Action
from mapducer.plan.code import Live
from mapducer.plan.identity import Key
from mapducer.plan.interfaces import Form, Reader, Sink, Split
from mapducer.plan.nodes import Cache, Node, Plan, Read, Stored
from mapducer.plan.ranges import merged, without
from mapducer.plan.sampling import sampled
from mapducer.plan.shared import Accumulator, AccumulatorParam, Broadcast
from mapducer.runtime.executor import Executor, Result
from mapducer.runtime.report import Report
from mapducer.runtime.resume import Resume
from mapducer.runtime.settings import Settings
from mapducer.runtime.stages import Stage

T = TypeVar("T")

_SWEEPS_PER_PLAN = 64  # each walks the whole graph
_UNREAD = Key("", "")  # of a stored node that has no partition which the stage needs


class Runner:
    """Runs a call's or a script's plans, on the leader. Stored nodes keep their data from one plan to the next."""

    def __init__(self, team: Team, settings: Settings, size: int, name: str, sink: Sink | None = None) -> None:
        """`name` says which checkpoint is this job's. A call with a single plan gives its `sink`."""
        self.settings, self.size, self.name = settings, size, name
        self.roots: Callable[[], Iterable[Node]] = list  # the nodes that later plans may read
        self.reports: list[Report] = []  # of the last plan's stages
        self._started = time.monotonic()
        self._resume = Resume(settings, name, size, sink)
        self._executor = Executor(team, settings, size, self._resume.tell)
        self._accumulators: WeakValueDictionary[int, Accumulator[Any]] = WeakValueDictionary()
        self._accumulators_made = 0
        self._earlier: list[Report] = []  # the whole of earlier plans, if anyone will ask
        self._sampled = [0, 0]  # bytes read, of all
        self._is_closed = False

    @property
    def ranks(self) -> int:
        """The ranks to lay partitions out for. A resumed job takes them from its first run."""
        return self._resume.ranks

    def remember(self, name: str, make: Callable[[], T]) -> T:
        """A choice of layout that a resumed job must make as its first run did."""
        return self._resume.remember(name, make)

    def read(
        self,
        name: str,
        splits: Sequence[Split],
        reader: Reader,
        totals: Mapping[str, int] | None = None,
        paths: Sequence[str] = (),
    ) -> Read:
        """The node for an input, or for the share of it that `sample` asks for. `paths` name it in the report."""
        node = Read(name, splits, reader, totals)
        if self.settings.sample and totals:
            whole, node = node, Read(name, sampled(splits, node.sizes, self.settings.sample), reader, totals)
            self._sampled = [self._sampled[0] + node.size, self._sampled[1] + whole.size]
            notice(f"sample={self.settings.sample:g}: reading {node.partitions:,} of {whole.partitions:,} splits")
        node.paths = paths
        return node

    def broadcast(self, value: T) -> Broadcast[T]:
        return Broadcast(value, self._executor.private_folder)

    def accumulator(self, value: T, param: AccumulatorParam[T] | None) -> Accumulator[T]:
        accumulator = self._accumulators[self._accumulators_made] = Accumulator(self._accumulators_made, value, param)
        self._accumulators_made += 1
        return accumulator

    def is_stored(self, node: Node) -> bool:
        """Has all of it been computed, and kept?"""
        return self._executor.is_complete(node)

    def run(self, plan: Plan) -> None:
        """Compute the plan's partitions, write them to its sink and commit that. If it fails, nothing is committed."""
        with turn, signals.caught(), ExitStack() as cleanup:
            if self._is_closed:
                raise UsageError("this Context has been stopped; make a new one")
            if self.settings.report or self.settings.profile or self.settings.max_errors or self.settings.sample:
                self._earlier = [self.report()] if self._earlier or self.reports else []
            self.reports = []
            sink = plan.sink
            cleanup.callback(sink.close)
            self._executor.check = None
            if isinstance(sink, Action):
                sink.commit(self._compute(plan).receipts)
            elif earlier := self._resume.published(plan):
                self.reports.append(earlier)
            else:
                self._write(plan)

    def _write(self, plan: Plan) -> None:
        sink = plan.sink
        # If an earlier run of this script published here, the stages' identities will tell whether that still stands.
        if not (may_be_done := self._resume.has_published(sink)):
            self._prepare(sink)
        if sink.surveys or self.settings.max_errors or self._resume.is_on:
            plan = plan._replace(node=self._held_for(plan))
        stage = self._stage_of(plan)
        self._compute_inputs(stage)
        stage.seed = randomness.stage_seed()  # even if it is skipped, so that later stages draw as they did
        key = self._resume.name_of_save(stage, self._key_of)
        self._resume.saving(sink, lambda: self._executor.sources([stage.node]))
        if may_be_done:
            if self._resume.is_published(sink, key):
                return
            self._prepare(sink)
        if sink.surveys:
            survey = Action("survey", Live(sink.survey), sink.form)
            survey.commit(self._run(replace(stage, output=survey, phase="survey")).receipts)
            sink.settle(survey.results)
        while sink.next_pass(receipts := self._run(stage).receipts):
            pass
        started = time.monotonic()
        self._resume.sign(sink, key, self.report)
        sink.commit(receipts)
        self.reports[-1].phases["publish"] = time.monotonic() - started

    def _prepare(self, sink: Sink) -> None:
        sink.prepare()
        self._executor.check = None if sink.on_leader else sink

    def _held_for(self, plan: Plan) -> Node:
        """The node as a cache, so that its tasks can be saved, or dropped, before any is written."""
        if not self._stage_of(plan).computes:
            return plan.node
        form = Form.PAIRS if plan.sink.form is Form.PAIRS else None
        return Cache(plan.sink.name, plan.node, plan.phase, once=True, form=form)

    def _stage_of(self, plan: Plan) -> Stage:
        partitions = merged([range(plan.node.partitions)] if plan.partitions is None else plan.partitions)
        return Stage(plan.node, plan.sink, plan.phase, partitions, keeps_inputs=plan.sink.surveys)

    def _compute(self, plan: Plan) -> Result:
        self._compute_inputs(stage := self._stage_of(plan))
        return self._complete(stage)

    def _compute_inputs(self, target: Stage) -> None:
        """Complete every stage that `target` waits for. A stack and not recursion, as a lineage may be long."""
        self._sweep(target.node)
        waiting = [(target, self._missing(target))]
        while waiting:
            if earlier := next(waiting[-1][1], None):
                waiting.append((earlier, self._missing(earlier)))
            elif (stage := waiting.pop()[0]) is not target:
                self._complete(stage)
                if not len(waiting) % (1 + len(waiting) // _SWEEPS_PER_PLAN):
                    self._sweep(target.node)

    def _missing(self, stage: Stage) -> Iterator[Stage]:
        for node, wanted in stage.stored_inputs(stage.partitions):
            if missing := without(self._executor.filled_with(node, wanted), self._executor.holding(node).done):
                yield self._executor.stage_for(node, missing)

    def _complete(self, stage: Stage) -> Result:
        """Run a stage whose inputs are done, unless an earlier run finished it."""
        stage.seed = randomness.stage_seed()
        self._resume.identify(stage, self._key_of)
        if result := self._resume.saved(stage):
            self._count(stage, result)
        else:
            result = self._run(stage)
        self._resume.finished(stage, result)
        if isinstance(stage.output, Stored):
            self._executor.mark_done(stage, self._resume.key_of(stage, result))
        return result

    def _key_of(self, node: Node) -> Key | None:
        holding = self._executor.holding(node)
        return holding.key if holding.done else _UNREAD

    def _run(self, stage: Stage) -> Result:
        self._count(stage, result := self._executor.run(stage, self._resume.cuts))
        return result

    def _count(self, stage: Stage, result: Result) -> None:
        tallies: list[Tally] = list(map(pickle.loads, result.tallies))
        for counted in tallies:
            for number, (total, _) in counted.accumulated.items():
                if accumulator := self._accumulators.get(number):
                    accumulator.add(total)
            counted.accumulated = {}
            self._executor.note_failures(counted.failed)
        for node in stage.nodes:
            tallies[0].stats.update(node.totals if isinstance(node, Read) else {})
        report = result.report_of(tallies)
        report.name, report.ranks = stage.name, self.size
        report.inputs = [path for node in stage.nodes if isinstance(node, Read) for path in node.paths]
        if isinstance(stage.output, Sink) and not isinstance(stage.output, Action):
            report.output = stage.output.name
        report.started = time.monotonic() - self._started - report.seconds
        self.reports.append(report)

    def _sweep(self, target: Node) -> None:
        self._executor.sweep(roots := [target, *self.roots()])
        if self._resume.is_on:
            self._resume.keep_only(self._executor.sources(roots + self._executor.finals()))

    def report(self) -> Report:
        """All that has run so far."""
        report = Report.whole(self.name, self._earlier + self.reports)
        report.ranks = self._resume.published_ranks or self.size
        report.seconds = time.monotonic() - self._started
        report.restarts += [restart for restart in self._executor.restarts if restart not in report.restarts]
        if self._sampled[1]:
            report.sample = self._sampled[0] / self._sampled[1]
        return report

    def save_report(self, report: Report) -> None:
        if self.settings.report:
            from mapducer.runtime import report_file

            try:
                report_file.save(report, self.settings.report)
            except OSError as error:  # the result is published, so the job has not failed
                notice(f"could not save the report: {error}")

    def close(self, succeeded: bool) -> None:
        """Let go of the ranks' data and, if all went well, of the checkpoint."""
        with turn:
            if not self._is_closed:
                self._is_closed = True
                try:
                    self._executor.close()
                finally:
                    self._resume.close(succeeded)
