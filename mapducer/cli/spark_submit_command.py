"""`mapducer spark-submit [options] SCRIPT.py ARGS...`."""

import argparse
from collections.abc import Iterator
from typing import Any

from mapducer.cli import flags

_SUMMARY = "run a PySpark RDD script as it is, without Spark or Java"
_SETTINGS = {
    "master": "spark.master",
    "name": "spark.app.name",
    "files": "spark.files",
    "py_files": "spark.submit.pyFiles",
}
_JVM_OPTIONS = (
    "--class --deploy-mode --driver-class-path --driver-cores --driver-java-options --driver-library-path "
    "--driver-memory --exclude-packages --executor-cores --executor-memory --jars --keytab --num-executors --packages "
    "--principal --proxy-user --queue --repositories --total-executor-cores"
)
_JVM_SWITCHES = "--load-spark-defaults --supervise --verbose -v"


def register(commands: Any) -> None:
    # No word starts with NUL, so all of them reach `run`, whose parser needs help with the JVM's values.
    parser = commands.add_parser("spark-submit", help=_SUMMARY, add_help=False, prefix_chars="\0")
    parser.add_argument("words", nargs=argparse.REMAINDER)
    parser.set_defaults(command=run)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mapducer spark-submit",
        "%(prog)s [options] SCRIPT.py [ARGS...]",
        _SUMMARY,
        "The JVM's options, such as --executor-memory and --jars, are accepted and have no effect.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--master", metavar="URL", help="local[N] sets the default parallelism; any other uses all the ranks")
    add("--name", help="the script's appName")
    add("--py-files", metavar="PATHS", help="modules and zip files to import from, joined by commas")
    add("--files", metavar="PATHS", help="files for SparkFiles.get, joined by commas")
    add("--conf", "-c", metavar="KEY=VALUE", action="append", type=_setting, help="a setting for SparkConf")
    add("--properties-file", metavar="PATH", help="a file of such settings")
    add(*_JVM_OPTIONS.split(), dest="ignored", help=argparse.SUPPRESS)
    add(*_JVM_SWITCHES.split(), dest="ignored", action="store_true", help=argparse.SUPPRESS)
    flags.add_rank_flags(parser)
    flags.add_job_flags(parser)
    add("command", metavar="SCRIPT.py", nargs=argparse.PARSER, help="the script, and then its own arguments")
    return parser


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


def _joined(words: list[str]) -> Iterator[str]:
    """Java's options start with a dash, which argparse takes for a value only after `=`."""
    rest = iter(words)
    for word in rest:
        yield f"{word}={next(rest, '')}" if word == "--driver-java-options" else word


def run(words: list[str]) -> None:
    from mapducer.api.dataset.spark.submit import spark_submit

    options = vars(_parser().parse_args(list(_joined(words))))
    options.pop("ignored", None)
    settings = dict(options.pop("conf", ())) | {
        key: options.pop(flag) for flag, key in _SETTINGS.items() if flag in options
    }
    script, *arguments = options.pop("command")
    spark_submit(script, arguments, settings, options.pop("properties_file", None), options)
