"""Count words. A word is a run of letters, and case matters."""

import re
from collections import Counter

from mapducer import job_parser, mapducer

WORD = re.compile(r"[^\W\d_]+")


def mapfunc(path, handle):
    # Counting a megabyte of lines at a time yields far fewer pairs than one for each word.
    while lines := handle.readlines(1 << 20):
        yield from Counter(WORD.findall("".join(lines))).items()


if __name__ == "__main__":
    mapducer(mapfunc, "sum", **vars(job_parser(__doc__).parse_args()))
