"""The methods of `Context` that read files."""

from collections.abc import Iterable
from typing import Any

from mapducer.api.dataset.rdd import RDD
from mapducer.base.units import parse_count
from mapducer.formats import Csv, Format, JsonLines, Pickle, Text
from mapducer.io.file_reader import RecordReader, WholeFileReader
from mapducer.io.formats.names import parse_format
from mapducer.io.listing import Listing
from mapducer.io.source import Decoding
from mapducer.io.splits import Splits, can_cut
from mapducer.runtime.runner import Runner
from mapducer.runtime.settings import PathLike, parse_paths

Paths = PathLike | Iterable[PathLike]


class Reading:
    """Each file is a partition. A big one is cut, where its format allows, until there are `minPartitions`."""

    runner: Runner
    reads_repeats = False  # a path that is listed twice is read twice, and paths are read in the order given

    def read(
        self,
        path: Paths,
        format: str | Format,
        minPartitions: int | None = None,
        *,
        encoding: str = "utf-8",
        errors: str = "strict",
    ) -> RDD:
        """The records of some files, folders, globs or URLs.

        `format` is "text", "csv", "tsv", "jsonl", "parquet" or "pickle", or one of `mapducer.formats` for options.
        `encoding` and `errors` are as in `open`. See docs/formats.md.
        """
        return self._files("read", path, minPartitions, parse_format("format", format), encoding, errors)

    def textFile(
        self,
        name: Paths,
        minPartitions: int | None = None,
        use_unicode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
    ) -> RDD:
        """Lines without their endings: strings or, without `use_unicode`, bytes."""
        return self._files("textFile", name, minPartitions, Text(binary=not use_unicode), encoding, errors)

    def jsonFile(
        self, name: Paths, minPartitions: int | None = None, encoding: str = "utf-8", errors: str = "strict"
    ) -> RDD:
        """JSON Lines: a value for each line that is not blank."""
        return self._files("jsonFile", name, minPartitions, JsonLines(), encoding, errors)

    def csvFile(
        self,
        name: Paths,
        minPartitions: int | None = None,
        sep: str = ",",
        skip: int = 0,
        encoding: str = "utf-8",
        errors: str = "strict",
        **options: Any,
    ) -> RDD:
        """Rows as dicts of strings. Each file has a header, after `skip` lines. `options` are those of `Csv`."""
        return self._files("csvFile", name, minPartitions, Csv(sep, skip=skip, **options), encoding, errors)

    def wholeTextFiles(
        self,
        path: Paths,
        minPartitions: int | None = None,
        use_unicode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
    ) -> RDD:
        """A pair for each file: its path and its text."""
        return self._files("wholeTextFiles", path, minPartitions, None, encoding if use_unicode else None, errors)

    def binaryFiles(self, path: Paths, minPartitions: int | None = None) -> RDD:
        """A pair for each file: its path and its bytes, decompressed."""
        return self._files("binaryFiles", path, minPartitions, None, None)

    def pickleFile(self, name: Paths, minPartitions: int | None = None) -> RDD:
        """The records that `saveAsPickleFile` wrote. Reading a pickle can run code."""
        return self._files("pickleFile", name, minPartitions, Pickle(), None)

    def _files(
        self,
        name: str,
        paths: Paths,
        least: int | None,
        format: Format | None,
        encoding: str | None,
        errors: str = "strict",
    ) -> RDD:
        """With no format, each file's path and contents."""
        runner = self.runner
        least = runner.ranks if least is None else max(1, parse_count("minPartitions", least, 0))
        decoding = Decoding.parse(encoding, errors)
        listing = Listing(names := parse_paths("path", paths), self.reads_repeats, commas=True)
        can_be_cut = format is not None and can_cut(format, decoding)
        splits = Splits.for_dataset(listing.files, can_be_cut, least, runner.settings.sample)
        reader = RecordReader(format, decoding) if format else WholeFileReader(decoding)
        source = runner.read(name, splits, reader, listing.totals(), names)
        source.listing = listing
        return RDD(self, source)  # type: ignore[arg-type]
