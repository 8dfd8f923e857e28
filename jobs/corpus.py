"""Prepare a corpus for training: drop poor documents and duplicates, shuffle the rest, and write them as shards.

The same input, seed and number of shards give the same shards, on any number of ranks.
"""

import hashlib
from collections import Counter

from dedup import corpus_parser, text_of

from mapducer import Context, counter


def is_worth_keeping(text, shortest):
    if len(text) < shortest:
        counter("too short").add()
        return False
    lines = text.splitlines()
    if 2 * len(set(lines)) < len(lines) - lines.count(""):
        counter("mostly repeated lines").add()
        return False
    return True


def digest(text, seed):
    """Copies have the same digest, and the order of the digests is a random one."""
    return hashlib.blake2b(f"{seed} {text}".encode(errors="surrogatepass"), digest_size=16).digest()


def main(inputs, output, field, inputformat, outputformat, shortest, shards, seed, overwrite, **options):
    with Context(**options) as sc:
        documents = sc.read(inputs, inputformat)
        good = documents.filter(lambda document: is_worth_keeping(text_of(document, field), shortest))
        keyed = good.keyBy(lambda document: digest(text_of(document, field), seed))
        unique = keyed.reduceByKey("first", shards)
        shuffled = unique.repartitionAndSortWithinPartitions(shards)  # already partitioned so: nothing moves again
        shuffled.values().write(output, outputformat, overwrite=overwrite)
        counts = sum((Counter(stage.counters) for stage in sc.reports), Counter())
        print(
            f"wrote {sc.reports[-1].records_out:,} documents",
            *(f"{n:,} {why}" for why, n in sorted(counts.items())),
            sep="; ",
        )


if __name__ == "__main__":
    parser = corpus_parser(__doc__)
    parser.add_argument("--outputformat", default="parquet", metavar="FORMAT", help="default: parquet")
    parser.add_argument("--shortest", type=int, default=200, metavar="N", help="characters in a text (default: 200)")
    parser.add_argument("--shards", type=int, default=16, metavar="N", help="default: 16")
    parser.add_argument("--seed", type=int, default=0, help="of the shuffle (default: 0)")
    main(**vars(parser.parse_args()))
