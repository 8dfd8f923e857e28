"""Remove duplicate documents from a corpus, keeping the first of each, in their order.

With --near, documents whose word 5-grams overlap by about that share (Jaccard, estimated by MinHash)
are duplicates too. The list of dropped documents must fit in one rank's memory.
"""

import argparse
import hashlib
import json
import re
import zlib
from itertools import chain

import numpy as np

from mapducer import Batch, Context, UsageError

SHINGLE, HASHES = 5, 128
MULTIPLIERS = np.random.default_rng(0).integers(2**64, size=HASHES, dtype=np.uint64) | 1
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each character is one.
UNSPACED = re.compile("([\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff])")


def text_of(document, field):
    """A document is a dict, or a line of JSON."""
    try:
        return (json.loads(document) if isinstance(document, str) else document)[field] + ""
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{str(document)[:80]!r} has no text in {field!r}; see --field and --inputformat") from None


def exact_repeats(texts):
    digests = texts.map(lambda doc: (hashlib.sha256(doc[1].encode(errors="surrogatepass")).digest(), doc[0]))
    return set(digests.groupByKey().flatMap(lambda group: group[1][1:]).collect())


def spaced(text):
    """The words in lower case, as bytes, with ASCII white space between them."""
    if not text.isascii():
        text = " ".join(" ".join(UNSPACED.split(text)).split())
    return text.lower().encode(errors="replace")


def signatures(texts):
    """For each text and each of 128 hash functions, the least hash of any of the text's shingles."""
    documents = [words + [b""] * (SHINGLE - len(words)) for words in map(bytes.split, texts)]
    words = np.fromiter(map(zlib.crc32, chain(*documents, [b""])), np.uint64)
    count = len(words) - SHINGLE + 1
    shingles = (sum(words[at : at + count] * MULTIPLIERS[at] for at in range(SHINGLE)) >> 32).astype(np.uint32)
    # Every other stretch holds the shingles that run from one document into the next.
    bounds = np.cumsum([0, *chain(*((len(words) - SHINGLE + 1, SHINGLE - 1) for words in documents))])[:-1]
    least = [np.minimum.reduceat(shingles * factor, bounds)[::2] for factor in MULTIPLIERS.astype(np.uint32)]
    return np.stack(least, axis=1)


def band_width(threshold):
    """Documents meet if one band of their signatures is equal. Bands are as wide as still catches 99% of pairs."""
    return next((rows for rows in (16, 8, 4, 2) if (1 - threshold**rows) ** (HASHES // rows) < 0.01), 1)


def bands(hashes, width):
    """A number for each band of each signature. Equal hashes in different bands give different numbers, even zeros."""
    return ((hashes + np.uint64(1)) * MULTIPLIERS).reshape(len(hashes), -1, width).sum(axis=2).view(np.int64)


def repeats(bucket, threshold):
    kept = []
    for place, hashes in bucket:
        if kept and (np.array(kept) == hashes).mean(axis=1).max() >= threshold:
            yield place
        else:
            kept.append(hashes)


def near_repeats(sc, texts, threshold):
    width = band_width(threshold)
    signed = texts.mapValues(spaced).mapBatches(lambda b: Batch(b.keys, signatures(b.values.to_pylist())), 256).cache()
    # Most bands are unique. Counting them first means that only the others' signatures have to move.
    counts = signed.mapBatches(lambda b: Batch(bands(b.values.to_numpy_ndarray(), width).ravel())).reduceByKey("count")
    shared = sc.broadcast(np.sort(counts.mapBatches(lambda b: b.keys.filter(np.asarray(b.values) > 1)).collect()))

    def candidates(batch):
        hashes = batch.values.to_numpy_ndarray()
        keys = bands(hashes, width)
        is_shared = np.searchsorted(shared.value, keys) < np.searchsorted(shared.value, keys, "right")
        rows = is_shared.nonzero()[0]
        return Batch(keys[is_shared], (batch.keys.take(rows), hashes[rows]))

    return set(signed.mapBatches(candidates).groupByKey().flatMap(lambda group: repeats(group[1], threshold)).collect())


def main(inputs, output, field, inputformat, outputformat, near, overwrite, **options):
    as_lines = inputformat == "jsonl" and not outputformat
    with Context(**options) as sc:
        documents = sc.textFile(inputs).filter(str.strip) if as_lines else sc.read(inputs, inputformat)
        numbered = documents.zipWithUniqueId()
        texts = numbered.map(lambda doc: (doc[1], text_of(doc[0], field)))
        dropped = exact_repeats(texts)
        if near:
            exact = sc.broadcast(dropped)
            dropped = dropped | near_repeats(sc, texts.filter(lambda doc: doc[0] not in exact.value), near)
        shared = sc.broadcast(dropped)
        kept = numbered.filter(lambda doc: doc[1] not in shared.value).keys()
        if as_lines:
            kept.saveAsTextFile(output, overwrite=overwrite)
        else:
            kept.write(output, outputformat or inputformat, overwrite=overwrite)
        print(f"dropped {len(dropped):,} documents")


def corpus_parser(description):
    """The flags of a job that reads documents and writes some of them."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("inputs", metavar="INPUT", nargs="+")
    add("output", metavar="OUTPUT")
    add("--field", default="text", help="the field that holds the text (default: text)")
    add("--inputformat", default="jsonl", metavar="FORMAT", help="jsonl (the default), parquet, csv, tsv or pickle")
    add("--checkpoint", metavar="DIR", help="keep finished work there, and resume from it")
    add("--report", metavar="PATH", help="save the report as .json or .html")
    add("--overwrite", action="store_true", help="replace an earlier result")
    add("-n", "--numkids", type=int, metavar="N", help="working ranks")
    add("--memory", metavar="SIZE", help="budget for each rank, such as 256m")
    return parser


if __name__ == "__main__":
    parser = corpus_parser(__doc__)
    parser.add_argument("--outputformat", metavar="FORMAT", help="such as jsonl.zst (default: as the input)")
    parser.add_argument("--near", type=float, metavar="SHARE", help="such as 0.8 (default: exact duplicates only)")
    arguments = parser.parse_args()
    if arguments.near is not None and not 0 < arguments.near <= 1:
        parser.error("--near must be above 0 and at most 1")
    main(**vars(arguments))
