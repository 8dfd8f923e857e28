"""What the script itself had loaded through `lru_cache` or `per_rank` before any task ran.

Tasks in its process reuse such a result, and nothing saw which files it came from. So it counts by value, as
it was when a stage first reached it. What tasks load later is covered by the facts that they record.
"""

import gc
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from mapducer.base import per_rank

_MOST_LOADED = 16  # a cache with more entries saves work on records, and loads nothing

Digest = Callable[[object], object]

_of_caches: WeakKeyDictionary[Any, object] = WeakKeyDictionary()
_of_ranks: dict[str, object] = {}


def cached_by_script(function: Any, digest: Digest) -> object:
    if function not in _of_caches:
        _of_caches[function] = None  # a result may lead back here
        if 0 < function.cache_info().currsize <= _MOST_LOADED:
            own = id(function.__wrapped__), id(vars(function))
            held = [part for part in gc.get_referents(function) if id(part) not in own]
            _of_caches[function] = digest(held)
    return _of_caches[function]


def loaded_by_script(function: Any, digest: Digest) -> object:
    cells = (cell.cell_contents for cell in function.__closure__)
    name = next(value.text for value in cells if isinstance(value, per_rank.PerRankName))
    if name not in _of_ranks:
        _of_ranks[name] = None
        if name in per_rank._results:
            _of_ranks[name] = digest(per_rank._results[name])
    return _of_ranks[name]
