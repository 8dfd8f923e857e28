"""One-process scripts that do what the jobs do: `job_peers.py JOB INPUT OUTPUT`.

Each is what one would write with the standard library. `dedup` needs numpy, and the job's hash functions.
"""

import json
import os
import re
import sys
import unicodedata
import zlib
from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "jobs"))


def words_in(text):
    """Each word with its count. `re` has no class for letters with their marks, so odd pieces get a second look."""
    counts = Counter(re.findall(r"[A-Za-z\x80-\U0010ffff]+", unicodedata.normalize("NFC", text)))
    for piece in [piece for piece in counts if not piece.isalpha()]:
        count = counts.pop(piece)
        kept = (c if unicodedata.category(c)[0] in "LM" or c in "\u200c\u200d" else " " for c in piece)
        for word in "".join(kept).split():
            if any(map(str.isalpha, word)):
                counts[word] += count
    return counts


def wordcount(paths):
    counts = Counter()
    for path in paths:
        counts.update(words_in(Path(path).read_text("utf-8")))
    return (f"{word} {count}" for word, count in counts.items())


def inverted_index(paths):
    index = defaultdict(list)
    for path in paths:
        for word in words_in(Path(path).read_text("utf-8").lower()):
            index[word].append(path)
    return (f"{word} {len(found)} {','.join(found)}" for word, found in index.items())


def grep(paths):
    for path in paths:
        with open(path, encoding="utf-8") as handle:
            yield from (f"{path}:{line[:-1]}" for line in filter(re.compile("(?i)error").search, handle))


def kmers(paths):
    counts, complement = Counter(), str.maketrans("ACGT", "TGCA")
    for path in paths:
        for read in Path(path).read_text().split("\n")[1::4]:
            mirror, end = read[::-1].translate(complement), len(read)
            counts.update([min(read[at : at + 21], mirror[end - at - 21 : end - at]) for at in range(end - 20)])
    return (f"{kmer} {count}" for kmer, count in counts.items())


def sessions(paths):
    quoted = r'"([^"\\]*(?:\\.[^"\\]*)*)"'
    request = re.compile(rf"(\S+) \S+ .+? \[(\S{{11}}):(\d\d):(\d\d):(\d\d) (\S+)\] {quoted} \d+ \S+ {quoted} {quoted}")
    midnight = lru_cache(lambda day, zone: int(datetime.strptime(day + zone, "%d/%b/%Y%z").timestamp()))
    visitors = defaultdict(list)
    for path in paths:
        with open(path, encoding="utf-8") as handle:
            for line in handle:
                address, day, hour, minute, second, zone, _, _, agent = request.match(line).groups()
                moment = midnight(day, zone) + 3600 * int(hour) + 60 * int(minute) + int(second)
                visitors[address, agent].append(moment)
    for (address, agent), moments in visitors.items():
        found = []
        for moment in sorted(moments):
            if not found or moment - found[-1][1] > 1800:
                found.append([moment, moment, 0])
            found[-1][1:] = moment, found[-1][2] + 1
        listed = [
            {"start": datetime.fromtimestamp(start, UTC).isoformat(), "seconds": end - start, "requests": requests}
            for start, end, requests in found
        ]
        yield json.dumps({"address": address, "agent": agent, "sessions": listed})


def dedup(paths):
    import dedup as job
    import numpy as np

    factors = job.MULTIPLIERS.astype(np.uint32)[:, None]

    def signature(text):
        words = job.spaced(text).split()
        words = np.array([zlib.crc32(word) for word in words] + [0] * (5 - len(words)), np.uint64)
        shingles = sum(words[at : len(words) - 4 + at] * job.MULTIPLIERS[at] for at in range(5)) >> 32
        return (factors * shingles.astype(np.uint32)).min(axis=1)

    lines = [line for path in paths for line in Path(path).read_text("utf-8").split("\n")[:-1]]
    firsts = {}
    for place, line in enumerate(lines):
        firsts.setdefault(json.loads(line)["text"], place)
    buckets = defaultdict(list)
    for text, place in firsts.items():
        hashes = signature(text)
        packed = hashes.tobytes()
        for at in range(0, len(packed), 16):
            buckets[at, packed[at : at + 16]].append((place, hashes))
    dropped = {place for bucket in buckets.values() if len(bucket) > 1 for place in job.repeats(bucket, 0.8)}
    return (lines[place] for place in firsts.values() if place not in dropped)


def terasort(paths):
    return sorted(line for path in paths for line in Path(path).read_text("utf-8").splitlines())


if __name__ == "__main__":
    name, folder, output = sys.argv[1:]
    os.makedirs(output)
    with open(f"{output}/part-00000", "w", encoding="utf-8") as part:
        part.writelines(
            line + "\n" for line in globals()[name]([f"{folder}/{file}" for file in sorted(os.listdir(folder))])
        )
