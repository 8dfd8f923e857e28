"""For each word, in lower case, list the files that hold it: `word count path,path,...`."""

import re

from mapducer import job_parser, mapducer

WORD = re.compile(r"[^\W\d_]+")


def mapfunc(path, handle):
    words = set()
    while lines := handle.readlines(1 << 20):
        words.update(WORD.findall("".join(lines).lower()))
    return ((word, path) for word in words)


def reducefunc(word, paths):
    paths = dict.fromkeys(paths)  # they arrive sorted; --split can repeat one
    return f"{len(paths)} {','.join(paths)}"


if __name__ == "__main__":
    mapducer(mapfunc, reducefunc, **vars(job_parser(__doc__).parse_args()))
