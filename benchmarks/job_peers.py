"""One-process scripts that do what the jobs do: `job_peers.py JOB INPUT OUTPUT`.

Where a job's own functions are plain Python, its peer uses them, so that only the engine differs.
"""

import os
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "jobs"))


def grouped(mapfunc, paths, **mode):
    groups = defaultdict(list)
    for path in paths:
        with open(path, **mode or {"encoding": "utf-8"}) as handle:
            for key, value in mapfunc(path, handle):
                groups[key].append(value)
    return groups.items()


def wordcount(paths):
    counts = Counter()
    for path in paths:
        counts.update(re.findall(r"[^\W\d_]+", Path(path).read_text("utf-8")))
    return (f"{word} {count}" for word, count in counts.items())


def inverted_index(paths):
    import inverted_index as job

    return (f"{word} {job.reducefunc(word, found)}" for word, found in grouped(job.mapfunc, paths))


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
    import sessions as job

    reducefunc = job.sessions(1800)
    return (job.as_json(key, reducefunc(key, moments)) for key, moments in grouped(job.mapfunc, paths, mode="rb"))


def dedup(paths):
    import dedup as job

    lines = [line for path in paths for line in Path(path).read_text("utf-8").split("\n")[:-1]]
    firsts = {}
    for place, line in enumerate(lines):
        firsts.setdefault(job.text_of(line, "text"), place)
    buckets = defaultdict(list)
    for text, place in firsts.items():
        for band, value in job.bands(place, text, job.band_width(0.8)):
            buckets[band].append(value)
    dropped = {place for bucket in buckets.values() if len(bucket) > 1 for place in job.repeats(bucket, 0.8)}
    return (lines[place] for place in firsts.values() if place not in dropped)


if __name__ == "__main__":
    name, folder, output = sys.argv[1:]
    os.makedirs(output)
    with open(f"{output}/part-00000", "w", encoding="utf-8") as part:
        part.writelines(
            line + "\n" for line in globals()[name]([f"{folder}/{file}" for file in sorted(os.listdir(folder))])
        )
