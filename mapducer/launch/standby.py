"""Waits on a second node, and requeues the job if the supervisor's own node is lost: `standby NODE`.

Under --no-kill, SLURM does not: it ends the batch script, and the job then fails or idles until its time limit.
"""

import signal
import sys
import threading
from contextlib import suppress

from mapducer.launch import slurm

_ASK_SECONDS = 30


def _is_orphaned(record: slurm.Record, batch_node: str) -> bool:
    if record.was_requeued or not record["ResizeTime"]:
        return False
    if record.state == "RUNNING":
        return batch_node not in slurm.hosts(record["NodeList"])
    return record["ExitCode"] == "0:9"  # a cancel lets the batch script end by itself


def main(batch_node: str) -> None:
    ending = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    job, is_last_look = slurm.own_job(), False
    while not is_last_look:
        is_last_look = ending.wait(_ASK_SECONDS)
        with suppress(slurm.SlurmError):
            if any(_is_orphaned(record, batch_node) for record in slurm.records(job)):
                slurm.run("scontrol", "requeue", job)
                return


if __name__ == "__main__":
    main(sys.argv[1])
