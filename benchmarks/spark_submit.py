"""A PySpark script through `mapducer spark-submit`, beside the same script on `Context`."""

import json
from pathlib import Path

import data
import harness
from harness import Timed, launched, row, run

SCRIPT = Path(__file__).with_name("dataset_script.py")
CASES = ["word_count", "group", "join", "sort", "distinct", "pagerank", "kmeans", "tiny_action"]


def quickest(*command):
    runs = [json.loads(line) for _ in range(harness.repeats) for line in run(launched(*command, *CASES)).splitlines()]
    return {case: Timed(*result) for case, *result in sorted(runs, key=lambda result: -result[1])}


def spark_submit():
    """What following PySpark's partitions and pairs costs."""
    for folder in (data.words, data.events, data.few_events, data.users, data.edges, data.points):
        folder()
    door, own = quickest("-m", "mapducer", "spark-submit", SCRIPT, "spark-submit"), quickest(SCRIPT, "mapducer")
    for case in CASES:
        row(f"spark-submit: {case.replace('_', ' ')}", door[case], {"Context": own[case]})
