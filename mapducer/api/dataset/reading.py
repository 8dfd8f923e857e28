"""The methods of `Context` that read files."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mapducer.api.dataset.rdd import RDD
from mapducer.base.errors import UsageError
from mapducer.base.units import MIB, parse_count
from mapducer.formats import Csv, Format, JsonLines, Pickle, Text
from mapducer.io.file_reader import RecordReader, WholeFileReader
from mapducer.io.formats.names import parse_format
from mapducer.io.listing import Listing
from mapducer.io.source import Decoding, Source
from mapducer.io.splits import Splits, can_cut
from mapducer.plan.interfaces import Reader
from mapducer.runtime.runner import Runner
from mapducer.runtime.settings import PathLike, parse_paths

Paths = PathLike | Iterable[PathLike]


class _FixedLength(Format):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def read(self, source: Source) -> Iterator[list[bytes]]:
        """The records of `path`: a file, a folder, a glob or a URL, or a list of these.

        `format` is "text", "csv", "tsv", "jsonl", "parquet" or "pickle", or one of `mapducer.formats` for options.
        Where it allows, big files are cut until there are `minPartitions` partitions. `encoding` and `errors` are as in
        `open`.
        """
        file, length = source.binary(), self.length
        while block := file.read(length * (1 + MIB // 4 // length)):
            if len(block) % length:
                raise UsageError(f"the file's size is not a multiple of recordLength={length}")
            yield [block[at : at + length] for at in range(0, len(block), length)]


class Reading:
    """Each file is a partition. A big one is cut, where its format allows, until there are `minPartitions`."""

    _runner: Runner
    _dataset: type[RDD[Any]] = RDD

    def read(
        self,
        path: Paths,
        format: str | Format,
        minPartitions: int | None = None,
        *,
        encoding: str = "utf-8",
        errors: str = "strict",
    ) -> RDD[Any]:
        """The records of `path`: a file, a folder, a glob or a URL, or a list of these.

        `format` is "text", "csv", "tsv", "jsonl", "parquet" or "pickle", or one of `mapducer.formats` for options.
        Where it allows, big files are cut until there are `minPartitions` partitions. `encoding` and `errors` are as in
        `open`.
        """
        return self._files("read", path, minPartitions, parse_format("format", format), encoding, errors)

    def textFile(
        self,
        name: Paths,
        minPartitions: int | None = None,
        use_unicode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
    ) -> RDD[Any]:
        """The lines of `name`, without their endings: strings or, without `use_unicode`, bytes.

        `name` is a file, a folder, a glob or a URL, or a list of these. Big files are cut until there are
        `minPartitions` partitions. `encoding` and `errors` are as in `open`.
        """
        return self._files("textFile", name, minPartitions, Text(binary=not use_unicode), encoding, errors)

    def jsonFile(
        self, name: Paths, minPartitions: int | None = None, encoding: str = "utf-8", errors: str = "strict"
    ) -> RDD[Any]:
        """A value for each line of the JSON Lines files `name` that is not blank.

        Big files are cut until there are `minPartitions` partitions. `encoding` and `errors` are as in `open`.
        """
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
    ) -> RDD[dict[str, Any]]:
        """The rows of the files of `name`, as dicts of strings.

        Each file has a header, after `skip` lines, and `sep` between its fields. `options` are those of
        `mapducer.formats.Csv`. Where these allow, big files are cut until there are `minPartitions` partitions.
        `encoding` and `errors` are as in `open`.
        """
        return self._files("csvFile", name, minPartitions, Csv(sep, skip=skip, **options), encoding, errors)

    def wholeTextFiles(
        self,
        path: Paths,
        minPartitions: int | None = None,
        use_unicode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
    ) -> RDD[tuple[str, Any]]:
        """A pair for each file of `path`: its path and its text or, without `use_unicode`, its bytes.

        Each file is a partition, whatever `minPartitions` says. `encoding` and `errors` are as in `open`.
        """
        return self._files("wholeTextFiles", path, minPartitions, None, encoding if use_unicode else None, errors)

    def binaryFiles(self, path: Paths, minPartitions: int | None = None) -> RDD[tuple[str, bytes]]:
        """A pair for each file of `path`: its path and its bytes, decompressed.

        Each file is a partition, whatever `minPartitions` says.
        """
        return self._files("binaryFiles", path, minPartitions, None, None)

    def binaryRecords(self, path: Paths, recordLength: int) -> RDD[bytes]:
        """The files of `path`, cut into records of `recordLength` bytes. A part of a record is an error."""
        return self._files(
            "binaryRecords", path, None, _FixedLength(parse_count("recordLength", recordLength, 1)), None
        )

    def pickleFile(self, name: Paths, minPartitions: int | None = None) -> RDD[Any]:
        """The records that `saveAsPickleFile` wrote in `name`. Reading a pickle can run code.

        Each file is a partition, whatever `minPartitions` says.
        """
        return self._files("pickleFile", name, minPartitions, Pickle(), None)

    def _files(
        self,
        name: str,
        paths: Paths,
        least: int | None,
        format: Format | None,
        encoding: str | None,
        errors: str = "strict",
    ) -> RDD[Any]:
        """With no format, each file's path and contents."""
        decoding = Decoding.parse(encoding, errors)
        reader = RecordReader(format, decoding) if format else WholeFileReader(decoding)
        return self._read_with(name, paths, reader, format is not None and can_cut(format, decoding), least)

    def _read_with(
        self, name: str, paths: Paths, reader: Reader, can_be_cut: bool, minPartitions: int | None
    ) -> RDD[Any]:
        least = None if minPartitions is None else max(1, parse_count("minPartitions", minPartitions, 0))
        listing, splits = self._listed(names := parse_paths("path", paths), can_be_cut, least)
        source = self._runner.read(name, splits, reader, listing.totals(), names)
        source.listing = listing
        return self._dataset(self, source)  # type: ignore[arg-type]

    def _listed(self, paths: Sequence[str], can_be_cut: bool, least: int | None) -> tuple[Listing, Splits]:
        listing, runner = Listing(paths, commas=True), self._runner
        return listing, Splits.for_dataset(listing.files, can_be_cut, least or runner.ranks, runner.settings.sample)
