"""A folder of parts in an object store, which has no rename.

Parts are staged under `_temporary/`, which readers skip. A commit then

1. writes a marker that lists them, so that our readers refuse the folder and any later job can finish the commit;
2. removes `_SUCCESS`, copies the parts into place on the server, and removes the old parts that are left;
3. writes `_SUCCESS`, and removes the staged parts and the marker.

The new result is whole before the old one is touched, and every step after the first can be repeated.
"""

import base64
import io
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any

from mapducer.base.errors import MapducerError, UsageError, notice
from mapducer.base.units import MIB
from mapducer.io import filesystems
from mapducer.io.contents import Contents
from mapducer.io.filesystems import COMMITTING, retried
from mapducer.io.part_sink import SUCCESS, Part, PartSink

_TEMPORARY, _STAGING_PREFIX, _PROBE = "_temporary", "mapducer-", "started"
_BUCKET_SCHEMES = ("s3", "gs", "gcs", "az", "abfs", "abfss")  # making a folder there could make a bucket
_BLOCK = 16 * MIB  # S3 allows 10,000 of these in an object
_MOST_METADATA = 1900
_THREADS = 16

Entries = dict[str, dict[str, Any]]


class ObjectFolder(PartSink):
    def __init__(self, url: str, contents: Contents, overwrite: bool, part_name: str = "part-%05d") -> None:
        super().__init__(url, contents, overwrite, part_name)
        self.name = url.rstrip("/")
        self._scheme = url.partition("://")[0]
        self._job = ""  # names the staging folder and the marker
        self._replaces = 0
        self._note: dict[str, Any] | None = None
        self._repaired = self._committing = False

    def prepare(self) -> None:
        self._repair()
        entries = self._entries()
        self._refuse_to_replace(
            sorted(name for name, entry in entries.items() if entry["type"] != "file" or not self._is_ours(name)),
            bool(entries) and not self._repaired,  # the job that began that result never saw it published
        )
        self._replaces = _stamp(entries)
        self._job = os.urandom(8).hex()
        probe = self._staged(self._job, _PROBE)
        try:
            if self._scheme not in _BUCKET_SCHEMES:
                self._call("makedirs", self._staged(self._job), exist_ok=True)
            self._call("pipe_file", probe, b"")
            self._copy(probe, f"{probe}.copy")
        except FileNotFoundError:
            raise UsageError(f"cannot write to {self._shown!r}: there is no such bucket; make it first") from None

    def check(self) -> None:
        if _PROBE not in self._entries(self._staged(self._job)):
            raise UsageError(f"a rank cannot see {self._shown!r}; give every rank the same endpoint and credentials")

    @contextmanager
    def _create(self, name: str) -> Iterator[IO[bytes]]:
        file = self._call("open", self._staged(self._job, name), mode="wb", block_size=_BLOCK)
        try:
            yield _Upload(file, self._shown)  # type: ignore[misc]
            with _explained(self._shown):
                file.close()
        except BaseException:
            with suppress(Exception):
                file.discard()
                file.closed = True  # or the collector would upload what there is
            raise

    def commit(self, receipts: list[Part]) -> None:
        receipts = list(filter(None, receipts))
        marker = f"{COMMITTING}-{self._job}"
        staged = self._entries(self._staged(self._job))
        if _stamp(self._entries()) != self._replaces:
            raise self._lost_race()
        for name, size in receipts:
            if staged.get(name, {}).get("size") != size:
                raise MapducerError(f"the staged {name} of {self._shown!r} was removed or changed; run the job again")
        plan = {"parts": [part.name for part in receipts], "note": self._note}
        self._committing = True
        self._call("pipe_file", marker, json.dumps(plan).encode())
        # Of two jobs that get this far, at least one sees the other's marker or parts.
        entries = self._entries()
        if _stamp({name: entry for name, entry in entries.items() if name != marker}) != self._replaces:
            self._remove([marker])
            self._committing = False
            raise self._lost_race()
        try:
            self._finish(self._job, plan, entries)
            # Any other job that is staging here has lost the race, if it is alive at all.
            others = (name for name in self._entries(_TEMPORARY) if name.startswith(_STAGING_PREFIX))
            self._remove_trees([f"{_TEMPORARY}/{name}" for name in others])
            self._remove([marker])
        except (MapducerError, FileNotFoundError) as error:
            raise MapducerError(f"{self._shown!r} is half-committed ({error}); run the job again") from None
        self._job = ""

    def _finish(self, job: str, plan: dict[str, Any], entries: Entries) -> None:
        self._remove([SUCCESS])
        _each(lambda name: self._copy(self._staged(job, name), name), plan["parts"])
        self._remove(filter(self._is_ours, entries.keys() - {SUCCESS, *plan["parts"]}))
        self._call("pipe_file", SUCCESS, b"", **self._attached(plan["note"]))

    def _repair(self) -> None:
        """Finish the commit of a job that was killed in it."""
        for marker in sorted(name for name in self._entries() if name.startswith(f"{COMMITTING}-")):
            job = marker.removeprefix(f"{COMMITTING}-")
            with suppress(FileNotFoundError):  # that job is alive, and has finished by itself
                plan, entries = json.loads(self._call("cat_file", marker)), self._entries()
                if self._entries(self._staged(job)).keys() >= set(plan["parts"]):
                    self._finish(job, plan, entries)
                elif SUCCESS not in entries:
                    raise UsageError(
                        f"{self._shown!r} is half-committed, and the staged parts are gone. Delete it, and run again"
                    )
                self._remove_trees([self._staged(job)])
                self._repaired = True
                self._remove([marker])
                notice(f"finished publishing {self._shown!r}, which a killed job had begun to")

    def close(self) -> None:
        if self._job and not self._committing:  # else the next job needs the parts
            with suppress(MapducerError):
                self._remove_trees([self._staged(self._job)])

    def sign(self, note: dict[str, Any]) -> dict[str, Any]:
        self._note = note | {"parts": self._job}
        return self._note

    def _attached(self, note: dict[str, Any] | None) -> dict[str, Any]:
        """The note goes in the metadata of `_SUCCESS`, as Polars refuses a folder whose markers have content."""
        if not note or self._scheme != "s3":
            return {}
        packed = base64.b64encode(zlib.compress(json.dumps(note).encode())).decode()
        metadata = {"job": note["parts"], "stamp": str(self._parts_stamp())}
        return {"Metadata": metadata | ({"note": packed} if len(packed) <= _MOST_METADATA else {})}

    def published_note(self, saved: dict[str, Any] | None) -> dict[str, Any] | None:
        self._repair()
        if self._scheme != "s3" or SUCCESS not in self._entries():
            return None
        metadata = self._call("metadata", SUCCESS)
        if not saved and "note" in metadata:
            saved = json.loads(zlib.decompress(base64.b64decode(metadata["note"])))
        is_current = saved and (metadata.get("job"), metadata.get("stamp")) == (
            saved["parts"],
            str(self._parts_stamp()),
        )
        return saved if is_current else None

    def _parts_stamp(self) -> int:
        return _stamp({name: entry for name, entry in self._entries().items() if not name.startswith("_")})

    def _staged(self, job: str, name: str = "") -> str:
        return f"{_TEMPORARY}/{_STAGING_PREFIX}{job}/{name}".rstrip("/")

    def _call(self, method: str, name: str, *arguments: Any, **options: Any) -> Any:
        """A method of the filesystem, for a path inside the folder."""
        filesystem, folder = filesystems.locate(self.name)
        path = f"{folder}/{name}".rstrip("/")
        return retried(f"write to {self._shown!r}", lambda: getattr(filesystem, method)(path, *arguments, **options))

    def _copy(self, source: str, target: str) -> None:
        self._call("cp_file", source, f"{filesystems.locate(self.name)[1]}/{target}")

    def _entries(self, inside: str = "") -> Entries:
        """What a folder holds, by name, but for `_temporary`."""
        folder = f"{filesystems.locate(self.name)[1]}/{inside}".strip("/")
        found = {}
        with suppress(FileNotFoundError):
            for entry in self._call("ls", inside, detail=True):
                if name := entry["name"].strip("/")[len(folder) + 1 :]:
                    found[name] = entry
                elif entry["size"] and entry["type"] == "file":  # an empty one is how a console makes a folder
                    raise UsageError(f"the output {self._shown!r} is a file; name a folder")
        found.pop(_TEMPORARY, None)
        return found

    def _remove(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                self._call("rm_file", name)

        _each(remove, names)

    def _remove_trees(self, folders: Iterable[str]) -> None:
        for folder in folders:
            self._remove(f"{folder}/{name}" for name in self._entries(folder))
            if self._scheme not in _BUCKET_SCHEMES:
                with suppress(MapducerError, FileNotFoundError):
                    self._call("rmdir", folder)


class _Upload(io.RawIOBase):
    """Its errors name the output, and so cannot be taken for those of the user's code that runs meanwhile."""

    def __init__(self, file: Any, output: str) -> None:
        self._file, self._output = file, output

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return int(self._file.tell())

    def write(self, data: Any) -> int:
        with _explained(self._output):
            self._file.write(data)
        return memoryview(data).nbytes


@contextmanager
def _explained(output: str) -> Iterator[None]:
    try:
        yield
    except MapducerError:
        raise
    except Exception as error:
        raise MapducerError(f"cannot write to {output!r}: {error}") from None


def _each(action: Callable[[str], object], names: Iterable[str]) -> None:
    """A request takes a while whatever its size, so several are made at once."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        list(pool.map(action, names))
    finally:
        pool.shutdown(cancel_futures=True)


def _stamp(entries: Entries) -> int:
    """Changes when any of the objects does."""
    versions = ("size", "ETag", "etag", "LastModified", "mtime")
    return zlib.crc32(ascii([(name, *map(entries[name].get, versions)) for name in sorted(entries)]).encode())
