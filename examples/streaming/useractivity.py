"""Count interactions per user. Input lines are `user<TAB>anything`. Run with `map` or `reduce`."""

import os
import sys
import zlib
from itertools import groupby

stdin, stdout = sys.stdin.buffer, sys.stdout.buffer

if sys.argv[1] == "map":
    reducers = int(os.environ["REDUCERS"])
    for line in stdin:
        if user := line.rstrip(b"\r\n").partition(b"\t")[0]:
            # Not hash(): each Python process seeds it differently.
            stdout.write(b"%d\t%s\n" % (zlib.crc32(user) % reducers, user))
else:
    for line, repeats in groupby(stdin):
        stdout.write(b"%s\t%d\n" % (line[:-1], sum(1 for _ in repeats)))
