"""Turn web access logs (Common or Combined Log Format) into sessions, as one JSON line for each visitor.

A visitor is an address with a user agent. A session ends after a gap with no request.
Lines that do not parse are counted as "bad lines", and the job fails if there are no others.
"""

import json
import re
from datetime import UTC, datetime
from functools import lru_cache

from mapducer import Batch, UsageError, counter, job_parser, mapducer

QUOTED = rb'[^"]*+(?:(?<=\\)"[^"]*+)*'  # a quote after a backslash may be part of the text
REQUEST = re.compile(
    rb"""(?x) (?:\xef\xbb\xbf)?
    (?: [^ ]++ (?<!,) \  (?=[^ -][^ .:]*+[.:] | localhost\ ) )?  # a virtual host, if an address follows it
    ([^ ,]++) (?:,\ ?[^ ,]++)*+ \ [^ ]++ \ .+? \                 # the visitor, any proxies, the identity and the user
    \[ (.{17}) : ([0-6]\d) \ (.{5}) \]                           # the minute, the second and the time zone
    \ "%s" \ \d{3} \ \S++ (?:\ "%s" \ "(%s)" (?!\S) )?        # the request, status, size, referrer and agent"""
    % (QUOTED, QUOTED, QUOTED)
)
FILES = b""  # a key that is no visitor's. Each file gives it 0, or its first line if none parsed


@lru_cache(maxsize=1 << 16)
def minute_at(minute, zone):
    """Seconds since 1970, or None if there is no such time."""
    try:
        return int(datetime.strptime((minute + zone).decode(), "%d/%b/%Y:%H:%M%z").timestamp())
    except ValueError:
        return None


def mapfunc(path, handle):
    first, parsed = None, 0
    while lines := handle.readlines(1 << 18):  # as bytes, since anyone can put anything into a log
        visitors, moments = [], []
        for match in filter(None, map(REQUEST.match, lines)):
            address, minute, second, zone, agent = match.groups(b"")
            if (start := minute_at(minute, zone)) is not None:
                visitors.append(address + b" " + agent)
                moments.append(start + int(second))
        yield Batch(visitors, moments)
        lines = list(filter(bytes.strip, lines))
        counter("bad lines").add(len(lines) - len(moments))
        first, parsed = first or next(iter(lines), None), parsed + len(moments)
    if first:
        yield FILES, 0 if parsed else f"{path!r} begins {first[:200]!r}"


def sessions(gap):
    def reducefunc(visitor, moments):
        if visitor == FILES:
            if 0 not in moments:
                raise UsageError(f"no line is in Common or Combined Log Format: {moments[0]}")
            return
        moments = sorted(moments)
        found, start, last, requests = [], moments[0], moments[0], 0
        for moment in moments:
            if moment - last > gap:
                found.append((start, last - start, requests))
                start, requests = moment, 0
            last, requests = moment, requests + 1
        yield [*found, (start, last - start, requests)]

    return reducefunc


@lru_cache(maxsize=1 << 16)
def iso_minute(minute):
    return datetime.fromtimestamp(60 * minute, UTC).isoformat()[:16]


def as_json(visitor, found):
    address, _, agent = visitor.decode(errors="backslashreplace").partition(" ")
    listed = ", ".join(
        f'{{"start": "{iso_minute(start // 60)}:{start % 60:02}+00:00", "seconds": {seconds}, "requests": {requests}}}'
        for start, seconds, requests in found
    )
    return f'{{"address": {json.dumps(address)}, "agent": {json.dumps(agent)}, "sessions": [{listed}]}}'


if __name__ == "__main__":
    parser = job_parser(__doc__)
    parser.add_argument("--gap", type=float, default=30, metavar="MINUTES", help="default: 30")
    options = vars(parser.parse_args()) | {"encoding": None, "outputformat": as_json}
    mapducer(mapfunc, sessions(60 * options.pop("gap")), **options)
