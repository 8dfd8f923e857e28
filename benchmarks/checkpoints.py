"""What `checkpoint` costs a dataset script. `checkpoints.py ANSWER CASE [FOLDER]` runs one."""

import json
import sys

import data
import dataset_script
from harness import HERE, launched, row, timed

CASES = ["word_count", "group", "join", "sort", "distinct", "pagerank", "kmeans"]


def checkpoints():
    """Dataset scripts with a checkpoint, each beside the same script without one."""
    for folder in (data.words, data.events, data.few_events, data.users, data.edges, data.points):
        folder()
    answer = data.HOME / "answer.json"

    def measure(*arguments):
        return timed(launched(HERE / "checkpoints.py", answer, *arguments), answer.read_text)

    for case in CASES:
        without, kept = measure(case), measure(case, data.HOME / "checkpoint")
        cost = f"costs {kept.seconds / without.seconds - 1:.0%}"
        row(f"datasets: {case.replace('_', ' ')}, checkpoint", kept, {"without": without}, notes=cost)


if __name__ == "__main__":
    from mapducer import Context

    path, case, *folder = sys.argv[1:]
    with Context(checkpoint=folder[0] if folder else None) as sc, open(path, "w") as file:
        json.dump(getattr(dataset_script, case)(sc), file)
