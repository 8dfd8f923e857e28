"""What decides a function's results from outside it: packages, process-wide settings and random seeds."""

import ast
import importlib.util
import linecache
import locale
import os
import random
import re
import sys
import time
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from mapducer.base.file_state import file_state
from mapducer.base.user_code import is_users_file, loaded_files

_DECIMAL_DEFAULTS = (28, "ROUND_HALF_EVEN", -999_999, 999_999, 1, 0, ["DivisionByZero", "InvalidOperation", "Overflow"])
_PRINT_DEFAULTS: dict[str, object] = {
    "precision": 8,
    "threshold": 1000,
    "suppress": False,
    "linewidth": 75,
    "legacy": False,
}
_PRINT_DEFAULTS |= {"edgeitems": 3, "floatmode": "maxprec", "sign": "-", "nanstr": "nan", "infstr": "inf"}
_SEEDS_ALL = r"set_\w*seed|seed_everything"  # libraries' helpers, which seed every generator
_SEEDS_PYTHONS = rf"(?<!np\.random\.)(?<!numpy\.random\.)\bseed|setstate|{_SEEDS_ALL}"
_CATEGORIES = (locale.LC_COLLATE, locale.LC_MONETARY, locale.LC_NUMERIC, locale.LC_TIME)


def settings() -> Iterator[tuple[str, object]]:
    """A library at its defaults gives nothing, so that it makes no difference whether it has been imported."""
    yield "Python's version", sys.version_info[:2]
    yield "the time zone", (time.tzname, time.timezone, time.altzone)
    yield (
        "the locale",
        ([locale.setlocale(category) for category in _CATEGORIES], locale.getpreferredencoding().lower()),
    )
    if decimal := sys.modules.get("decimal"):
        context = decimal.getcontext()
        traps = sorted(signal.__name__ for signal, trapped in context.traps.items() if trapped)
        state = context.prec, context.rounding, context.Emin, context.Emax, context.capitals, context.clamp, traps
        if state != _DECIMAL_DEFAULTS:
            yield "the decimal context", state
    if numpy := sys.modules.get("numpy"):
        options = numpy.get_printoptions()
        if chosen := {name: value for name, value in options.items() if value != _PRINT_DEFAULTS.get(name)}:
            yield "numpy's print options", chosen
        if raised := sorted(kind for kind, action in numpy.geterr().items() if action == "raise"):
            yield "numpy's error settings", raised


@cache
def package_version(name: str) -> object:
    """The release of an installed top-level package, found without importing it. None for the user's own."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    places = list(spec.submodule_search_locations or filter(None, [spec.origin])) if spec else []
    if not places or is_users_file(places[0]):
        return None
    place = Path(places[0])
    releases = sorted(place.parent.glob("*.dist-info"))
    owners = [release.name for release in releases if release.name.lower().startswith(f"{name.lower()}-")]
    if not owners:  # it is installed under another name, as yaml is by PyYAML
        entry = os.fsencode(f"\n{place.name}{'/' if place.is_dir() else ','}")
        records = filter(Path.is_file, (release / "RECORD" for release in releases))
        owners = [record.parent.name for record in records if entry in b"\n" + record.read_bytes()]
    return owners, spec and spec.origin and file_state(spec.origin)


def seeds() -> Iterator[tuple[str, object]]:
    """The states of the shared generators that the script has seeded."""
    if (state := generator_state(vars(random)["_inst"])) is not None:
        yield "the random seed", state
    if (legacy := sys.modules.get("numpy.random.mtrand")) and (state := generator_state(legacy._rand)) is not None:
        yield "numpy's random seed", state
    if (torch := sys.modules.get("torch")) and _seeds(f"manual_seed|{_SEEDS_ALL}"):
        yield "torch's random seed", torch.initial_seed()


def generator_state(value: Any) -> object:
    """A generator's state if the script seeded it, None if not, and NotImplemented for any other value.

    An unseeded generator starts anywhere, so its draws from two runs are as good as those from one.
    """
    kind = type(value)
    if issubclass(kind, random.Random):
        calls = _SEEDS_PYTHONS if value is vars(random)["_inst"] else f"{_SEEDS_PYTHONS}|{kind.__name__}"
        return random.Random.getstate(value) if kind is not random.SystemRandom and _seeds(calls) else None
    numpys = sys.modules.get("numpy.random")
    if not numpys or not issubclass(kind, numpys.Generator | numpys.RandomState | numpys.BitGenerator):
        return NotImplemented
    bits = getattr(value, "_bit_generator", value)
    entropy = getattr(bits.seed_seq, "entropy", None)
    # numpy takes 128 bits from the system when it has no seed, but a script may pass as many.
    if isinstance(entropy, int) and 80 < entropy.bit_length() <= 128:
        makers = f"default_rng|SeedSequence|{type(bits).__name__}"
        if kind is numpys.RandomState or not _seeds(makers):
            return None
    return bits.state


def _seeds(pattern: str) -> bool:
    """Does the user's source call such a function with an argument? A generator's state does not tell."""
    sources = [_source(path) for path in loaded_files()]
    if not os.path.isfile(getattr(sys.modules["__main__"], "__file__", None) or ""):
        cells = [name for name in list(linecache.cache) if "ipykernel" in name or name.startswith("<")]
        typed = ["".join(linecache.getlines(name)) for name in cells]
        sources += typed + sys.orig_argv
        if not typed and "-c" not in sys.orig_argv:  # the source is gone, so take the safe side
            return True
    return any(_calls_with_arguments(source, pattern) for source in sources)


@cache
def _source(path: str) -> str:
    return Path(path).read_text("utf-8-sig", "replace")


@lru_cache(maxsize=4096)
def _calls_with_arguments(source: str, pattern: str) -> bool:
    if not re.search(pattern, source):
        return False
    try:
        calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError):
        return False
    named = [call for call in calls if re.search(f"({pattern})$", ast.unparse(call.func))]
    return any(ast.unparse(argument) != "None" for call in named for argument in [*call.args, *call.keywords])
