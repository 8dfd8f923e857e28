"""Ranks on separate hosts, which are network namespaces joined by a bridge in a namespace of its own."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from launchers import Launcher, Run, program, require
from sequential import add, expected, output, parts, words, write_prose

JOB = """
import os, socket
from mapducer import mapducer
from sequential import add, note, words

def reducefunc(word, counts):
    note("spilled", f"{socket.gethostname()} {len(os.listdir(os.environ['SLURM_TMPDIR']))}")
    return add(word, counts)

report = mapducer(words, reducefunc, "in", "out", usedb=True)
note("shuffled", report.bytes_shuffled)
"""
# Stands in for ssh: enter the host's namespace, with its own name and scratch folder.
AGENT = """#!/bin/bash
host=$1; shift
export SLURM_TMPDIR=$PWD/scratch/$host TMPDIR=$(mktemp -d)
mkdir -p "$SLURM_TMPDIR"
ip netns exec "$host" unshare --uts bash -c "hostname $host; $*"
rm -r "$TMPDIR"
"""


@pytest.mark.slow
def test_a_job_across_three_hosts_over_tcp(tmp_path):
    require(os.geteuid() == 0, "network namespaces, which need root,")
    launcher = Launcher.named("openmpi", tmp_path)
    hub, *hosts = (f"md{os.getpid()}x{number}" for number in range(4))

    def ip(command):
        return subprocess.check_output([program("ip"), *command.split()], text=True, timeout=30)

    with ExitStack() as stack:
        for name in (hub, *hosts):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        ip(f"-n {hub} link add bridge0 up type bridge")
        ip(f"-n {hub} address add 10.77.0.100/24 dev bridge0")
        for number, host in enumerate(hosts, 1):
            ip(f"-n {hub} link add port{number} up master bridge0 type veth peer eth0 netns {host}")
            ip(f"-n {host} address add 10.77.0.{number}/24 dev eth0")
            ip(f"-n {host} link set eth0 up")
        write_prose(lines=3000)
        Path("job.py").write_text(JOB)
        Path("agent").write_text(AGENT)
        Path("agent").chmod(0o700)
        options = {"plm_rsh_agent": tmp_path / "agent", "plm_rsh_no_tree_spawn": 1, "pml": "ob1", "btl": "tcp,self"}
        options["if_base_do_not_resolve"] = 1
        env = launcher.environment(**{f"OMPI_MCA_{name}": str(value) for name, value in options.items()})
        command = [*launcher.mpiexec, "--host", ",".join(hosts), sys.executable, "job.py"]
        Run([program("ip"), "netns", "exec", hub, *command], env=env, stderr=subprocess.PIPE, text=True).succeed()
        sent = sum(int(ip(f"netns exec {host} cat /sys/class/net/eth0/statistics/tx_bytes")) for host in hosts)
    assert len(parts()) == 3
    assert output() == expected(words, add)
    assert set(Path("spilled").read_text().splitlines()) == {f"{host} 1" for host in hosts}
    assert sent > int(Path("shuffled").read_text().split()[0]) > 500_000
    assert not any(Path("scratch").glob("*/*"))
