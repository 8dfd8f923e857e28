"""A repeatable share of an input, for a trial run."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence

from mapducer.plan.interfaces import Split


def sampled(splits: Sequence[Split], sizes: Sequence[int], share: float) -> list[Split]:
    """Splits that hold about `share` of the bytes, and at least one. The choice depends on the files' names alone."""
    seen: Counter[str] = Counter()
    draws = []
    for split in splits:
        name = os.path.basename(split.paths[0]) if split.paths else ""
        seen[name] += 1
        draws.append(hashlib.blake2b(os.fsencode(f"{name} {seen[name]}"), digest_size=8).digest())
    chosen: list[int] = []
    wanted = share * sum(sizes)
    for at in sorted(range(len(splits)), key=draws.__getitem__):
        if chosen and wanted < sizes[at] / 2:
            break
        if sizes[at]:
            chosen.append(at)
            wanted -= sizes[at]
    return [splits[at] for at in sorted(chosen)]
