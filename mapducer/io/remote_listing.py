"""Listing URLs. An object store has only keys, so folders and globs are matched against those."""

import fnmatch
import glob
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from mapducer.base.errors import UsageError
from mapducer.io import patterns
from mapducer.io.file_table import Entry
from mapducer.io.filesystems import COMMITTING, locate, retried

_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "last_modified", "LastModified", "created")


def version_of(info: dict[str, Any]) -> int:
    """A number that changes when the object is replaced."""
    version = next((info[field] for field in _VERSION_FIELDS if info.get(field)), "")
    return int.from_bytes(hashlib.sha256(str(version).strip('"').encode()).digest()[:8])


class RemoteLister:
    def __init__(self) -> None:
        self.skipped = 0
        self.folders: set[str] = set()
        self._checked: set[str] = set()

    def exists(self, url: str) -> bool:
        return _info(url) is not None

    def named(self, url: str) -> Iterator[Entry]:
        """An object, or those under a prefix."""
        info = _info(url)
        if info and info["type"] != "directory":
            self._check_parent(url)
            yield _entry(url, info)
            return
        folder = url.rstrip("/")
        self.folders.add(folder)
        yield from self._wanted(folder, ((key.split("/"), 0, info) for key, info in _under(folder, "")))
        _check(folder)  # a commit may have begun between two pages

    def matching(self, pattern: str) -> Iterator[Entry] | None:
        """None if nothing matches."""
        fixed = re.split(r"[*?[]", pattern)[0]
        folder, _, start = fixed.rpartition("/")
        if folder.endswith(":/"):
            raise UsageError(f"the input {pattern!r} has a pattern in place of its bucket or host; name each one")
        parts = pattern[len(folder) + 1 :].rstrip("/").split("/")
        keys = ((key.split("/"), info) for key, info in _under(folder, start))
        matches = ((names, depth, info) for names, info in keys if (depth := _matched(parts, names)) is not None)
        first = next(matches, None)
        return None if first is None else self._wanted(folder, chain([first], matches), set(parts[:-1]))

    def _wanted(
        self, folder: str, found: Iterator[tuple[list[str], int, Any]], asked: set[str] | None = None
    ) -> Iterator[Entry]:
        """Each key comes as its names, of which a pattern matched the first `depth`."""
        last_skipped = None
        for names, depth, info in found:
            for at, name in enumerate(names):
                if name.startswith(patterns.REFUSED) and at >= depth - 1:
                    patterns.check_name("/".join([folder, *names[:at]]), name)
                if patterns.is_skipped(name) if at >= depth else patterns.is_marker(name) and name not in (asked or ()):
                    self.skipped += last_skipped != names[: at + 1]
                    last_skipped = names[: at + 1]
                    break
            else:
                url = "/".join([folder, *names])
                if depth == len(names):
                    self._check_parent(url)
                elif depth:
                    self.folders.add("/".join([folder, *names[:depth]]))
                if names[-1]:  # else it only stands for a folder
                    yield _entry(url, info)

    def _check_parent(self, url: str) -> None:
        folder = url.rpartition("/")[0]
        if folder not in self._checked and not url.startswith("http"):
            self._checked.add(folder)
            _check(folder)


def _check(folder: str) -> None:
    try:
        key, _ = next(_under(folder, COMMITTING), ("", None))
    except UsageError:  # an object can be read without the right to list its neighbours
        return
    patterns.check_name(folder, key)


def _matched(parts: list[str], names: list[str]) -> int | None:
    """How many of a key's first names a pattern matches, by the rules of `glob`."""
    if not parts:
        return 0
    if parts[0] == "**" and (depth := _matched(parts[1:], names)) is not None:
        return depth
    if not names or (names[0].startswith(".") and glob.has_magic(parts[0]) and not parts[0].startswith(".")):
        return None
    if not fnmatch.fnmatchcase(names[0], parts[0]):
        return None
    depth = _matched(parts if parts[0] == "**" else parts[1:], names[1:])
    return None if depth is None else depth + 1


def _entry(url: str, info: dict[str, Any]) -> Entry:
    if info.get("size") is None:
        raise UsageError(f"the server does not give the size of {url!r}; download it first")
    return url, info["size"], 0, version_of(info)


def _info(url: str) -> dict[str, Any] | None:
    filesystem, path = locate(url)
    with suppress(FileNotFoundError):
        return retried(f"read the input {url!r}", lambda: filesystem.info(path))  # type: ignore[no-any-return]
    return None


def _under(folder: str, start: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects under a folder whose keys, counted from there, begin with `start`."""
    filesystem, path = locate(folder)
    doing = f"list the input {folder!r}"
    with suppress(FileNotFoundError):
        if not folder.startswith("s3://"):
            prefix = path.rstrip("/") + "/"
            found = retried(doing, lambda: filesystem.find(path, detail=True)).items()
            yield from ((name[len(prefix) :], info) for name, info in found if name.startswith(prefix + start))
            return
        # s3fs would hold a dict for every key at once.
        bucket, _, prefix = f"{path}/".partition("/")
        request = partial(filesystem.call_s3, "list_objects_v2", Bucket=bucket, Prefix=prefix + start)
        page = retried(doing, request)
        while True:
            for item in page.get("Contents", ()):
                yield item["Key"][len(prefix) :], item | {"size": item["Size"]}
            if not page.get("IsTruncated"):
                return
            page = retried(doing, partial(request, ContinuationToken=page["NextContinuationToken"]))
