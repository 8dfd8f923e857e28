"""The ascending, stable order of a column of keys, as Python's `sorted` would give it."""

from functools import cmp_to_key
from typing import Any

import numpy as np

from mapducer.base.errors import UsageError, brief
from mapducer.shuffle.hashing import Words
from mapducer.storage import buffers, columns
from mapducer.storage.columns import BINARY, STRING, Column, Indices

_FEW_TIES = 200  # below this a comparison sort beats another radix pass
_CELLS = 4096
_MOST_PASSES = 16
_LONGEST_SKIP = 256
_SAMPLED_PAIRS = 32


def order(keys: Column) -> Indices:
    if columns.is_dense(keys, STRING, BINARY):  # UTF-8 bytes sort as their code points do
        return _order_text(keys)
    if (numbers := columns.as_numbers(keys)) is not None:
        return _order_numbers(numbers)
    if _is_typed(keys):
        if (numbers := _packed(keys)) is not None:
            return _order_numbers(numbers)
        rows = np.arange(len(keys))
        for field in reversed(keys.flatten()):
            rows = rows[order(buffers.take(field, rows))]
        return rows
    objects = columns.decode(keys)
    try:
        return np.array(sorted(range(len(objects)), key=objects.__getitem__), np.intp)
    except TypeError:
        sorted(objects, key=cmp_to_key(_compare))
        raise


def _is_typed(keys: Column) -> bool:
    if columns.is_tuples(keys):
        return all(map(_is_typed, keys.flatten()))
    return columns.is_dense(keys, STRING, BINARY) or columns.as_numbers(keys) is not None


def _packed(keys: Column) -> Indices | None:
    """For tuples of whole numbers, one number that compares as each tuple does, if it fits in 63 bits."""
    if not columns.is_tuples(keys) or not len(keys):
        return None
    packed, limit = np.zeros(len(keys), np.int64), 1
    for numbers in map(columns.as_numbers, keys.flatten()):
        if numbers is None or numbers.dtype.kind != "i":
            return None
        least = int(numbers.min())
        radix = int(numbers.max()) - least + 1
        if (limit := limit * radix) >= 2**63:
            return None
        packed *= radix
        packed += np.subtract(numbers, least, dtype=np.int64)
    return packed


def _compare(left: Any, right: Any) -> int:
    try:
        return -1 if left < right else 1
    except TypeError:
        raise UsageError(
            f"cannot sort: the keys {brief(left)} and {brief(right)} cannot be compared. Use keys of one type"
        ) from None


def _order_numbers(numbers: Indices) -> Indices:
    row_bits = len(numbers).bit_length()
    if numbers.dtype.kind == "i" and len(numbers) and int(numbers.max()) - int(numbers.min()) < 1 << 63 - row_bits:
        packed = np.subtract(numbers, numbers.min(), dtype=np.int64)
        packed <<= row_bits
        packed |= np.arange(len(numbers))
        packed.sort()
        packed &= (1 << row_bits) - 1
        return packed  # type: ignore[no-any-return]
    if len(numbers) < _FEW_TIES or numbers.itemsize <= 2 or np.isnan(numbers).any():
        return np.argsort(numbers, kind="stable")
    # The unstable sort is several times quicker, so use it to rank the numbers, and then put ties in order.
    rows = np.argsort(numbers)
    ordered = numbers[rows]
    packed = np.append(0, np.cumsum(ordered[1:] != ordered[:-1])) << row_bits | rows
    packed.sort()
    return packed & (1 << row_bits) - 1  # type: ignore[no-any-return]


def splitters(sample: Column, count: int) -> Column:
    """Up to `count` - 1 distinct keys, ascending, that cut the sample evenly."""
    if not len(sample):
        return sample
    picked = buffers.take(sample, order(sample)[sorted({at * len(sample) // count for at in range(1, count)})])
    keys = columns.decode(picked)
    return buffers.take(picked, [at for at in range(len(keys)) if not at or keys[at - 1] < keys[at]])


def locate(keys: Column, cuts: Column) -> Indices:
    """For each key, 2i if it lies just below `cuts[i]` and 2i + 1 if it equals it."""
    if not len(cuts):
        return np.zeros(len(keys), np.intp)
    if columns.is_dense(cuts, STRING, BINARY) and columns.is_dense(keys, cuts.type) and len(keys):
        heads = _heads(cuts)
        if np.diff(heads).all():
            places = _locate_numbers(_heads(keys), heads)
            if len(unsure := np.flatnonzero(places & 1)):
                places[unsure] = _locate(buffers.take(keys, unsure), cuts)
            return places
    return _locate(keys, cuts)


def _heads(keys: Column) -> Indices:
    """The first 59 bits of each text. Where those differ, they compare as the texts do."""
    text = Words(keys)
    heads = text.at(text.starts, text.lengths).byteswap(inplace=True)
    heads >>= 5
    return heads.view(np.int64)


def _locate(keys: Column, cuts: Column) -> Indices:
    together = columns.concat([cuts, keys, cuts])
    if (numbers := columns.as_numbers(together)) is not None or (numbers := _packed(together)) is not None:
        return _locate_numbers(numbers[len(cuts) : -len(cuts)], numbers[: len(cuts)])
    # A stable sort leaves a key equal to a cut between that cut's two copies.
    is_cut = np.ones(len(together), bool)
    is_cut[len(cuts) : -len(cuts)] = False
    rows = _order_text(together, is_cut) if columns.is_dense(together, STRING, BINARY) else order(together)
    places = np.empty(len(together), np.intp)
    places[rows] = np.cumsum(is_cut[rows])
    return places[len(cuts) : -len(cuts)]


def _locate_numbers(numbers: Indices, cuts: Indices) -> Indices:
    least, most = cuts[0].item(), cuts[-1].item()
    if cuts.dtype.kind != "i" or len(numbers) < 4 * _CELLS or not -(2**60) < least <= most < 2**60:
        below = np.searchsorted(cuts, numbers)
        return 2 * below + (cuts.take(below, mode="clip") == numbers)  # type: ignore[no-any-return]
    # A binary search mispredicts at every step. Most keys fall in a cell with no cut, and a table has its answer.
    shift = ((most - least) // _CELLS).bit_length()
    cells = np.clip(numbers.astype(np.int64, copy=False), least - 1, most + 1)
    cells -= least - 1
    cells >>= shift
    starts = (np.arange(_CELLS + 3) << shift) + (least - 1)
    table = np.searchsorted(cuts, starts) + np.searchsorted(cuts, starts, "right")
    if shift:
        table[(cuts.astype(np.int64) - (least - 1)) >> shift] = -1
    places = table.take(cells)
    unsure = np.flatnonzero(places < 0)
    places[unsure] = np.searchsorted(cuts, numbers[unsure]) + np.searchsorted(cuts, numbers[unsure], "right")
    return places  # type: ignore[no-any-return]


def _order_text(keys: Column, landmarks: Indices | None = None) -> Indices:
    """A most-significant-first radix sort. With `landmarks`, rows are only ordered against those rows.

    Each pass packs a row's tie group, its next few bytes and its place into one integer, and sorts those.
    """
    text = Words(keys)
    result = np.arange(len(keys))
    places = rows = np.arange(len(keys))  # the rows still tied with a neighbour, and where they stand
    starts, left = text.starts, text.lengths
    ties = np.zeros(len(keys), np.uint64)
    for _ in range(_MOST_PASSES):
        row_bits = (len(rows) - 1).bit_length()
        step = min(7, (61 - row_bits - int(ties[-1]).bit_length()) // 8) if len(rows) > _FEW_TIES else 0
        if not step:
            break
        if shared := _shared_prefix(text.data, starts, int(left.min()), ties):
            starts, left = starts + shared, left - shared
        packed = text.at(starts, left).byteswap(inplace=True)
        packed >>= 64 - 8 * step
        packed |= ties << 8 * step
        packed <<= 3  # the count of real bytes puts "a" before "a\0", and tells when a key has ended
        packed |= np.minimum(left, step).view(np.uint64)
        packed <<= row_bits
        packed |= np.arange(len(rows), dtype=np.uint64)
        packed.sort()
        moves = (packed & (1 << row_bits) - 1).view(np.int64)
        packed >>= row_bits
        result[places] = rows = rows[moves]
        starts_group = np.concatenate([[True], packed[1:] != packed[:-1], [True]])
        kept = np.flatnonzero(~(starts_group[:-1] & starts_group[1:]))
        kept = kept[packed[kept] & 7 == step]
        if landmarks is not None:
            group = np.cumsum(starts_group[kept])
            wanted = np.zeros(len(kept) + 1, bool)
            wanted[group[landmarks[rows[kept]]]] = True
            kept = kept[wanted[group]]
        ties = np.cumsum(starts_group[kept], dtype=np.uint64)
        places, rows, moves = places[kept], rows[kept], moves[kept]
        starts, left = starts[moves] + step, left[moves] - step
    if len(rows):
        result[places] = rows[buffers.numbers(columns.compute("array_sort_indices", buffers.take(keys, rows)))]
    return result


def _shared_prefix(data: Indices, starts: Indices, most: int, ties: Indices) -> int:
    """How many bytes from `starts` every row shares with the rest of its tie group."""
    sample = np.arange(0, len(starts) - 1, 1 + len(starts) // _SAMPLED_PAIRS)
    sample = sample[ties[sample] == ties[sample + 1]]
    span = np.arange(min(most, _LONGEST_SKIP))
    differs = (data[starts[sample, None] + span] != data[starts[sample + 1, None] + span]).any(axis=0)
    guess = int(np.append(differs, True).argmax())
    if guess < 2:
        return 0
    prefixes = np.ndarray(len(data) - guess + 1, f"V{guess}", data, strides=(1,))[starts].view(np.uint8)
    pair, place = np.divmod(np.flatnonzero(prefixes[guess:] != prefixes[:-guess]), guess)
    return int(place[ties[pair] == ties[pair + 1]].min(initial=guess))
