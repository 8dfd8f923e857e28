"""`mapducer submit SBATCH-OPTIONS -- job.py ARGUMENTS`."""

import argparse
import os
import sys
from typing import Any

from mapducer.base.errors import notice
from mapducer.cli import wrapping

_SUMMARY = "submit a script to SLURM, and resume it after time limits and lost nodes"


def register(commands: Any) -> None:
    wrapping.register(commands, "submit", submit, _SUMMARY)


def submit(words: list[str]) -> None:
    from mapducer.launch import submission

    parser = argparse.ArgumentParser(
        "mapducer submit",
        usage="%(prog)s [OPTIONS] -- job.py [ARGUMENTS]",
        description=_SUMMARY,
        epilog="Other options go to sbatch: mapducer submit -N 16 --ntasks-per-node 64 -t 4:00:00 -- job.py IN OUT",
    )
    add = parser.add_argument
    add("-W", "--wait", action="store_true", help="follow the log, and exit with the job's status")
    add("--after", metavar="JOB", action="append", default=[], help="start once this job has succeeded")
    add("--dry-run", action="store_true", help="print the batch script, and submit nothing")
    add("--parsable", action="store_true", help="print only the job's id")
    wrapping.add_supervisor_flags(parser, "beside the log")
    ours, theirs, command = wrapping.parse(parser, words)
    script, options = submission.prepare(command, theirs, ours.checkpoint, ours.after, ours.restarts)
    if ours.dry_run:
        sys.stdout.buffer.write(os.fsencode(script))
        return
    job = submission.sbatch(script, options)
    log = job.log.removeprefix(os.getcwd() + os.sep)
    print(job.id if ours.parsable else f"Submitted job {job.id}. Log: {log}", flush=True)
    if ours.wait:
        try:
            sys.exit(job.wait(follow=True))
        except KeyboardInterrupt:
            notice(f"job {job.id} goes on; `scancel {job.id}` ends it")
            sys.exit(130)
