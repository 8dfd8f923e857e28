"""File formats for `inputformat`, `outputformat`, `Context.read` and `RDD.write`. See docs/formats.md."""

from mapducer.io.formats.base import Format
from mapducer.io.formats.csv import Csv
from mapducer.io.formats.json_lines import JsonLines
from mapducer.io.formats.parquet import Parquet
from mapducer.io.formats.pickle import Pickle
from mapducer.io.formats.text import Text
from mapducer.io.source import Source

__all__ = ["Csv", "Format", "JsonLines", "Parquet", "Pickle", "Source", "Text"]
