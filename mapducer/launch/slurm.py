"""SLURM's commands, and what they say about a job."""

import os
import re
import subprocess
from dataclasses import dataclass

from mapducer.base import environment
from mapducer.base.errors import MapducerError, UsageError

_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"}
_ENDED |= {"TIMEOUT", "SPECIAL_EXIT"}


class SlurmError(MapducerError):
    """One of SLURM's commands failed."""


def run(
    *command: str, script: bytes = b"", variables: dict[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run one of SLURM's commands to its end."""
    try:
        done = subprocess.run(command, input=script, capture_output=True, env=variables)
    except FileNotFoundError:
        raise UsageError(
            f"there is no {command[0]} on the PATH. Without SLURM, use `mapducer launch -n N -- job.py`"
        ) from None
    if done.returncode:
        raise SlurmError(os.fsdecode(done.stderr or done.stdout).strip() or f"{command[0]} failed")
    return done


def hosts(nodelist: str) -> list[str]:
    """The names in a list such as `n[1-3]`."""
    return os.fsdecode(run("scontrol", "show", "hostnames", nodelist).stdout).split()


def counts(text: str) -> list[int]:
    """The numbers in a list such as `4(x2),3`."""
    return [int(count) for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", text) for _ in range(int(times or 1))]


def own_job() -> str:
    """The id of the job that this process is in. One array element's SLURM_JOB_ID stands for the whole array."""
    if array := environment.variable("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{environment.variable('SLURM_ARRAY_TASK_ID')}"
    if job := environment.variable("SLURM_JOB_ID"):
        return job
    raise UsageError("the srun launcher works inside a SLURM job. Start one with `mapducer submit`, sbatch or salloc")


@dataclass(frozen=True)
class Record:
    """What `scontrol show job` says of a job, or of one element of an array."""

    text: str

    def __getitem__(self, name: str) -> str:
        # A path has a line of its own, and may hold spaces. The first line ends with the job's name.
        pattern = rf"(?m)^ +{name}=(.*)" if name in ("StdOut", "WorkDir") else rf"(?<!\S){name}=(\S*)"
        found = re.search(pattern, re.sub(" JobName=.*", "", self.text))
        return found[1] if found else ""

    @property
    def id(self) -> str:
        return f"{self['ArrayJobId']}_{self['ArrayTaskId']}" if self["ArrayJobId"] else self["JobId"]

    @property
    def state(self) -> str:
        return self["JobState"]

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def was_requeued(self) -> bool:
        """Since this process's run of the job began."""
        return int(self["Restarts"] or 0) > int(environment.variable("SLURM_RESTART_COUNT") or 0)

    @property
    def exit_status(self) -> int:
        """As a shell would give it. Only a completed job gives 0."""
        code, signal = map(int, self["ExitCode"].split(":"))
        if self.state == "COMPLETED":
            return 0
        return code or (128 + signal if 0 < signal < 128 else 143 if self.state == "CANCELLED" else 1)

    def seconds(self, name: str) -> int | None:
        """A length of time, or None if it is unlimited."""
        found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", self[name])
        return found and sum(int(part or 0) * unit for part, unit in zip(found.groups(), (86400, 3600, 60, 1)))

    @property
    def seconds_left(self) -> int | None:
        limit = self.seconds("TimeLimit")
        return None if limit is None else limit - (self.seconds("RunTime") or 0)

    @property
    def folder(self) -> str:
        """The log's folder, or the job's own if the log is no ordinary file."""
        folder = os.path.dirname(self["StdOut"])
        return folder if os.path.isdir(folder) and not self["StdOut"].startswith("/dev/") else self["WorkDir"]


def records(job: str) -> list[Record]:
    """One record, or an array's several, or none once SLURM has forgotten the job."""
    try:
        shown = os.fsdecode(run("scontrol", "show", "job", job).stdout)
    except SlurmError as error:
        if re.search("Invalid job id|not found", str(error)):
            return []
        raise
    return [Record(text) for text in re.split(r"(?m)^(?=JobId=)", shown) if text.startswith("JobId=")]
