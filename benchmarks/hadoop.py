"""Hadoop streaming command lines, beside `mapper | sort | reducer`."""

import os
import shlex

import data
from harness import OUTPUT, launched, row, timed

SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))
LIB = "org.apache.hadoop.mapred.lib"

WORDS = r"""awk '{for (i = 1; i <= NF; i++) print $i "\t1"}'"""
# Keys are compared as text, or awk would take 1 and 1.0 for the same word.
SUM = r"""awk 'NR > 1 && $1 "" != k {print k "\t" n; n = 0} {k = $1 ""; n += $2} END {if (NR) print k "\t" n}'"""
VISITS = "cut -f1,2"
LATEST = r"""awk '$1 != user {user = $1; seen = 0} ++seen <= 3 {print $1 "\t" $2 "\t" seen}'"""
SECONDARY_SORT = [
    *("-D", "stream.num.map.output.key.fields=2"),
    *("-D", "mapreduce.partition.keypartitioner.options=-k1,1"),
    *("-D", f"mapreduce.job.output.key.comparator.class={LIB}.KeyFieldBasedComparator"),
    *("-D", "mapreduce.partition.keycomparator.options=-k1,1 -k2,2nr"),
    *("-partitioner", f"{LIB}.KeyFieldBasedPartitioner"),
]


def some_files(folder):
    files = data.files(folder)
    return files[: max(1, round(len(files) * SCALE))]


def hadoop():
    """mapducer hadoop, beside a pipeline whose sort has two threads, the C locale and room for all its input."""
    cases = {
        "hadoop: word count": (data.words(), WORDS, "", SUM, []),
        "hadoop: numeric secondary sort": (data.events(), VISITS, "-k1,1 -k2,2nr", LATEST, SECONDARY_SORT),
    }
    for name, (folder, mapper, keys, reducer, options) in cases.items():
        files = some_files(folder)
        line = [*options, "-input", *files, "-output", OUTPUT, "-mapper", mapper, "-reducer", reducer]
        ours = launched("-m", "mapducer", "hadoop", *line, "-numReduceTasks", 2, "-cmdenv", "LC_ALL=C")
        stages = [shlex.join(["cat", *map(str, files)]), mapper, f"sort --parallel=2 -S 2G {keys}", reducer]
        pipeline = f"export LC_ALL=C; mkdir {OUTPUT}; {' | '.join(stages)} > {OUTPUT}/part-0"
        row(name, timed(ours), {"pipeline": timed(["bash", "-c", pipeline])})
