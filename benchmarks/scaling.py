"""Counts what a job costs each rank as ranks are added. They are oversubscribed, so nothing is timed."""

import json
import tempfile
from pathlib import Path

import data
from harness import HERE, launched, run

FILES_PER_RANK = 4
UNITS = {"messages_sent": 1, "bytes_sent": 1e6, "bytes_received": 1e6, "opened": 1, "peak_memory": 1e6}

print(
    "| ranks | collective calls | messages sent | MB sent | MB received | files opened | peak MB |\n" + "|--:" * 7 + "|"
)
for ranks in (2, 4, 8, 16, 32, 64):
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder, "in")
        inputs.mkdir()
        data.deal([b"%04d" % number for number in range(FILES_PER_RANK * ranks)], FILES_PER_RANK * ranks, inputs)
        costs = json.loads(run(launched(HERE / "scaling_job.py", inputs, f"{folder}/out", ranks=ranks)))
    cells = [
        " / ".join(f"{value / unit:.{1 if 'bytes' in name else 0}f}" for value in costs[name])
        for name, unit in UNITS.items()
    ]
    print(f"| {ranks} | {costs['collective_calls'][0]} | {' | '.join(cells)} |", flush=True)
