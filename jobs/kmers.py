"""Count canonical k-mers in FASTA or FASTQ files, gzipped or not: `ACGT... count`.

A k-mer and its reverse complement count as one, written as whichever sorts first.
Case is ignored, U counts as T, and k-mers with any other letter than A, C, G or T are left out.
"""

from itertools import chain

import numpy as np
import pyarrow as pa

from mapducer import Batch, UsageError, job_parser, mapducer

BASES_AT_A_TIME = 1 << 18
LETTERS = np.frombuffer(b"ACGT", np.uint8)
CODES = np.full(256, 4, np.uint8)
CODES[LETTERS] = CODES[LETTERS | 0x20] = range(4)
CODES[list(b"Uu")] = CODES[ord("T")]


def fasta(lines):
    return (">" if line.startswith(">") else line.strip() for line in lines)  # no k-mer spans a ">"


def fastq(lines):
    for name in filter(str.strip, lines):
        bases = ""
        while (line := next(lines, "+"))[0] != "+":
            bases += line.strip()
        # A line of qualities may start with @ or +, so only their number shows where they end.
        missing = len(bases)
        while missing > 0 and (line := next(lines, "")):
            missing -= len(line.strip())
        if missing or name[0] != "@":
            raise UsageError(f"the FASTQ record {name.strip()!r} lacks a quality for each base; is the file cut short?")
        yield bases + ">"


def stretches(handle, k):
    """The file's bases in long strings. Each repeats the last k - 1 letters of the one before."""
    first = next(filter(str.strip, handle), ">")
    if first[0] not in ">@":
        raise UsageError("this is neither FASTA, which starts with >, nor FASTQ, which starts with @")
    held, size = [], 0
    for piece in (fasta if first[0] == ">" else fastq)(chain([first], handle)):
        for start in range(0, len(piece), BASES_AT_A_TIME):
            held.append(piece[start : start + BASES_AT_A_TIME])
            size += len(held[-1])
            if size >= BASES_AT_A_TIME:
                yield (text := "".join(held))
                held, size = [text[len(text) - k + 1 :]], 0
    yield "".join(held)


def canonical_kmers(text, k):
    codes = CODES[np.frombuffer(text.encode(), np.uint8)]
    count = max(0, len(codes) - k + 1)
    forward, backward = np.zeros((2, count), np.uint64)
    bases = (codes & 3).astype(np.uint64)
    for at in range(k):  # two bits a base, so that numbers sort as their letters do
        forward |= bases[at : at + count] << 2 * (k - 1 - at)
        backward |= (3 - bases[at : at + count]) << 2 * at
    unknown = np.concatenate([[0], np.cumsum(codes > 3)])
    kmers = np.minimum(forward, backward)[unknown[k:] == unknown[:count]]
    letters = np.empty((len(kmers), k), np.uint8)
    for at in range(k):
        letters[:, at] = LETTERS[(kmers >> 2 * (k - 1 - at)).astype(np.uint8) & 3]
    return pa.array(letters.view(f"S{k}").ravel()).cast(pa.string())


def counting(k):
    return lambda path, handle: (Batch(canonical_kmers(text, k)) for text in stretches(handle, k))


if __name__ == "__main__":
    parser = job_parser(__doc__, split=False)
    parser.add_argument("-k", type=int, choices=range(1, 33), default=21, metavar="K", help="1 to 32 (default: 21)")
    options = vars(parser.parse_args())
    mapducer(counting(options.pop("k")), "count", **options)
