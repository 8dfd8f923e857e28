"""`submit`, and the handle on the job that it gives."""

import glob
import os
import re
import shlex
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from mapducer.base import environment
from mapducer.base.errors import UsageError
from mapducer.base.units import parse_count
from mapducer.launch import slurm
from mapducer.launch.batch_script import batch_script, group_options, has_option
from mapducer.launch.history import History
from mapducer.launch.supervisor import MOST_RESTARTS, check_script, python_arguments
from mapducer.runtime.progress import describe_progress

_LONGEST_NAP = 10.0
_FOLLOW_SECONDS = 0.25
# What a job that submits another must not hand down: its own sizes, ids and checkpoint.
_INHERITED = re.compile(r"SLURM_(?!CONF|MPI_TYPE|CLUSTERS|JWT)|MAPDUCER_(ATTEMPT|CHECKPOINT|MEMORY_SCALE|TASK_FILE)")


class Job:
    """A SLURM job, or a whole job array. `id` is its id, and `log` the path of its log.

    `Job(id)` is a handle on one that was submitted earlier. Once SLURM has forgotten it, its log must be in `folder`.
    """

    def __init__(self, id: str | int, folder: str = ".") -> None:
        self.id = str(id)
        if not re.fullmatch(r"\d+(_\d+)?", self.id):
            raise UsageError(f"a job's id is a number such as 8812, or 8812_3 in an array, not {id!r}")
        self._folder = os.path.abspath(folder)
        self.log = os.path.join(self._folder, f"mapducer-{self.id}.log")
        self._seen: dict[str, slurm.Record] = {}
        with suppress(slurm.SlurmError):
            for record in self._records()[:1]:
                self._folder, self.log = record.folder, record["StdOut"]
                if record.id != self.id:  # each element of an array has its own
                    self.log = os.path.join(self._folder, re.sub(r"_\d+(?=\D*$)", "_*", os.path.basename(self.log)))

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def _records(self) -> list[slurm.Record]:
        records = slurm.records(self.id)
        self._seen |= {record.id: record for record in records if re.fullmatch(r"[\d_]+", record.id)}
        return records

    def _histories(self) -> dict[str, History]:
        """By the id of the job or element."""
        patterns = [History.folder_of(job, glob.escape(self._folder)) for job in (self.id, f"{self.id}_*")]
        found = (History.read(folder) for pattern in patterns for folder in sorted(glob.glob(pattern)))
        return {re.findall(r"[\d_]+", history.folder)[-1]: history for history in found if history}

    def cancel(self) -> None:
        """End the job. It is not restarted, and its checkpoint stays."""
        slurm.run("scancel", self.id)

    def wait(self, timeout: float | None = None, follow: bool = False) -> int:
        """Wait through any requeues until the job ends, and give its exit status: an array's is its elements' highest.

        `follow` copies the log to stdout. After `timeout` seconds this raises TimeoutError, and the job goes on.
        """
        started = ask_at = time.monotonic()
        copied: dict[str, int] = {}
        while True:
            records = None
            if (now := time.monotonic()) >= ask_at:
                ask_at = now + min(_LONGEST_NAP, 0.5 + (now - started) / 20)
                with suppress(slurm.SlurmError):  # the controller may be restarting
                    records = self._records()
            if follow:
                for log in {record["StdOut"] for record in self._seen.values()}:
                    copied[log] = _copy(log, copied.get(log, 0))
            if records is not None and all(record.ended for record in records):
                return self._exit_status(records)
            if timeout is not None and now - started >= timeout:
                raise TimeoutError(f"job {self.id} has not ended after {timeout} s")
            time.sleep(_FOLLOW_SECONDS)

    def _exit_status(self, records: list[slurm.Record]) -> int:
        histories = self._histories().items()
        statuses = {job: 1 if history.exit_status is None else history.exit_status for job, history in histories}
        statuses |= {record.id: record.exit_status for record in [*self._seen.values(), *records] if record.ended}
        if not statuses:
            raise self._unknown()
        return max(statuses.values())

    def _unknown(self) -> UsageError:
        return UsageError(
            f"SLURM knows no job {self.id}, and {self._folder} has no trace of it. Ask in its log's folder"
        )

    def status(self) -> str:
        """The job's state, stage, progress, time left and restarts, as `mapducer status` prints them."""
        records, histories = {record.id: record for record in self._records()}, self._histories()
        if not records and not histories:
            raise self._unknown()
        jobs = sorted(records | histories, key=lambda job: [int(number) for number in re.findall(r"\d+", job)])
        return "\n".join(line for job in jobs for line in _describe(job, records.get(job), histories.get(job)))


def _copy(log: str, start: int) -> int:
    """Copy what is new in a log, and give its length."""
    with suppress(FileNotFoundError), open(log, "rb") as file:
        file.seek(start)
        while lines := file.readlines(1 << 20):
            sys.stdout.write(b"".join(lines).decode(errors="replace"))
            sys.stdout.flush()
        return file.tell() if file.seekable() else 0
    return start


def _describe(job: str, record: slurm.Record | None, history: History | None) -> Iterable[str]:
    attempts = history.attempts if history else []
    running = bool(record and record.state == "RUNNING" and attempts and attempts[-1].ended is None)
    if history and history.exit_status is not None:
        state = "cancelled" if attempts[-1].reason == "cancelled" else f"failed with exit status {history.exit_status}"
        state = state if history.exit_status else "finished"
    elif record:
        state = record.state.lower() + (f" ({record['Reason']})" if record["Reason"] not in ("", "None") else "")
        state += f" on {attempts[-1].ranks} ranks" if running else ""
    else:
        state = "ended unfinished"
    yield f"job {job}: {state}"
    if history and (stage := history.stage()):
        yield f"  stage       {stage['name']}"
        yield f"  progress    {describe_progress(stage['done'], stage['total'], stage['seconds'])}"
    if history and running and (tasks := history.running_tasks()):
        yield f"  long tasks  {', '.join(tasks[:3])}" + (f" and {len(tasks) - 3} more" if tasks[3:] else "")
    if record and record.state == "RUNNING" and (left := record.seconds_left) is not None:
        yield f"  time limit  {max(0, left) // 3600}:{max(0, left) // 60 % 60:02}:{max(0, left) % 60:02} left"
    over = running or not record or record.ended or (history and history.exit_status is not None)
    restarts = attempts[:-1] if over else [attempt for attempt in attempts if attempt.ended]
    yield f"  restarts    {len(restarts)}"
    for attempt in restarts:
        yield f"    {time.strftime('%b %d %H:%M:%S', time.localtime(attempt.ended))}  {attempt.reason}"


def _words(name: str, given: Any) -> list[str]:
    words = shlex.split(given) if isinstance(given, str) else [given] if isinstance(given, os.PathLike) else given
    if not isinstance(words, Iterable):
        raise UsageError(f"{name} must be a list of words, not {given!r}")
    words = [os.fsdecode(word) if isinstance(word, bytes | os.PathLike) else str(word) for word in words]
    if any("\0" in word for word in words):
        raise UsageError(f"{name} cannot hold a NUL character")
    return words


def prepare(
    command: Any,
    options: Any = (),
    checkpoint: str | os.PathLike[str] | None = None,
    after: Any = (),
    restarts: int = MOST_RESTARTS,
) -> tuple[str, list[str]]:
    """The batch script, and the user's options for sbatch."""
    arguments = python_arguments(_words("the command", command))
    words = _words("options", options)
    earlier = [after] if isinstance(after, Job | str | int) else list(after or ())
    if earlier:
        if has_option(group_options(words), "-d", "--dependency"):
            raise UsageError("give --after or --dependency, not both")
        ids = [(job if isinstance(job, Job) else Job(job)).id for job in earlier]
        words += [f"--dependency=afterok:{':'.join(ids)}", "--kill-on-invalid-dep=yes"]
    groups = group_options(words)
    if not has_option(groups, "-D", "--chdir"):
        check_script(arguments)
    launch = ["--restarts", str(parse_count("restarts", restarts, 0)), "--requeues", str(restarts)]
    if checkpoint is not None:
        launch += ["--checkpoint", os.path.abspath(os.path.expanduser(checkpoint))]
    return batch_script(groups, launch, arguments), words


def sbatch(script: str, options: list[str]) -> Job:
    """The options are in the script already. They go on the command line too, to override SBATCH_* variables."""
    variables = environment.for_child()
    if "SLURM_JOB_ID" in variables:
        variables = {name: value for name, value in variables.items() if not _INHERITED.match(name)}
    try:
        done = slurm.run("sbatch", "--parsable", *options, script=os.fsencode(script), variables=variables)
    except slurm.SlurmError as error:
        raise UsageError(str(error)) from None
    sys.stderr.write(os.fsdecode(done.stderr))
    found = re.search(rb"(?m)^(\d+)(;.*)?$", done.stdout)
    if not found:
        raise UsageError(f"sbatch submitted no job. {os.fsdecode(done.stdout)}".strip())
    return Job(found[1].decode())


def submit(
    command: str | os.PathLike[str] | Sequence[Any],
    options: str | Sequence[Any] = (),
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    after: "Job | str | int | Iterable[Job | str | int]" = (),
    restarts: int = MOST_RESTARTS,
    **sbatch_options: Any,
) -> Job:
    """Submit a script to SLURM, under a supervisor that restarts and requeues it until it is done.

        job = submit(["job.py", "in", "out"], nodes=16, ntasks_per_node=64, time="4:00:00")
        status = job.wait()

    command: what would follow `python`, as a list of words, or as a str that is split as a shell would.
    options: words for sbatch, such as `["-N", 16]`. Any other keyword is one of its long options; True is a flag.
    checkpoint: the folder for finished tasks, if the script sets none. By default it is beside the log.
    after: jobs that must succeed first. If one fails, this one is cancelled.
    restarts: the most restarts of any kind.
    """
    words = _words("options", options)
    for name, value in sbatch_options.items():
        if value is not None and value is not False:
            words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return sbatch(*prepare(command, words, checkpoint, after, restarts))
