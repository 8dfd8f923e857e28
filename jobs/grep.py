r"""Write `path:line` for each line that matches a regular expression. A file's lines stay in order.

A byte that is not UTF-8, in a line or a file's name, is written as an escape such as \xe9.
"""

import io
import re

from mapducer import job_parser, mapducer


def escaped(text):
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def matching(pattern):
    # Most searches are for plain words, and `in` rules out a page of lines far sooner than a regular expression.
    plain = re.fullmatch(r"(?:\(\?i\))?([\w ]+)", pattern.pattern, re.ASCII)
    needed = plain[1].lower() if plain else ""

    def mapfunc(path, handle):
        name = escaped(path)
        while page := handle.read(2000) + handle.readline():
            if needed in page.lower() or not page.isascii():
                for line in filter(pattern.search, io.StringIO(page)):
                    yield name, escaped(line.rstrip("\n"))

    return mapfunc


if __name__ == "__main__":
    parser = job_parser(__doc__)
    parser.add_argument("-e", "--pattern", default="(?i)error", help="default: %(default)s")
    options = vars(parser.parse_args())
    try:
        pattern = re.compile(options.pop("pattern"))
    except re.error as error:
        parser.error(f"--pattern is not a regular expression: {error}")
    mapducer(matching(pattern), None, **{"outputformat": "%s:%s", "errors": "surrogateescape"} | options)
