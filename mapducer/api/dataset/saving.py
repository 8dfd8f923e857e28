"""Writing a dataset to a folder."""

from mapducer.api.dataset.keyed import Keyed
from mapducer.base.errors import UsageError
from mapducer.formats import Pickle, Text
from mapducer.io import sinks
from mapducer.io.contents import Contents, for_records
from mapducer.plan.nodes import Plan, Read, lineage
from mapducer.runtime.settings import PathLike, Settings, parse_path


class Saving(Keyed):
    def saveAsTextFile(self, path: PathLike, compressionCodecClass: str | None = None, overwrite: bool = False) -> None:
        if compressionCodecClass and "gzip" not in compressionCodecClass.lower():
            raise UsageError(f'the only codec is "gzip", not {compressionCodecClass!r}')
        text = Text(suffix="", compression="gz" if compressionCodecClass else None)
        self._save("saveAsTextFile", path, for_records(text), overwrite)

    def saveAsPickleFile(self, path: PathLike, batchSize: int = 10, overwrite: bool = False) -> None:
        self._save("saveAsPickleFile", path, for_records(Pickle(suffix="")), overwrite)

    def _save(self, name: str, path: PathLike, contents: Contents, overwrite: bool) -> None:
        node, output = self._sealed(), sinks.folder(parse_path("path", path), contents, overwrite)
        for source in lineage([node], self.context.runner.is_stored):
            if isinstance(source, Read) and source.listing:
                source.listing.refuse_to_overlap(output.name, Settings())
        self.context.run(Plan(node, output, name))
