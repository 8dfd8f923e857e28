"""Sums that do not depend on the order of their terms, and so not on how work was shared out.

A partial sum of floats is a few floats whose exact total is the exact total of the values. The result is that
total rounded once, as `math.fsum` gives it.
"""

import decimal
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from mapducer.storage.columns import Indices

EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
HUGE = 1e290  # a sum of smaller floats cannot overflow


def of_ints(codes: Indices, count: int, ints: Indices) -> Indices | None:
    """The sum for each code, or None if one is past int64."""

    def add(terms: Indices) -> Indices:
        sums = np.zeros(count, np.int64)
        np.add.at(sums, codes, terms)
        return sums

    if max(int(ints.max()), -int(ints.min())) * len(ints) < 2**63:
        return add(ints.astype(np.int64, copy=False))
    ints = ints if ints.itemsize == 8 else ints.astype(np.int64)
    high, low = add((ints >> 32).astype(np.int64)), add((ints & 0xFFFFFFFF).astype(np.int64))
    high += low >> 32
    return high << 32 | low & 0xFFFFFFFF if -(2**31) <= high.min() <= high.max() < 2**31 else None


def of_floats(codes: Indices, count: int, floats: Indices) -> list[Indices] | None:
    """Arrays that add up to each code's exact sum, or None for values that are huge or not finite."""
    levels = []
    while largest := float(np.abs(floats).max()):
        if not largest < HUGE:
            return None
        # Adding a big power of two and taking it away leaves a value's top bits, and those add without rounding.
        anchor = 2.0 ** (math.frexp(largest)[1] + (len(floats) + 1).bit_length())
        tops = (floats + anchor) - anchor
        floats = floats - tops
        levels.append(np.bincount(codes, tops, count))
    return levels or [np.zeros(count)]


def round_once(levels: list[Indices]) -> Indices:
    """The totals of what `of_floats` gave."""
    sums = np.sum(levels[:2], axis=0)  # one addition rounds once
    if len(levels) > 2:
        rows = np.flatnonzero(np.any(levels[2:], axis=0))
        sums[rows] = list(map(math.fsum, np.array([level[rows] for level in levels]).T.tolist()))
    return sums  # type: ignore[no-any-return]


def terms(values: Sequence[Any]) -> list[Any]:
    """A few numbers with the same exact sum, the last of them a float if `values` holds one."""
    floats = [value for value in values if isinstance(value, float)]
    others = [value for value in values if not isinstance(value, float)]
    if not all(map(math.isfinite, floats)):
        return [sum(value for value in floats if not math.isfinite(value))]
    others += [int(value) for value in floats if abs(value) >= HUGE]
    floats = [value if abs(value) < HUGE else 0.0 for value in floats]
    with decimal.localcontext(EXACT):
        found = [sum(others)] if others else []
    while floats:
        found.append(math.fsum(floats))
        floats = [*floats, -found[-1]] if found[-1] else []
    return found


def total(values: Sequence[Any]) -> Any:
    """The exact sum of any numbers, rounded once if one is a float."""
    found = terms(values)
    if not isinstance(found[-1], float) or not math.isfinite(found[-1]):
        return found[-1]
    try:
        return float(sum(map(Fraction, found))) if not isinstance(found[0], float) else found[0]
    except OverflowError:
        return math.inf if found[0] > 0 else -math.inf
