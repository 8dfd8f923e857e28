"""How a Hadoop job's lines are cut into keys, values and key fields."""

import re
from typing import NamedTuple

from mapducer.base.errors import UsageError

_KEY_SPEC = re.compile(r"-k([1-9]\d*)(?:\.([1-9]\d*))?([nr]*)(?:,(\d+)(?:\.(\d+))?([nr]*))?")


class KeySpec(NamedTuple):
    """One `-k`. Fields and characters count from 1, and a last one of 0 is the end."""

    first_field: int = 1
    first_char: int = 1
    last_field: int = 0
    last_char: int = 0
    numeric: bool = False
    reverse: bool = False


def key_specs(name: str, options: str) -> tuple[KeySpec, ...]:
    """`-n` and `-r` apply to each `-k` that has no letter of its own or, if there is none, to the whole key.

    Hadoop passes over any other word.
    """
    words = re.sub(r"-k\s+", "-k", options).split()
    shared = "".join(word for word in words if word in ("-n", "-r", "-nr"))
    specs = []
    for word in [word for word in words if word.startswith("-k")] or ["-k1"] * bool(words):
        if not (found := _KEY_SPEC.fullmatch(word)):
            raise UsageError(f"{name} takes keys such as -k2,2nr, not {word!r}")
        letters = found[3] + (found[6] or "") or shared
        places = int(found[1]), int(found[2] or 1), int(found[4] or 0), int(found[5] or 0)
        specs.append(KeySpec(*places, "n" in letters, "r" in letters))
    return tuple(specs)


class KeyEnd(NamedTuple):
    """A key ends at a line's nth separator. In a line with fewer, all is key."""

    separator: bytes = b"\t"
    fields: int = 1


class Layout(NamedTuple):
    """How records are routed, ordered and shown to the reducer."""

    mapped: KeyEnd
    combined: KeyEnd
    field_separator: bytes  # within a key
    partition_by: tuple[KeySpec, ...] | None  # None is HashPartitioner
    sort_by: tuple[KeySpec, ...]
    separator: bytes  # between a key and its value, for the reducer
