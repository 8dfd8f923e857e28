"""`mapducer COMMAND`."""

import argparse
import sys

from mapducer import __version__
from mapducer.base.errors import MapducerError
from mapducer.cli import (
    doctor_command,
    flow_command,
    hadoop_command,
    launch_command,
    run_command,
    spark_submit_command,
    status_command,
    stream_command,
    submit_command,
)
from mapducer.cluster import exits


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="mapducer",
        description="MapReduce on the cluster you have. Put mpirun or srun in front of a command to span nodes.",
    )
    parser.add_argument("--version", action="version", version=f"mapducer {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (
        run_command,
        stream_command,
        hadoop_command,
        flow_command,
        spark_submit_command,
        submit_command,
        status_command,
        launch_command,
        doctor_command,
    ):
        command.register(commands)
    options = vars(parser.parse_args())
    try:
        options.pop("command")(**options)
    except MapducerError as error:
        sys.exit(exits.report(error))
