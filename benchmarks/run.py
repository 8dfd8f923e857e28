"""Every benchmark, as one table. Name some sections to run only those. docs/performance.md gives the method."""

import argparse
import functools
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import data
import harness
from checkpoints import checkpoints
from columnar import columnar
from corpus import corpus
from format_speed import formats
from hadoop import hadoop
from harness import HERE, OUTPUT, PYTHON, REPORT, ROOT, Timed, launched, peak_memory, row, run, timed
from partitions import batched_kmeans, partitions
from scaling import many_ranks, overlap
from spark_submit import spark_submit
from supervision import lost_node, profile

MAPDUCER = ["-m", "mapducer"]
CHECKPOINT = data.HOME / "checkpoint"


def solver(system, mapper, reducer, folder, **options):
    return [HERE / "solve.py", system, mapper, reducer, folder, OUTPUT, json.dumps(options)]


def ours(*job, ranks=2, **options):
    for file in data.files(job[2]):  # we go first, and the peers would find these in the page cache
        file.read_bytes()
    command = solver("mapducer", *job, report=str(REPORT), **options)
    return timed(launched(*command, ranks=ranks) if ranks else [PYTHON, *command])


def scripts(*job, **options):
    return {
        "plain script": timed([PYTHON, *solver("plain", *job, **options)]),
        "mpi4py script": timed(launched(*solver("mpi4py", *job, **options))),
    }


@functools.cache
def floor(*job):
    return float(run([PYTHON, *solver("floor", *job)])) / 2


def main_jobs():
    return {"words": ("words", "add", data.words), "events": ("events", "span", data.events)}.items()


def core():
    """mapducer() with default options, beside the scripts."""
    job = "words", "add", data.tiny()
    row("tiny", ours(*job), scripts(*job))
    for name, (*functions, folder) in main_jobs():
        job = *functions, folder()
        row(name, ours(*job), scripts(*job), floor(*job))


def options():
    """What the options cost: each beside the same job without it."""
    for name, (*functions, folder) in main_jobs():
        job = *functions, folder()
        usual = {"defaults": ours(*job)}
        row(f"{name}, usedb", ours(*job, usedb=True), usual)
        row(f"{name}, checkpoint", ours(*job, checkpoint=str(CHECKPOINT)), usual)
        row(f"{name}, 8 ranks", ours(*job, ranks=8), usual)
    quiet = {"neither": ours("words", "add", data.words(), progress=False)}
    row("words, progress and a counter", ours("counted_words", "add", data.words()), quiet)
    with tempfile.TemporaryDirectory() as folder:
        data.deal([b"%02d" % number for number in range(32)], 32, Path(folder))
        perfect = {"perfect balance": Timed((8 * 1.0 + 24 * 0.1) / 2, None)}
        row("8 of 32 files ten times slower", ours("uneven", "add", folder), perfect, compare=False)


def tenfold():
    """Ten times the input in a small budget."""
    for name, (*functions, folder) in main_jobs():
        usual = ours(*functions, folder(), memory="128m")
        notes = f"1× took {usual.seconds:.3g} s, {peak_memory()}"
        big = ours(*functions, folder(10), memory="128m")
        peer = {"10 runs of 1×": Timed(10 * usual.seconds, None)}
        row(f"{name} × 10, 128m", big, peer, notes=f"{peak_memory()}; {notes}", compare=False)


SHAPES = {
    "10 keys": ("ten_keys", "span", data.events, {}),
    "all keys unique": ("unique_keys", "add", data.events, {}),
    "one key with 90%": ("hot_key", "span", data.events, {}),
    "int keys": ("int_keys", "span", data.events, {}),
    "tuple keys": ("tuple_keys", "span", lambda: data.few_events(2), {}),
    "200-byte keys": ("long_keys", "span", lambda: data.few_events(3), {}),
    "non-ASCII text": ("words", "add", data.cyrillic, {}),
    "dict values": ("dict_values", "last_page", lambda: data.few_events(2), {}),
    "numpy values": ("numpy_values", "add_arrays", lambda: data.few_events(2), {}),
    "100 kB values": ("big_values", "vocabulary", lambda: data.words(5), {}),
    "50,000 small files": ("words", "add", data.small_files, {}),
    "one huge file, split": ("words", "add", data.huge_file, {"split": "8m"}),
    "gzip": ("words", "add", data.gzipped, {}),
    "a combiner": ("words", "add", data.words, {"combiner": "add"}),
    "sort": ("words", "add", data.words, {"sort": True}),
    "no launcher": ("words", "add", data.words, {"ranks": None}),
    "float values": ("float_values", "deviation", data.events, {}),
    "date keys": ("date_keys", "count_distinct", lambda: data.few_events(2), {}),
    "tuple values": ("tuple_values", "first_and_last", lambda: data.few_events(2), {}),
    "None among values": ("optional_values", "latest", lambda: data.few_events(3), {}),
    "list values": ("list_values", "longest_phrase", data.words, {}),
}


def shapes():
    """Other kinds of keys, values and input."""
    ratios, costs = [], []
    for name, (mapper, reducer, folder, settings) in SHAPES.items():
        job = mapper, reducer, folder()
        mine = ours(*job, **settings)
        ratios.append(row(name, mine, scripts(*job, **settings), floor(*job)))
        costs.append(mine.seconds / floor(*job))
    speed_up, cost = map(statistics.geometric_mean, (ratios, costs))
    harness.note("shapes, geometric mean", "", "", "", f"{speed_up:.2f}×", "", f"{cost:.2f}× the floor")


def vectorised():
    """Batch and a built-in reducer, beside DuckDB."""
    job = "event_columns", "sum", data.events()
    row("events, Batch and sum", ours(*job, encoding=None), {"DuckDB": timed([PYTHON, *solver("duckdb", *job)])})


def streaming():
    """mapducer stream, beside a pipeline and XRT."""
    users = f"python {ROOT}/examples/streaming/useractivity.py"
    by_start, by_department = (f"awk -f {HERE}/{name}.awk" for name in ("route_records", "route_urls"))
    cases = {
        "stream: 200 MB sort": (by_start, "cat", data.records(), "2g"),
        "stream: 200 MB sort, 64m": (by_start, "cat", data.records(), "64m"),
        "stream: 200 MB sort, 20m": (by_start, "cat", data.records(), "20m"),
        "stream: 200 MB of URLs": (by_department, "cat", data.urls(), "2g"),
        "stream: user counts": (f"{users} map", f"{users} reduce", data.events(), "2g"),
    }
    for name, (mapper, reducer, folder, memory) in cases.items():
        answer = harness.bytes_written if reducer == "cat" else harness.lines_written
        flags = ["--mapper", mapper, "--reducer", reducer, "--input", f"{folder}/*.txt", "--output", OUTPUT]
        flags += ["--mappers", 2, "--reducers", 2, "--memory", memory]
        sort = f"cut -f2- | LC_ALL=C sort --parallel=2 -S {memory.upper()}"
        pipeline = f"mkdir {OUTPUT}; cat {folder}/* | REDUCERS=2 {mapper} | {sort} | {reducer} > {OUTPUT}/part-0"
        peers = {"pipeline": timed(["bash", "-c", pipeline], answer)}
        if shutil.which("xrt", path=harness.ENVIRONMENT["PATH"]):
            peers["XRT"] = timed(["xrt", *flags], answer)
        row(name, timed(launched(*MAPDUCER, "stream", *flags, "--report", REPORT), answer), peers, notes=peak_memory())


def datasets():
    """The same RDD script on PySpark and here."""
    for folder in (data.words, data.events, data.few_events, data.users, data.edges, data.points):
        folder()
    cases = ["word_count", "group", "join", "sort", "distinct", "pagerank", "kmeans", "tiny_action"]

    def results(command, on_baseline=False):
        runs = [json.loads(line) for _ in range(harness.repeats) for line in run(command, on_baseline).splitlines()]
        return {case: Timed(*result) for case, *result in sorted(runs, key=lambda result: -result[1])}

    script = HERE / "dataset_script.py"
    mine, spark = results(launched(script, "mapducer", *cases)), results([PYTHON, script, "pyspark", *cases])
    dask = results([PYTHON, script, "dask"])
    then = results(launched(script, "mapducer", *cases), on_baseline=True) if harness.baseline else {}
    for case in cases:
        mine[case] = mine[case]._replace(again=functools.partial(then.get, case))
        peers = {"PySpark": spark[case]} | ({"Dask bag": dask[case]} if case in dask else {})
        row(f"datasets: {case.replace('_', ' ')}{' × 50' * (case == 'tiny_action')}", mine[case], peers)
    mean = statistics.geometric_mean(spark[case].seconds / mine[case].seconds for case in cases[:-1])
    harness.note("datasets, geometric mean of the seven", "", "PySpark", "", f"{mean:.2f}×")


def flows():
    """Flows, beside scripts and the server's own GROUP BY."""
    sys.path.append(str(ROOT / "tests"))
    from flow_fixtures import Sql, Store, flow
    from servers import mariadb, redis_server

    path = data.HOME / "flow.json"

    def measure(end, rows, peers, clear):
        path.write_text(json.dumps(flow(end.source(), end.sink(), workers=2)))
        notes = []
        for count in (rows // 10, rows):
            run([PYTHON, *MAPDUCER, "flow", "prepare", path, "--rows", count, "--keys", 100_000, "--overwrite"])
            mine = timed(launched(*MAPDUCER, "flow", "run", path, "--report", REPORT), end.result, clear)
            notes.append(f"{count:,} rows: {peak_memory()}")
        theirs = {
            name: timed([PYTHON, HERE / "flow_peers.py", peer, path], end.result, clear) for name, peer in peers.items()
        }
        return mine, theirs, None, "; ".join(notes)

    with tempfile.TemporaryDirectory() as folder, mariadb(Path(folder), "--innodb-buffer-pool-size=2G") as block:
        sql = Sql(block)
        peers = {"PyMySQL script": "pymysql", "GROUP BY on the server": "server"}
        row("flow: MySQL to MySQL", *measure(sql, 10_000_000, peers, lambda: sql("DROP TABLE IF EXISTS totals")))
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder)) as block:
        store = Store(block)

        def clear():
            store.client.delete("none", *store.client.keys("mr:result:*"))

        row("flow: Redis to Redis", *measure(store, 1_000_000, {"redis-py script": "redis"}, clear))


def jobs():
    """The job library, beside one-process scripts."""
    cases = {
        "wordcount": (data.words(),),
        "inverted_index": (data.words(),),
        "grep": (data.words(4),),
        "kmers": (data.reads(),),
        "sessions": (data.access_logs(),),
        "dedup": (data.documents(), "--near", 0.8),
    }
    for name, (folder, *flags) in cases.items():
        peer = timed([PYTHON, HERE / "job_peers.py", name, folder, OUTPUT])
        row(
            f"jobs/{name}.py", timed(launched(ROOT / f"jobs/{name}.py", folder, OUTPUT, *flags)), {"plain script": peer}
        )
    terasort, records = ROOT / "jobs/terasort.py", data.HOME / "terasort"
    run(launched(terasort, "generate", 5_000_000, records, "--overwrite"))
    command = f"mkdir {OUTPUT}; LC_ALL=C sort --parallel=2 -S 2G {records}/* > {OUTPUT}/part-0"
    peers = {
        "GNU sort": timed(["bash", "-c", command], harness.bytes_written),
        "plain script": timed([PYTHON, HERE / "job_peers.py", "terasort", records, OUTPUT], harness.bytes_written),
    }
    row("jobs/terasort.py, 500 MB", timed(launched(terasort, "sort", records, OUTPUT), harness.bytes_written), peers)


SECTIONS = {
    section.__name__: section
    for section in (
        *(core, options, tenfold, shapes, vectorised, streaming, datasets, flows, jobs),
        *(spark_submit, hadoop),
        *(columnar, batched_kmeans, corpus, formats, partitions, overlap, many_ranks, checkpoints, profile, lost_node),
    )
}

if __name__ == "__main__":
    listing = "\n".join(f"  {name:<16}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    parser.add_argument("--repeat", type=int, default=1, help="report the quickest of this many runs")
    parser.add_argument("--baseline", metavar="DIR", help="also time the version that is checked out here")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {unknown.pop()}")
    harness.repeats = arguments.repeat
    harness.baseline = arguments.baseline and str(Path(arguments.baseline).absolute())
    harness.header()
    for name in arguments.sections or SECTIONS:
        SECTIONS[name]()
