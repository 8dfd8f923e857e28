"""What listing means on every filesystem: alternatives in braces, and the names that are not data."""

import re

from mapducer.base.errors import UsageError
from mapducer.io.filesystems import COMMITTING

_BRACES = re.compile(r"\{([^{}]*)\}")
# What Hadoop, Spark, Databricks, desktops and mapducer itself leave beside data.
_MARKER = re.compile(
    r"_(SUCCESS|FAILURE|temporary|logs|(common_|spark_)?metadata|(committed|started)_(vacuum)?\d+|mapducer.*)"
    r"|__MACOSX|Thumbs\.db|desktop\.ini|.*_\$folder\$",
    re.DOTALL,
)
_TABLE_LOG = "_delta_log"
REFUSED = (COMMITTING, _TABLE_LOG)  # a folder cannot be read if a name in it starts with one of these


def alternatives(pattern: str) -> list[str]:
    """Expand `{a,b}`."""
    if not (braces := _BRACES.search(pattern)):
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [choice for option in braces[1].split(",") for choice in alternatives(before + option + after)]


def split_at_commas(paths: str) -> list[str]:
    """PySpark takes several paths joined by commas. Those inside braces belong to a pattern."""
    parts, depth = [""], 0
    for letter in paths:
        depth += (letter == "{") - (letter == "}")
        if letter == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += letter
    return parts


def is_marker(name: str) -> bool:
    return _MARKER.fullmatch(name) is not None


def is_skipped(name: str) -> bool:
    """Inside a folder or an archive."""
    return name.startswith(".") or is_marker(name)


def check_name(folder: str, name: str) -> None:
    """Refuse a folder whose files would not give one whole result."""
    if name.startswith(COMMITTING):
        raise UsageError(
            f"the input {folder!r} is half-committed: a job is replacing it, or was killed while doing so. "
            "Wait, or run that job again"
        )
    if name == _TABLE_LOG:
        raise UsageError(
            f"the input {folder!r} is a Delta table, whose folder also keeps deleted rows; "
            "name its current files, as the deltalake package lists them"
        )
