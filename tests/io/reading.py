"""Reading files through each door, on one rank."""

import io
import tarfile
import zipfile

from mapducer import Context, mapducer


def by_dataset(format, path="in", partitions=None, **options):
    with Context(1, progress=False) as sc:
        return sc.read(path, format, partitions, **options).collect()


def calls(take, path="in", **options):
    """What `take(path, argument)` gives in each call of a mapfunc, in input order."""
    seen = []

    def mapfunc(name, argument):
        from mapducer import task

        seen.append((name, task().start, take(name, argument)))
        return []

    mapducer(mapfunc, None, path, "unused", 1, overwrite=True, progress=False, **options)
    return [taken for _, _, taken in sorted(seen, key=lambda call: call[:2])]


def by_mapper(format, path="in", **options):
    return [
        record for some in calls(lambda _, rows: list(rows), path, inputformat=format, **options) for record in some
    ]


def by_both(format, path="in", **options):
    records = by_dataset(format, path, **options)
    assert repr(by_mapper(format, path, **options)) == repr(records)
    return records


def tar_of(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return file.getvalue()


def zip_of(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()
