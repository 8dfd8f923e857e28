"""The corpus job on each system: `corpus_script.py SYSTEM INPUT OUTPUT`. All call the same two Python functions."""

import glob
import os
import sys
from hashlib import md5


def is_prose(text):
    return len(text) >= 300 and text.count(" ") * 12 > len(text)


def digest(text):
    return md5(text.encode()).digest()


def with_mapducer(folder, output):
    from mapducer import mapducer
    from mapducer.formats import Parquet

    def mapfunc(path, documents):
        for document in documents:
            if is_prose(document["text"]):
                yield digest(document["text"]), document

    mapducer(mapfunc, "first", folder, output, inputformat="jsonl", outputformat=Parquet(key=None))


def with_dataset(folder, output):
    from mapducer import Context

    with Context() as sc:
        prose = sc.read(folder, "jsonl").filter(lambda document: is_prose(document["text"]))
        copies = prose.keyBy(lambda document: digest(document["text"]))
        copies.reduceByKey("first").values().write(output, "parquet")


def with_plain(folder, output):
    import orjson
    import pyarrow as pa
    import pyarrow.parquet as pq
    from xopen import xopen

    os.makedirs(output)
    seen = set()
    for number, path in enumerate(sorted(glob.glob(f"{folder}/*"))):
        kept = []
        with xopen(path, "rb", threads=0) as file:
            for document in map(orjson.loads, file):
                if is_prose(document["text"]) and (key := digest(document["text"])) not in seen:
                    seen.add(key)
                    kept.append(document)
        pq.write_table(pa.Table.from_pylist(kept), f"{output}/part-{number}.parquet")


def with_polars(folder, output):
    import polars as pl

    os.makedirs(output)
    text = pl.col("text")
    prose = pl.scan_ndjson(f"{folder}/*").filter(text.map_elements(is_prose, pl.Boolean))
    firsts = prose.with_columns(md5=text.map_elements(digest, pl.Binary)).unique("md5", keep="first").drop("md5")
    firsts.sink_parquet(f"{output}/part-0.parquet", compression="snappy")


def with_daft(folder, output):
    os.environ["DO_NOT_TRACK"] = "true"
    import daft
    from daft.functions import row_number

    text, kind = daft.col("text"), daft.DataType
    prose = daft.read_json(f"{folder}/*").where(daft.func(is_prose, return_dtype=kind.bool())(text))
    hashed = prose.with_column("md5", daft.func(digest, return_dtype=kind.binary())(text))
    # Its drop_duplicates keeps any one of the copies.
    ranked = hashed.with_column("copy", row_number().over(daft.Window().partition_by("md5").order_by("id")))
    ranked.where(daft.col("copy") == 1).exclude("md5", "copy").write_parquet(output)


def with_ray(folder, output):
    import local_ray

    def hashed(frame):
        frame = frame[frame["text"].map(is_prose).astype(bool)]
        digests = [digest(text) for text in frame["text"]]
        return frame.assign(md5=digests, bucket=[key[0] % 32 for key in digests])

    def firsts(frame):  # of a bucket, as a call for each digest is many times slower
        return frame.sort_values("id").drop_duplicates("md5").drop(columns=["md5", "bucket"])

    with local_ray.started() as ray:
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        documents = ray.data.read_json(
            sorted(glob.glob(f"{folder}/*")), file_extensions=None, arrow_open_stream_args={"compression": "zstd"}
        )
        buckets = documents.map_batches(hashed, batch_format="pandas").groupby("bucket", num_partitions=4)
        buckets.map_groups(firsts, batch_format="pandas").write_parquet(output)


if __name__ == "__main__":
    system, *paths = sys.argv[1:]
    globals()[f"with_{system}"](*paths)
