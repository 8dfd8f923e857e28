"""A private, one-node SLURM on loopback."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager

from launchers import program, require, wait_for
from servers import free_port, running

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
AuthType=auth/none
AuthInfo=cred_expire=10
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ReturnToService=2
FirstJobId={first_job}
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=8000
PartitionName=all Nodes={host} Default=YES State=UP
"""


@contextmanager
def slurm_cluster(folder):
    """Gives the environment variables that point SLURM's commands at it."""
    require(os.geteuid() == 0, "a private SLURM, which needs root,")
    host = socket.gethostname().partition(".")[0]
    config = folder / "slurm.conf"
    # MPICH names its shared memory after the job's id, and will not start if a killed job has left that name.
    numbers = {"first_job": 1 + int(time.time()) % 10**6 * 50, "controller_port": free_port(), "node_port": free_port()}
    config.write_text(CONFIG.format(host=host, folder=folder, **numbers))
    variables = {"SLURM_CONF": str(config)}
    env = os.environ | variables

    def ask(*command):
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60).stdout.split()

    with running([program("slurmctld"), "-D", "-i"], folder, env), running([program("slurmd"), "-D"], folder, env):
        wait_for(lambda: ask("sinfo", "-h", "-o", "%T") == ["idle"])
        try:
            yield variables
        finally:
            ask("scancel", "--me")
            wait_for(lambda: not ask("squeue", "-h"))
