"""A random stream of its own for each task.

Every copy of a generator would draw the same numbers. So each task reseeds the generators that it can
reach, from their state in the script, the stage and its own key, and puts them back when it ends.
"""

import hashlib
import itertools
import random
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from importlib import import_module
from types import FunctionType
from typing import Any

from mapducer.base.code_pickler import is_copy
from mapducer.base.reachable import reachable

# A stage's seed has a part for each source, so that a script which seeds only one of them repeats its draws.
_SEED = struct.Struct("16s16s16s")
_UNUSED = bytes(16)

_stages = itertools.count()


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def _number(*parts: object) -> int:
    return int.from_bytes(_digest(*parts), "little")


def stage_seed() -> int:
    """The seed of the next stage. Call it on the leader; it draws nothing from the script's generators."""
    stage = next(_stages)
    numpys = _UNUSED
    if numpy_random := sys.modules.get("numpy.random"):
        numpys = _digest(stage, _plain(numpy_random.get_state(legacy=False)))
    return int.from_bytes(_SEED.pack(_digest(stage), _digest(stage, hash(random.getstate()[1])), numpys), "little")


def _plain(state: Any) -> Any:
    """A numpy generator's state, in a form whose `repr` is whole and quick."""
    if isinstance(state, dict):
        return [_plain(part) for part in state.values()]
    return hashlib.blake2b(state.tobytes()).digest() if hasattr(state, "tobytes") else state


@contextmanager
def task_streams(seed: int, key: bytes) -> Iterator[Callable[[object], None]]:
    """Surrounds an attempt. Gives `adopt`, which reseeds the generators that a user's function can reach."""
    stage, pythons, numpys = _SEED.unpack(seed.to_bytes(_SEED.size, "little"))
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        random.seed(_number(pythons, key))
        adopted: dict[int, object] = {id(shared): shared for shared in shared_generators()}
        if numpys != _UNUSED:
            shared = import_module("numpy.random").mtrand._rand
            adopted[id(shared)] = shared
            _reseed(shared, lambda _: _number(numpys, key), undo)
        calls = itertools.count()

        def adopt(value: object) -> None:
            call = next(calls)  # two functions of one task may each hold a copy of one generator
            for generator in _generators_of(value, _found_in_stage(seed)):
                if id(generator) not in adopted:
                    adopted[id(generator)] = generator
                    _reseed(generator, lambda state: _number(state, stage, key, call), undo)

        yield adopt


def shared_generators() -> list[Any]:
    """The generators behind the functions of `random` and `numpy.random`."""
    legacy = sys.modules.get("numpy.random.mtrand")
    return [vars(random)["_inst"], *([legacy._rand] if legacy else [])]


def _reseed(generator: Any, seed_from: Callable[[object], int], undo: ExitStack) -> None:
    if isinstance(generator, random.Random):
        state = random.Random.getstate(generator)
        undo.callback(random.Random.setstate, generator, state)
        random.Random.seed(generator, seed_from(hash(state[1])))
    elif hasattr(generator, "get_state"):  # a RandomState, which also holds back a normal deviate
        legacy = generator.get_state(legacy=False)
        undo.callback(generator.set_state, legacy)
        bits = generator._bit_generator
        undo.callback(bits.__setstate__, bits.__getstate__())  # its seed sequence tells that the script never seeded it
        seed = seed_from(_plain(legacy))
        if legacy["bit_generator"] == "MT19937":
            generator.seed(struct.unpack("4I", seed.to_bytes(16, "little")))
        else:
            generator.set_state(type(generator._bit_generator)(seed).state)
    else:
        # The pickled state has the seed sequence too, from which `spawn` makes children.
        undo.callback(generator.__setstate__, generator.__getstate__())
        generator.__setstate__(type(generator)(seed_from(_plain(generator.state))).__getstate__())


Found = dict[int, tuple[object, list[Any]]]


@lru_cache(1)
def _found_in_stage(seed: int) -> Found:
    return {}


def _generators_of(root: object, found: Found) -> list[Any]:
    """What lives in a module is searched once a stage; a function's fresh copy is searched each time."""
    if not _is_resident(root):
        generators = []
        for value in reachable(root, _is_resident):
            generators += _generators_of(value, found) if _is_resident(value) else _as_generators(value)
        return generators
    if id(root) not in found:
        found[id(root)] = root, [generator for value in reachable(root) for generator in _as_generators(value)]
    return found[id(root)][1]


def _is_resident(value: Any) -> bool:
    if type(value) is FunctionType:
        return value.__globals__ is getattr(sys.modules.get(value.__module__), "__dict__", None)
    return issubclass(type(value), type) and not is_copy(value)


def _as_generators(value: Any) -> list[Any]:
    kind = type(value)
    if issubclass(kind, random.Random):
        return [] if issubclass(kind, random.SystemRandom) else [value]
    if numpy_random := sys.modules.get("numpy.random"):
        if issubclass(kind, numpy_random.Generator):
            return [value.bit_generator]
        if issubclass(kind, numpy_random.RandomState | numpy_random.BitGenerator):
            return [value]
    return []
