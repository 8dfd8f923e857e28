"""A flow's plugin, as steps."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, islice
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mapducer.base import environment
from mapducer.base.errors import UsageError, blame, brief
from mapducer.cluster.shipping import load_script
from mapducer.io.databases.values import plain
from mapducer.plan.interfaces import Task
from mapducer.runtime.settings import check_function

if TYPE_CHECKING:
    from mapducer.shuffle.group import Groups
    from mapducer.storage.pairs import Pairs


@lru_cache(maxsize=1)
def _module(path: str, _run: str) -> ModuleType:
    module = load_script(path)
    for name, parameters in (("mapfunc", "key, value"), ("reducefunc", "key, values")):
        check_function(f"{name} in {path}", getattr(module, name, None), parameters)
    return module


class Plugin:
    """Each rank runs the file once in a run, so what the plugin holds need not pickle."""

    def __init__(self, path: str, params: Mapping[str, str]) -> None:
        self._path, self._params, self._run = path, dict(params), secrets.token_hex(8)

    @contextmanager
    def opened(self) -> Iterator[ModuleType]:
        """The plugin, with `params` in the environment."""
        with environment.extended(self._params):
            yield _module(self._path, self._run)

    def map(self, batches: Iterable["Pairs"], task: Task) -> Iterator["Pairs"]:
        from mapducer.storage.columns import decode
        from mapducer.storage.drain import pairs_from

        def calls(module: ModuleType, subject: list[Any]) -> Iterator[Iterable[Any]]:
            mapfunc = module.mapfunc
            for run in (run for pairs in batches for run in pairs.runs()):
                for subject[0], value in zip(decode(run.keys), decode(run.values)):
                    yield pairs_from(mapfunc(subject[0], value))
                subject[0] = subject

        return self._drained(calls, "at the row with key", task)

    def reduce(self, batches: Iterable["Groups"], task: Task) -> Iterator["Pairs"]:
        from mapducer.storage.columns import decode

        def calls(module: ModuleType, subject: list[Any]) -> Iterator[Iterable[Any]]:
            for keys, (lists,) in batches:
                for subject[0], values in zip(decode(keys), lists):
                    yield results_of(module, subject[0], values)
                subject[0] = subject

        return self._drained(calls, "key", task)

    def _drained(self, calls: Any, label: str, task: Task) -> Iterator["Pairs"]:
        """`calls` keeps the key in hand in its list, or the list itself while it is reading."""
        from mapducer.storage.drain import drain

        subject: list[Any] = []
        subject.append(subject)
        with self.opened() as module:
            try:
                yield from drain(chain.from_iterable(calls(module, subject)), task.space.tick)
            except Exception as error:
                if subject[0] is not subject:
                    blame(error, f"{label} {brief(subject[0])}")
                raise


def results_of(module: ModuleType, key: Any, values: Sequence[Any]) -> list[tuple[Any, Any]]:
    """The key's row, or none if `reducefunc` is a generator that yields nothing."""
    result = module.reducefunc(key, values)
    results = list(islice(result, 2)) if isinstance(result, Iterator) else [result]
    if len(results) > 1:
        raise UsageError("reducefunc yielded several values, but a key has one row; return them as a list")
    return [(key, plain(result)) for result in results]
