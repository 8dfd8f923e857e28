"""Real servers on loopback, started for the tests and ended by process id.

MySQL and Valkey cannot be installed beside MariaDB and Redis, since their programs have the same names.
So they are looked for first in the folder that MAPDUCER_TEST_SERVERS names.
"""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from launchers import program, require, wait_for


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
_SUMMER_TIME = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}  # so that one hour a year comes twice


def _other_program(name):
    folders = filter(None, [os.environ.get("MAPDUCER_TEST_SERVERS"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=os.pathsep.join(folders))


@contextmanager
def _sql_server(server, install, folder, options):
    port = free_port()
    common = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", f"--user={getpass.getuser()}"]
    subprocess.run([install[0], *common, *install[1:]], check=True, capture_output=True, timeout=300)
    (folder / "init.sql").write_text(
        "SET NAMES utf8mb4;\nSET sql_log_bin = 0;\n"
        f"CREATE USER flow@'127.0.0.1' IDENTIFIED BY '{PASSWORD.replace(chr(39), chr(39) * 2)}';\n"
        "GRANT ALL ON *.* TO flow@'127.0.0.1' WITH GRANT OPTION;\n",
        encoding="utf-8",
    )
    network = ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket", "--skip-name-resolve"]
    command = [server, *common, *network, f"--init-file={folder}/init.sql", *options]
    with running(command, folder, os.environ | _SUMMER_TIME):
        wait_for(lambda: _answers(port))
        yield {"host": "127.0.0.1", "port": port, "user": "flow", "password": PASSWORD}


def mariadb(folder, *options):
    """Gives a flow file's `db` block, less the database."""
    return _sql_server(program("mariadbd"), [program("mariadb-install-db"), "--skip-test-db"], folder, options)


def mysql(folder, *options):
    """The same, for Oracle's MySQL."""
    server = _other_program("mysqld")
    version = server and subprocess.run([server, "--version"], capture_output=True, text=True, timeout=60).stdout
    require(server and "MariaDB" not in version, "MySQL (set MAPDUCER_TEST_SERVERS to its bin folder)")
    return _sql_server(server, [server, "--initialize-insecure"], folder, ["--mysqlx=OFF", *options])


@contextmanager
def redis_server(folder, *options, server=None, port=None):
    """Gives a flow file's `redis` block."""
    port = port or free_port()
    common = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", PASSWORD]
    with running([server or program("redis-server"), *map(str, [*common, *options])], folder):
        wait_for(lambda: _answers(port))
        yield {"host": "127.0.0.1", "port": port, "password": PASSWORD}


def valkey(folder, *options, port=None):
    """The same, for Valkey."""
    server = require(_other_program("valkey-server"), "Valkey (set MAPDUCER_TEST_SERVERS to its bin folder)")
    return redis_server(folder, *options, server=server, port=port)


def certificate(folder, name):
    """A private authority's certificate for 127.0.0.1. Gives the authority's file, the certificate's and its key's."""
    ca, ca_key, issued, key = (str(folder / f"{name}-{part}.pem") for part in ("ca", "ca-key", "cert", "key"))
    request = [program("openssl"), "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    uses = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    for arguments in (
        ["-subj", f"/CN={name} authority", "-out", ca, "-keyout", ca_key],
        ["-subj", f"/CN={name}", "-out", issued, "-keyout", key, "-CA", ca, "-CAkey", ca_key, *uses],
    ):
        subprocess.run([*request, *arguments], check=True, capture_output=True, timeout=60)
    return ca, issued, key


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
