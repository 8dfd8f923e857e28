"""Choosing the sink for an output path."""

from mapducer.io import filesystems
from mapducer.io.contents import Contents
from mapducer.io.output_folder import OutputFolder
from mapducer.io.part_sink import PartSink


def folder(
    path: str, contents: Contents, overwrite: bool, part_name: str = "part-%05d", success: bool = False
) -> PartSink:
    """A folder of parts at a local path or a URL.

    `part_name` is a `%` format of the partition's number. `success` leaves `_SUCCESS` in a local folder; an object
    store always gets one.
    """
    path = filesystems.resolve(path)
    if not filesystems.is_url(path):
        return OutputFolder(path, contents, overwrite, part_name, success)
    from mapducer.io.object_folder import ObjectFolder

    return ObjectFolder(path, contents, overwrite, part_name)
