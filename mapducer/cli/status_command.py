"""`mapducer status JOB`."""

from typing import Any

from mapducer.cli import flags


def register(commands: Any) -> None:
    parser = flags.add_command(commands, "status", status, "show a submitted job's stage, progress and restarts")
    parser.add_argument("job", metavar="JOB", help="the id that `mapducer submit` gave")


def status(job: str) -> None:
    from mapducer.launch.submission import Job

    print(Job(job).status())
