"""Turn web access logs (Common or Combined Log Format) into sessions, as one JSON line for each visitor.

A visitor is an address with a user agent. A session ends after a gap with no request.
Lines that do not parse are counted as "bad lines".
"""

import json
import re
from datetime import UTC, datetime
from functools import lru_cache

from mapducer import counter, job_parser, mapducer

QUOTED = rb'"([^"\\]*(?:\\.[^"\\]*)*)"'
REQUEST = re.compile(
    rb"(\S+) \S+ .+? \[(\d\d/\w{3}/\d{4}):([01]\d|2[0-3]):([0-5]\d):([0-6]\d) ([-+]\d{4})\] %s \d{3} \S+(?: %s %s)?"
    % (QUOTED, QUOTED, QUOTED)
)


@lru_cache
def midnight(day, zone):
    return int(datetime.strptime((day + zone).decode(), "%d/%b/%Y%z").timestamp())


def mapfunc(path, handle):
    for line in handle:  # as bytes, since anyone can put anything into a log
        try:
            address, day, hour, minute, second, zone, _, _, agent = REQUEST.match(line).groups(b"")
            moment = midnight(day, zone) + 3600 * int(hour) + 60 * int(minute) + int(second)
        except (AttributeError, ValueError):
            counter("bad lines").add(not line.isspace())
        else:
            yield address.removeprefix(b"\xef\xbb\xbf") + b" " + agent, moment


def sessions(gap):
    def reducefunc(visitor, moments):
        found = []
        for moment in sorted(moments):
            if not found or moment - found[-1][1] > gap:
                found.append([moment, moment, 0])
            found[-1][1:] = moment, found[-1][2] + 1
        return found

    return reducefunc


def as_json(visitor, found):
    address, _, agent = visitor.decode(errors="backslashreplace").partition(" ")
    listed = [
        {"start": datetime.fromtimestamp(start, UTC).isoformat(), "seconds": end - start, "requests": requests}
        for start, end, requests in found
    ]
    return json.dumps({"address": address, "agent": agent, "sessions": listed})


if __name__ == "__main__":
    parser = job_parser(__doc__)
    parser.add_argument("--gap", type=float, default=30, metavar="MINUTES", help="default: 30")
    options = vars(parser.parse_args()) | {"encoding": None}
    mapducer(mapfunc, sessions(60 * options.pop("gap")), outputformat=as_json, **options)
