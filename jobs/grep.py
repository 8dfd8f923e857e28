"""Write `path:line` for each line that matches a regular expression. A file's lines stay in order."""

import re

from mapducer import job_parser, mapducer


def matching(pattern):
    def mapfunc(path, handle):
        return ((path, line.rstrip("\n")) for line in filter(pattern.search, handle))

    return mapfunc


if __name__ == "__main__":
    parser = job_parser(__doc__)
    parser.add_argument("-e", "--pattern", default="(?i)error", help="default: %(default)s")
    options = vars(parser.parse_args())
    try:
        pattern = re.compile(options.pop("pattern"))
    except re.error as error:
        parser.error(f"--pattern is not a regular expression: {error}")
    mapducer(matching(pattern), None, outputformat="%s:%s", **options)
