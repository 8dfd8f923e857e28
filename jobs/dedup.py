"""Remove duplicate documents from a JSON Lines corpus, keeping the first of each, in their order.

With --near, documents whose word 5-grams overlap by about that share (Jaccard, estimated by MinHash)
are duplicates too. The list of dropped documents must fit in one rank's memory.
"""

import argparse
import hashlib
import json
import re
import zlib

import numpy as np

from mapducer import Context, UsageError

SHINGLE, HASHES = 5, 128
MULTIPLIERS = np.random.default_rng(0).integers(2**64, size=HASHES + SHINGLE, dtype=np.uint64) | 1
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each character is one.
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")


def text_of(line, field):
    try:
        return json.loads(line)[field] + ""
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{line[:80]!r} is not a JSON object with text in {field!r}; see --field") from None


def signature(text):
    """For each of 128 hash functions, the least hash of any of the text's shingles."""
    spaced = text if text.isascii() else " ".join(UNSPACED.sub(r" \g<0> ", text).split())
    words = np.array(list(map(zlib.crc32, spaced.lower().encode(errors="replace").split())) or [0], np.uint64)
    count = max(1, len(words) - SHINGLE + 1)
    shingles = sum(words[at : at + count] * MULTIPLIERS[HASHES + at] for at in range(min(SHINGLE, len(words))))
    shingles ^= shingles >> 32
    blocks = (shingles[start : start + 4096, None] * MULTIPLIERS[:HASHES] for start in range(0, count, 4096))
    return (np.min([block.min(axis=0) for block in blocks], axis=0) >> 32).astype(np.uint32)


def exact_repeats(texts):
    digests = texts.map(lambda doc: (hashlib.sha256(doc[1].encode(errors="surrogatepass")).digest(), doc[0]))
    return set(digests.groupByKey().flatMap(lambda group: group[1][1:]).collect())


def band_width(threshold):
    """Documents meet if one band of their signatures is equal. Bands are as wide as still catches 99% of pairs."""
    return next((rows for rows in (16, 8, 4, 2) if (1 - threshold**rows) ** (HASHES // rows) < 0.01), 1)


def bands(place, text, width):
    hashes = signature(text).tobytes()
    size = len(hashes) * width // HASHES
    return ((zlib.crc32(hashes[at : at + size], at), (place, hashes)) for at in range(0, len(hashes), size))


def repeats(bucket, threshold):
    kept = []
    for place, packed in bucket:
        hashes = np.frombuffer(packed, np.uint32)
        if kept and (np.array(kept) == hashes).mean(axis=1).max() >= threshold:
            yield place
        else:
            kept.append(hashes)


def near_repeats(texts, threshold):
    width = band_width(threshold)
    buckets = texts.flatMap(lambda doc: bands(*doc, width)).groupByKey().values()
    return set(
        buckets.filter(lambda bucket: len(bucket) > 1).flatMap(lambda bucket: repeats(bucket, threshold)).collect()
    )


def main(inputs, output, field, near, overwrite, **options):
    with Context(**options) as sc:
        lines = sc.textFile(inputs).filter(str.strip).zipWithUniqueId()
        texts = lines.map(lambda line: (line[1], text_of(line[0], field))).cache()
        dropped = exact_repeats(texts)
        if near:
            exact = sc.broadcast(dropped)
            dropped = dropped | near_repeats(texts.filter(lambda doc: doc[0] not in exact.value), near)
        shared = sc.broadcast(dropped)
        lines.filter(lambda line: line[1] not in shared.value).keys().saveAsTextFile(output, overwrite=overwrite)
        print(f"dropped {len(dropped):,} documents")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", metavar="INPUT", nargs="+")
    parser.add_argument("output", metavar="OUTPUT")
    parser.add_argument("--field", default="text", help="the field that holds the text (default: text)")
    parser.add_argument("--near", type=float, metavar="SHARE", help="such as 0.8 (default: exact duplicates only)")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")
    parser.add_argument("-n", "--numkids", type=int, metavar="N")
    parser.add_argument("--memory", metavar="SIZE")
    arguments = parser.parse_args()
    if arguments.near is not None and not 0 < arguments.near <= 1:
        parser.error("--near must be above 0 and at most 1")
    main(**vars(arguments))
