"""Real servers on loopback, started for the tests and ended by process id."""

import getpass
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from launchers import program, wait_for


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, folder, env=None):
    with open(folder / f"{Path(command[0]).name}.log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


PASSWORD = "s3cret 'päss%word"


@contextmanager
def mariadb(folder, *options):
    """Gives a flow file's `db` block, less the database."""
    port = free_port()
    common = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", f"--user={getpass.getuser()}"]
    install = [program("mariadb-install-db"), *common, "--skip-test-db"]
    subprocess.run(install, check=True, capture_output=True, timeout=120)
    (folder / "init.sql").write_text(
        "SET NAMES utf8mb4;\n"
        f"CREATE OR REPLACE USER flow@'127.0.0.1' IDENTIFIED BY '{PASSWORD.replace(chr(39), chr(39) * 2)}';\n"
        "GRANT ALL ON *.* TO flow@'127.0.0.1';\n",
        encoding="utf-8",
    )
    network = ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket", "--skip-name-resolve"]
    with running([program("mariadbd"), *common, *network, f"--init-file={folder}/init.sql", *options], folder):
        block = {"host": "127.0.0.1", "port": port, "user": "flow", "password": PASSWORD}
        wait_for(lambda: _answers(port))
        yield block


@contextmanager
def redis_server(folder):
    """Gives a flow file's `redis` block."""
    port = free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", PASSWORD]
    with running([program("redis-server"), *options], folder):
        wait_for(lambda: _answers(port))
        yield {"host": "127.0.0.1", "port": port, "password": PASSWORD}


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
